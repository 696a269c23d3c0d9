"""``bn-lab doctor``."""

from argparse import Namespace
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    summary = "check the batch norms in a checkpoint; exits with 1 if any is broken"
    parser = commands.add_parser("doctor", help=summary, description=summary)
    formats = "a torch, safetensors, ONNX, .npz or Keras file, a shard index, or a model folder"
    parser.add_argument("checkpoint", type=Path, help=formats)
    parser.set_defaults(run=_run)


def _run(arguments: Namespace) -> int:
    from bn_lab.tools.checkpoints import examine_checkpoint

    diagnosis = examine_checkpoint(arguments.checkpoint)
    print(diagnosis)
    return int(any(finding.severity == "error" for finding in diagnosis.findings))

"""The checks that need only a layer's stored tensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import Tensor

from bn_lab.core.formats import FORMATS
from bn_lab.tools.findings import Diagnosis, Finding
from bn_lab.tools.stored.files import find_models, read_layers
from bn_lab.tools.stored.lazy import UnknownFormatError
from bn_lab.tools.stored.names import ROLES

HALF_MAX = FORMATS["float16"].largest
RECALIBRATE = "Run bn_lab.recalibrate(model, batches)."
KEEP_FLOAT32 = "Keep this layer in float32, or fold it with bn_lab.fold before converting."


def examine_state(layer: str, state: Mapping[str, Tensor | None]) -> Iterator[Finding]:
    tensors = {key: t.detach().double() for key in ROLES if (t := state.get(key)) is not None}
    for key, values in tensors.items():
        if (bad := ~values.isfinite()).any():
            fix = RECALIBRATE if key.startswith("running") else "Go back to an earlier checkpoint."
            yield Finding(layer, "non_finite", f"{key} is NaN or infinite in {_some(bad)}.", fix)
        elif (large := values.abs() > HALF_MAX).any():
            cause = f"{key} reaches {values.abs().max():.3g} in {_some(large)}, beyond float16."
            yield Finding(layer, "fp16_range", cause, KEEP_FLOAT32)
    if "running_mean" not in tensors or "running_var" not in tensors:
        return
    mean, var = tensors["running_mean"], tensors["running_var"]
    if (var < 0).any():
        cause = f"running_var is negative in {_some(var < 0)}, as E[x²] − E[x]² can make it."
        yield Finding(layer, "negative_variance", cause, RECALIBRATE)
    if mean.numel() and (mean == 0).all() and (var == 1).all():
        cause = "The running statistics are still 0 and 1: never updated, reset, or not loaded."
        yield Finding(layer, "reset", cause, "Load the buffers too, or run bn_lab.recalibrate.")


def examine_checkpoint(path: Path) -> Diagnosis:
    """Examine a file, a shard index or a model folder. No code from it is run."""
    models, findings = {}, []
    for model, files in find_models(path).items():
        try:
            if layers := read_layers(files):
                models[model] = layers
        except UnknownFormatError as error:
            if model == path:
                raise
            fix = "Nothing in it was checked."
            findings.append(Finding(str(model.relative_to(path)), "unread", f"{error}.", fix))
    if not models:
        reason = f"found no batch norm in {path}: it has no running statistics, or they were folded"
        raise ValueError("\n".join([reason, *(finding.cause for finding in findings)]))
    for model, layers in models.items():
        for layer, (state, missing) in layers.items():
            name = f"{model.relative_to(path)}: {layer}" if len(models) > 1 else layer
            findings += examine_state(name, state)
            if missing:
                cause = f"The checkpoint has part of this layer, but no {' or '.join(missing)}."
                fix = "If it is one shard, examine its folder. Otherwise save all of the buffers."
                findings.append(Finding(name, "incomplete", cause, fix))
    return Diagnosis(findings, sum(map(len, models.values())))


def _some(flags: Tensor) -> str:
    first = int(flags.flatten().nonzero()[0])
    return f"{int(flags.sum())} of {flags.numel()} channels (first: {first})"

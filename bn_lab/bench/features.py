"""How long the rest of the package takes: commands, checks, sliders, tools and grading."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

import bn_lab
from bn_lab import experiments, reference
from bn_lab.bench.layer import Row
from bn_lab.bench.timing import time_in_turns
from bn_lab.core.resources import require
from bn_lab.grading.sets import PRELUDE, find_exercise, find_set

_WITH_NBGRADER = 20  # submissions; it takes seconds for each
_SLIPS = [(" + eps", ""), ("np.sqrt", ""), ("dy *", "dy +"), ("    return", "    return x,")]
_OWN_CELLS = [
    "x = np.random.randn(32, 8, 5)\nprint(x.shape, x.mean())",
    "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.hist(x.ravel())\nplt.show()",
]


def responses() -> Row:
    from bn_lab import viz

    def curve(shift: float) -> object:
        figure, axes = viz.figure()
        axes.plot(np.sin(np.arange(300) / 30 + shift))
        return figure

    names: dict[str, Any] = {}
    exec(PRELUDE + find_exercise("backward").solution, names)
    right = names["backward"]
    tasks = {
        "import bn_lab, with Python's start": partial(_run, sys.executable, "-c", "import bn_lab"),
        "bn-lab --help": partial(_run, "bn-lab", "--help"),
        "check, a right answer": lambda: bn_lab.check("backward", right),
        "check, a wrong answer": lambda: bn_lab.check("backward", lambda *a: right(*a)[::-1]),
        "one frame of a slider": partial(viz.explore(curve, shift=[0]).frame, [0]),  # type: ignore[arg-type]
    }
    return time_in_turns(tasks, 0.3)  # type: ignore[arg-type]


def growth() -> Row:
    """Each task at one size and at ten times that."""
    model = experiments.resnet18(torch.nn.BatchNorm2d).eval()
    tasks: dict[str, Callable[[], object]] = {}
    for scale in (1, 10):
        batches = list(torch.randn(2 * scale, 8, 3, 64, 64))
        x, images = np.ones((4 * scale, 64, 28, 28), np.float32), 16 * scale
        samples, deep = list(torch.randn(50 * scale, 32, 200)), experiments.mlp(depth=10 * scale)
        tasks |= {
            f"reference, {x.size:,} values": partial(reference.forward_training, x, None, None),
            f"ragged, {len(samples)} samples": partial(
                bn_lab.ragged_batch_norm, samples, None, None, training=True
            ),
            f"fold, {10 * scale} layers": partial(bn_lab.fold, deep, torch.randn(2, 784)),
            f"ResNet-18 forward, {images} images": partial(
                torch.no_grad()(lambda b: list(map(model, b))), batches
            ),
            f"diagnose, {images} images": partial(bn_lab.diagnose, model, batches),
            f"recalibrate, {images} images": partial(bn_lab.recalibrate, model, batches),
            f"recalibrate (exact=False), {images} images": partial(
                bn_lab.recalibrate, model, batches, exact=False
            ),
        }
    return dict(
        sorted(
            time_in_turns(tasks, 0, fewest_rounds=3).items(), key=lambda task: task[0].split(",")[0]
        )
    )


def grading(count: int) -> Row:
    """A class in which half of the answers are wrong, and half of the notebooks draw a plot.

    nbgrader gets a part of it, under a name for which it runs each check in its own kernel.
    """
    import nbformat

    require("nbgrader", extra="instructor")
    group, rng, times = find_set("backward"), np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        run = partial(_run, cwd=folder)
        (source := Path(folder, "source", group.name)).mkdir(parents=True)
        shutil.copy(group.path, source / "work.ipynb")
        run("nbgrader", "generate_assignment", group.name, "--course=course")
        for student in range(count):
            notebook = nbformat.read(Path(folder, "release", group.name, "work.ipynb"), 4)
            cells = {cell.id: cell for cell in notebook.cells}
            for exercise in group.exercises:
                slip = _SLIPS[rng.integers(len(_SLIPS))] if rng.random() < 0.5 else ("", "")
                cells[exercise.name].source = f"{exercise.solution.replace(*slip)}  # {student}"
            notebook.cells[2:2] = map(nbformat.v4.new_code_cell, _OWN_CELLS[: 1 + student % 2])
            for place in ("class", "submitted")[: 1 + (student < _WITH_NBGRADER)]:
                (home := Path(folder, place, str(student), group.name)).mkdir(parents=True)
                nbformat.write(notebook, home / "work.ipynb")
        for size, place in ((count, "class"), (_WITH_NBGRADER, "submitted")):
            command = "bn-lab", "grade", group.name, place, "--out", f"{place}-grades"
            times[f"bn-lab grade, {size} submissions"] = run(*command)
        command_of_theirs = "nbgrader", "autograde", group.name, "--course=course"
        times[f"nbgrader, the same {_WITH_NBGRADER}"] = run(*command_of_theirs)
    return times


def _run(*command: str, cwd: str | None = None) -> float:
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    start = perf_counter()
    subprocess.run(command, cwd=cwd, env=os.environ | path, check=True, capture_output=True)
    return perf_counter() - start

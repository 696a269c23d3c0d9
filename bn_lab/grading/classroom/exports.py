"""The sets for other graders: an nbgrader course, and a Gradescope autograder."""

import json
import re
import secrets
import zipfile
from collections.abc import Iterator
from pathlib import Path

from bn_lab.grading.classroom.gradescope import SETTINGS
from bn_lab.grading.sets import ExerciseSet, exercise_sets

_PACKAGE = Path(__file__).parents[2]
_NUMPY_TIER = ("__init__.py", "reference.py", "core", "numerics", "bugs", "checks", "grading")
# Whatever comes with bn_lab, an answer may import. The default torch brings gigabytes of CUDA.
_SETUP = """#!/usr/bin/env bash
set -euo pipefail
apt-get update
apt-get install -y bubblewrap libseccomp2 python3-venv
python=python3
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  apt-get install -y python3.11-venv
  python=python3.11
fi
$python -m venv /opt/grader
/opt/grader/bin/pip install 'numpy>=2' ipython matplotlib ml_dtypes numba psutil pyseccomp{triton}
/opt/grader/bin/pip install torch --index-url https://download.pytorch.org/whl/cpu
"""
# The two variables are for trying the bundle on one's own machine.
_RUN = """#!/usr/bin/env bash
set -euo pipefail
root="${AUTOGRADER:-/autograder}"
cd "$root/source"
exec "${PYTHON:-/opt/grader/bin/python}" -m bn_lab.grading.classroom.gradescope "$root"
"""


def numpy_tier() -> Iterator[tuple[Path, str]]:
    """The files that checking an answer needs, each with its name in an archive."""
    for part in (_PACKAGE / name for name in _NUMPY_TIER):
        for path in [part] if part.is_file() else sorted(part.rglob("*.py")):
            yield path, path.relative_to(_PACKAGE.parent).as_posix()
    for group in exercise_sets().values():
        yield group.path, f"bn_lab/_resources/exercises/{group.path.name}"


def write_nbgrader(group: ExerciseSet, course: Path) -> Path:
    target = course / "source" / group.name / group.path.name
    target.parent.mkdir(parents=True, exist_ok=True)
    # A check must be reached even where its answer is not defined yet. See `nbgrader`.
    text = re.sub(r'(bn_lab\.check\(\\"\w+\\"), \w+\)', r"\1)", group.path.read_text("utf-8"))
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
    return target


def write_gradescope(group: ExerciseSet, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{group.name}-autograder.zip"
    triton = " triton" * any(each.needs == "triton" for each in group.exercises)
    scripts = {"setup.sh": _SETUP.format(triton=triton), "run_autograder": _RUN}
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as bundle:
        for name, script in scripts.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16
            bundle.writestr(entry, script)
        bundle.writestr(SETTINGS, json.dumps({"set": group.name, "seed": secrets.randbits(48)}))
        for path, name in numpy_tier():
            bundle.write(path, name)
    return target

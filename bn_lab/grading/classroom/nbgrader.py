"""Under `nbgrader autograde`, a check gives the score that `bn-lab grade` gives the whole file.

nbgrader alone would give nothing for an answer that is written below its check, or in a cell that
imports a package which the instructor lacks.
"""

import json
import subprocess
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path

from bn_lab.grading.results import Result
from bn_lab.grading.sets import find_set, set_of


def result_for(exercise: str) -> Result | None:
    """None if the exercise was copied into a notebook of the instructor's own."""
    from IPython import get_ipython

    group = set_of(exercise)
    path = Path(getattr(get_ipython(), "starting_dir", ""), group.path.name)
    return _results(group.name, path)[exercise] if path.is_file() else None


@cache
def _results(group: str, path: Path) -> dict[str, Result]:
    # In a new process, since the student's code has run in this one.
    command = [sys.executable, "-P", "-m", __name__, group, str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"bn_lab could not grade this notebook: {done.stderr}")
    return {fields["exercise"]: Result(**fields) for fields in json.loads(done.stdout)}


def _main(group: str, path: str) -> None:
    from bn_lab.grading.classroom.sandbox import Unconfined
    from bn_lab.grading.classroom.submissions import read_path
    from bn_lab.grading.classroom.supervisor import grade_work
    from bn_lab.grading.judging import Exam

    exams = [Exam(exercise.name) for exercise in find_set(group).exercises]
    results, _ = grade_work(read_path(Path(path)), exams, Unconfined())
    print(json.dumps(list(map(asdict, results))))


if __name__ == "__main__":
    _main(*sys.argv[1:])

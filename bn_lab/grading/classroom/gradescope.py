"""What a Gradescope autograder runs: one student's files into ``results.json``."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bn_lab.grading.classroom.marking import grade_submission
from bn_lab.grading.classroom.names import printable
from bn_lab.grading.classroom.sandbox import Confinement, Nobody, Sandbox
from bn_lab.grading.classroom.submissions import one_student
from bn_lab.grading.judging import Exam
from bn_lab.grading.results import Result, total
from bn_lab.grading.sets import find_set

SETTINGS = "grading.json"  # in the bundle: the set, and the seed that makes a regrade repeat
_MEMORY_BYTES = 640 * 2**20  # the container has 768 MB, and this process needs the rest
_UNFINISHED = "Grading was cut off before it had finished, so this is not your grade. Submit again."


def run(root: Path) -> None:
    settings = json.loads((root / "source" / SETTINGS).read_bytes())
    exams = [Exam(each.name, settings["seed"]) for each in find_set(settings["set"]).exercises]
    (report := root / "results/results.json").parent.mkdir(exist_ok=True)

    def save(results: Sequence[Result], output: str = _UNFINISHED) -> None:
        tests = [
            {"name": r.exercise, "score": r.score, "max_score": 1, "output": printable(r.feedback)}
            for r in results
        ]
        content = {"score": total(results), "output": output, "tests": tests}
        content |= {"output_format": "text", "test_output_format": "text"}
        (unfinished := report.with_suffix(".part")).write_text(json.dumps(content, indent=1))
        unfinished.replace(report)

    save([])
    try:
        marks = grade_submission(one_student(root / "submission"), exams, _confinement(root), save)
    except Exception:
        report.unlink()  # so Gradescope says that the autograder failed, and gives no score
        raise
    save(marks.results, printable("\n".join(note.text for note in marks.notes)))


def _confinement(root: Path) -> Confinement:
    confinement: Confinement
    try:
        confinement = Sandbox([root])
    except OSError:
        if os.geteuid():
            raise
        confinement = Nobody([root])
    confinement.memory_bytes = _MEMORY_BYTES
    return confinement


if __name__ == "__main__":
    run(Path(sys.argv[1]))

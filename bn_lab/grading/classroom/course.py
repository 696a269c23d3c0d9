"""Grading a folder of submissions, in parallel and resumably."""

import json
import os
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from bn_lab.grading.classroom import reports
from bn_lab.grading.classroom.submissions import (
    Submission,
    UnreadableFileError,
    find_submissions,
    read_file,
)  # fmt: skip
from bn_lab.grading.classroom.supervisor import SECONDS, Confinement, grade_file
from bn_lab.grading.judging import Exam
from bn_lab.grading.results import Result
from bn_lab.grading.sets import ExerciseSet

FORMAT = 1  # of run.json and the files under results/
_GRADER = ("grading/**/*.py", "bugs/*.py", "core/*.py", "numerics/*.py", "reference.py")


def grade_folder(
    group: ExerciseSet,
    folder: Path,
    out: Path,
    confinement: Confinement,
    *,
    seconds: float = SECONDS,
    jobs: int | None = None,
    progress: Callable[..., Iterable] = lambda futures, total: futures,
) -> tuple[dict[Submission, list[Result]], list[str]]:
    """Grade every file that has no saved result yet, and write the reports.

    Returns the results, and the names of the files that are no submissions.
    """
    submissions, others = find_submissions(folder, skip=out)
    if not submissions:
        raise ValueError(f"{folder} holds no .ipynb or .py file")
    seed = _seed_of_run(group, out)
    exams = [Exam(exercise.name, seed) for exercise in group.exercises]
    graded: dict[Submission, list[Result]] = {}
    grader = _digest_of_grader(group)

    def grade(submission: Submission) -> None:
        saved = out / "results" / f"{_fingerprint(submission, grader, seed, seconds)}.json"
        if not saved.exists():
            results = grade_file(submission.path, exams, confinement, seconds)
            reports.write_whole(saved, json.dumps([asdict(result) for result in results]))
        graded[submission] = [Result(**fields) for fields in json.loads(saved.read_bytes())]

    pool = ThreadPoolExecutor(jobs or _usable_cores())
    try:
        futures = [pool.submit(grade, submission) for submission in submissions]
        for future in progress(as_completed(futures), total=len(futures)):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
        reports.write_all(group, {each: graded.get(each) for each in submissions}, others, out)
    return graded, others


def _seed_of_run(group: ExerciseSet, out: Path) -> int:
    """One secret seed for the class, kept so that a later run tries the same inputs."""
    record = out / "run.json"
    if not record.exists():
        if taken := [name for name in reports.NAMES if (out / name).exists()]:
            raise ValueError(
                f"{out / taken[0]} exists and is not from bn-lab grade: choose another --out"
            )
        run = {"format": FORMAT, "set": group.name, "seed": secrets.randbits(48)}
        reports.write_whole(record, json.dumps(run))
    run = json.loads(record.read_bytes())
    if run.get("set") != group.name:
        raise ValueError(
            f"{out} holds the grades of the set {run.get('set')!r}: choose another --out"
        )
    return run["seed"]


def _fingerprint(submission: Submission, *settings: object) -> str:
    try:
        content = read_file(submission.path)
    except UnreadableFileError as error:
        content = str(error).encode()
    return sha256(repr((submission.file, settings)).encode() + content).hexdigest()[:32]


def _digest_of_grader(group: ExerciseSet) -> str:
    """Changes with the exercises, and with any code that a score can depend on."""
    package = Path(__file__).parents[2]
    paths = [path for name in _GRADER for path in sorted(package.glob(name))]
    return sha256(b"".join(path.read_bytes() for path in [group.path, *paths])).hexdigest()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

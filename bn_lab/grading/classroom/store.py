"""The --out folder: its lock, its seed, the saved results, and files that are never lost."""

import json
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bn_lab.grading.classroom import upgrade
from bn_lab.grading.classroom.marking import digest_of
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.rows import Row, results_from_json
from bn_lab.grading.classroom.sheet import take_edits
from bn_lab.grading.classroom.supervisor import Outcome
from bn_lab.grading.classroom.work import Work
from bn_lab.grading.sets import ExerciseSet

FORMAT = 2  # of run.json and the files under results/
SHEET, SUMMARY = "grades.csv", "summary.html"
_GRADER = ("grading/**/*.py", "bugs/*.py", "checks/*.py", "core/*.py", "reference.py")


@contextmanager
def open_store(out: Path, group: ExerciseSet, seconds: float) -> Iterator["Store"]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise OSError(f"another bn-lab grade is writing into {out}: wait until it ends") from None
    with held:
        yield Store(out, group, seconds)


class Store:
    def __init__(self, out: Path, group: ExerciseSet, seconds: float) -> None:
        self.out, self._record = out, out / "results" / "class.json"
        self.seed = _seed_of_run(group, out)
        self._grader = _digest(f"{digest_of_grader(group)} {self.seed} {seconds:g}".encode())
        self.doubts: list[Note] = []  # about the hand edits
        self.backups: dict[str, Path] = {}  # made in this run

        state = _read_json(self._record) if self._record.exists() else {}
        # Rows that have left the sheet are remembered too, so that their edits come back with them.
        self.rows = [Row.from_json(fields) for fields in state.get("rows", [])]
        self._written: dict[str, str] = state.get("written", {})  # a digest of each file of ours
        if not (out / SHEET).exists():
            return
        sheet, exercises = (out / SHEET).read_bytes(), [each.name for each in group.exercises]
        if _read_json(out / "run.json")["format"] < FORMAT and not state:
            self.rows, self.doubts = upgrade.old_rows(sheet, out, exercises)
            self.back_up(SHEET)
            ours = [out / SHEET, *upgrade.old_pages(out), *out.glob(SUMMARY)]
            self._written = {p.relative_to(out).as_posix(): _digest(p.read_bytes()) for p in ours}
            self._remember()  # before the pages that it was read from are replaced
        elif _digest(sheet) != self._written.get(SHEET):
            self.doubts = take_edits(sheet, self.rows, exercises)

    def saved(self, work: Work) -> Outcome | None:
        path = self._path_of(work)
        if not path.exists() or (fields := _read_json(path))["grader"] != self._grader:
            return None
        return Outcome(results_from_json(fields["results"]), fields["absent_packages"])

    def save(self, work: Work, outcome: Outcome) -> None:
        results = [asdict(result) for result in outcome.results]
        fields = {"results": results, "absent_packages": outcome.absent_packages}
        write_whole(self._path_of(work), json.dumps(fields | {"grader": self._grader}).encode())

    def was_in_sheet(self, row: Row) -> bool:
        return row.page in self._written

    def publish(self, texts: Mapping[str, str], rows: Sequence[Row]) -> None:
        """Write these files, and remove our others. What somebody else has changed is kept."""
        files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        for name in [*files, *self._written.keys() - files.keys()]:
            path = self.out / name
            old = path.read_bytes() if path.exists() else None
            if old == files.get(name):
                continue
            if old is not None and _digest(old) != self._written.get(name):
                self.back_up(name)
            if name in files:
                write_whole(path, files[name])
            else:
                path.unlink()
        self.rows = list(rows)
        self._written = {name: _digest(data) for name, data in files.items()}
        self._remember()

    def back_up(self, name: str) -> None:
        if (path := self.out / name).exists() and name not in self.backups:
            data = path.read_bytes()
            why = "earlier" if _digest(data) == self._written.get(name) else "edited"
            self.backups[name] = path.with_stem(f"{path.stem}-{why}-{_digest(data)[:8]}")
            write_whole(self.backups[name], data)

    def _remember(self) -> None:
        state = {"rows": [row.to_json() for row in self.rows], "written": self._written}
        write_whole(self._record, json.dumps(state).encode())
        run = _read_json(self.out / "run.json")
        write_whole(self.out / "run.json", json.dumps(run | {"format": FORMAT}).encode())

    def _path_of(self, work: Work) -> Path:
        return self.out / "results" / f"work-{digest_of(work)}.json"


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that an interruption leaves either the old one or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        unfinished.write_bytes(data)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def digest_of_grader(group: ExerciseSet) -> str:
    """Changes with the exercises, and with any code that a score can depend on."""
    package = Path(__file__).parents[2]
    paths = [group.path, *(path for name in _GRADER for path in sorted(package.glob(name)))]
    versions = sorted({f"{each.name} {each.version}" for each in distributions()})
    return _digest(b"".join(map(Path.read_bytes, paths)) + f"{sys.version} {versions}".encode())


def _seed_of_run(group: ExerciseSet, out: Path) -> int:
    """One secret seed for the class, kept so that a later run tries the same inputs."""
    record = out / "run.json"
    if not record.exists():
        if taken := [name for name in (SHEET, SUMMARY, "feedback") if (out / name).exists()]:
            raise ValueError(
                f"{out / taken[0]} exists and is not from bn-lab grade: choose another --out"
            )
        run = {"format": FORMAT, "set": group.name, "seed": secrets.randbits(48)}
        write_whole(record, json.dumps(run).encode())
    run = _read_json(record)
    if run.get("set") != group.name:
        raise ValueError(
            f"{out} holds the grades of the set {run.get('set')!r}: choose another --out"
        )
    if run["format"] > FORMAT:
        raise ValueError(f"{out} is from a newer bn_lab: upgrade, or choose another --out")
    return run["seed"]


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: restore it, or choose another --out") from error


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]

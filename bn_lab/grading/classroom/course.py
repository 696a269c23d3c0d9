"""Grading a class, in parallel and resumably."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

from bn_lab.grading.classroom import notes, supervisor
from bn_lab.grading.classroom.archives import File
from bn_lab.grading.classroom.gradebooks import grade_column, gradebooks
from bn_lab.grading.classroom.marking import Reading
from bn_lab.grading.classroom.names import printable
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.owners import OnePer
from bn_lab.grading.classroom.reports import Report, feedback_page, summary_page
from bn_lab.grading.classroom.rosters import Roster
from bn_lab.grading.classroom.rows import Row
from bn_lab.grading.classroom.sandbox import Confinement
from bn_lab.grading.classroom.sheet import sheet_text
from bn_lab.grading.classroom.store import SHEET, SUMMARY, Store, open_store
from bn_lab.grading.classroom.submissions import Submission, find_submissions
from bn_lab.grading.judging import SECONDS, Exam
from bn_lab.grading.sets import ExerciseSet

_SECONDS_BETWEEN_STOPS = 0.05


def grade_class(
    group: ExerciseSet,
    source: Path,
    out: Path,
    confinement: Confinement,
    *,
    seconds: float = SECONDS,
    jobs: int | None = None,
    one_per: OnePer = None,
    roster: Roster | None = None,
    column: str | None = None,
    progress: Callable[..., Iterable] = lambda futures, total: futures,
) -> Report:
    """Grade the work that has no saved result yet. The reports are written even after Ctrl-C."""
    if source.resolve() == out.resolve():
        raise ValueError("--out must not be the folder of the submissions")
    if roster is not None:
        grade_column(roster, group, column)  # a wrong title is refused before the long part
    submissions, nobodys = find_submissions(source, out, one_per)
    if not submissions:
        raise ValueError(f"{source} holds no .ipynb or .py file")
    with open_store(out, group, seconds) as store:
        exams = [Exam(exercise.name, store.seed, seconds) for exercise in group.exercises]
        run = _Run(store, exams, confinement)
        waiting = [each for each in submissions if not run.mark(each, may_run=False)]
        was_interrupted = run.mark_all(waiting, jobs or _usable_cores(), progress)

        rows = [run.rows[each] for each in submissions]
        left_over = _pass_on(store.rows, submissions, rows)
        files = [*nobodys, *(file for each in submissions for file in each.files)]
        unused = sorted(printable(str(file.path)) for file in files if file not in run.used)
        books = gradebooks(group, rows, roster, column)
        report = Report(
            group, rows, [*store.doubts], unused, [*books], store.backups, was_interrupted
        )
        if roster is not None and grade_column(roster, group, column) is None:
            text = f"it gets a new column, {group.name}; for one of its own, pass --column TITLE"
            report.notes.append(Note(notes.NEW_COLUMN, text))
        for row in filter(store.was_in_sheet, left_over):
            store.back_up(SHEET)
            kept = f"; {store.backups[SHEET].name} keeps the row" if SHEET in store.backups else ""
            report.notes.append(Note(notes.GONE, f"{row.owner.name} had {row.total:.2f}{kept}"))
        texts = {SHEET: sheet_text(rows, [each.name for each in group.exercises]), **books}
        texts |= {row.page: feedback_page(group, row) for row in rows}
        store.publish(texts | {SUMMARY: summary_page(report)}, [*rows, *left_over])
    return report


class _Run:
    def __init__(self, store: Store, exams: Sequence[Exam], confinement: Confinement) -> None:
        self._store, self._exams, self._confinement = store, exams, confinement
        self.rows: dict[Submission, Row] = {}
        self.used: set[File] = set()
        self._is_stopping = False

    def mark(self, submission: Submission, may_run: bool) -> bool:
        """Make the student's row, and say whether it is complete."""
        reading = Reading(submission, self._exams)
        self.used |= {*reading.files, *reading.helpers, *reading.unreadable}
        files = [printable(str(file.path)) for file in reading.files]
        row = Row(submission.owner, files, notes=[*submission.notes], content=reading.digest)
        outcomes, why = [], "not graded yet"
        for work in reading.works.values():
            outcome = self._store.saved(work)
            if outcome is None and may_run and not self._is_stopping:
                try:
                    fresh = supervisor.grade_work(work, self._exams, self._confinement)
                    self._store.save(work, fresh)
                    outcome = fresh
                except OSError as error:
                    why = why if self._is_stopping else f"not graded yet: {error}"
            if outcome is None:
                row.note(notes.NOT_GRADED, why)
                break
            outcomes.append(outcome)
        else:
            row.results, found, row.is_grade = reading.marks(outcomes)
            row.notes += found
        self.rows[submission] = row
        return bool(row.results)

    def mark_all(
        self, submissions: Sequence[Submission], jobs: int, progress: Callable[..., Iterable]
    ) -> bool:
        """Says whether Ctrl-C was pressed."""
        pool, futures = ThreadPoolExecutor(jobs), []
        try:
            for submission in submissions:
                futures.append(pool.submit(self.mark, submission, may_run=True))
            for future in progress(as_completed(futures), total=len(futures)):
                future.result()
        except KeyboardInterrupt:
            return True
        finally:
            self._is_stopping = True
            pool.shutdown(wait=False, cancel_futures=True)
            while not all(future.done() for future in futures):  # one may be about to start
                with suppress(KeyboardInterrupt):
                    supervisor.stop_all()
                    time.sleep(_SECONDS_BETWEEN_STOPS)
        return False


def _pass_on(
    old: Sequence[Row], submissions: Sequence[Submission], new: Sequence[Row]
) -> list[Row]:
    """Let each new row inherit from the old ones of that student. Returns those of nobody."""
    keys = {row.owner.key for row in new}
    key_of = {
        printable(str(file.path)): each.owner.key for each in submissions for file in each.files
    }
    earlier, left_over = defaultdict(list), []
    for row in old:
        heirs = {row.owner.key} & keys or {key_of.get(file, "") for file in row.files}
        if len(heirs) == 1 and heirs <= keys:
            earlier[heirs.pop()].append(row)
        else:
            left_over.append(row)
    for row in new:
        row.inherit(earlier[row.owner.key])
    return left_over


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Grading one student, who may have handed in several files, or none that can be run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from bn_lab.grading.classroom import notes, supervisor
from bn_lab.grading.classroom.archives import File
from bn_lab.grading.classroom.names import printable
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.owners import may_hold_answers
from bn_lab.grading.classroom.sandbox import Confinement
from bn_lab.grading.classroom.submissions import Submission
from bn_lab.grading.classroom.work import UnreadableFileError, Work, answered_in, kind_of, sets_in
from bn_lab.grading.judging import ONLY_KNOWN_INPUTS, Exam
from bn_lab.grading.results import Result
from bn_lab.grading.running.notebook import OUT_OF_TIME
from bn_lab.grading.scoreboard import MISSING, is_attempted, merit

UNREADABLE_FILE = "unreadable file"
_MOST_FILES_READ, _MOST_FILES_RUN = 100, 20
_WORTH_A_LOOK = {
    ONLY_KNOWN_INPUTS: notes.KNOWN_INPUTS,
    OUT_OF_TIME: notes.STOPPED,
    supervisor.CRASH: notes.STOPPED,
}


class Marks(NamedTuple):
    results: list[Result]  # the best for each exercise
    notes: list[Note]
    is_grade: bool  # False where the zeros only say that there was nothing to grade


class Reading:
    """A submission's files, sorted into those to run, those they use and the unreadable."""

    def __init__(self, submission: Submission, exams: Sequence[Exam]) -> None:
        self._exams = exams
        self.unreadable: dict[File, str] = {}
        works = {}
        code = sorted(filter(may_hold_answers, submission.files), key=_likeliest_first)
        for file in code[:_MOST_FILES_READ]:
            try:
                works[file] = submission.read(file)
            except UnreadableFileError as error:
                self.unreadable[file] = str(error)
        names = {exam.exercise.name for exam in exams}
        works = {file: work for file, work in works.items() if answered_in(work) & names} or works
        self._too_many = len(works) > _MOST_FILES_RUN
        self.works = dict(list(works.items())[:_MOST_FILES_RUN])
        self.helpers = {
            helper
            for file, work in self.works.items()
            for name, helper in submission.beside(file).items()
            if name in work.beside
        }
        for helper in self.helpers:
            self.unreadable.pop(helper, None)  # such as an empty __init__.py
        # A module that holds answers is run too, but is no second version of the work.
        self._answer_files = [file for file in self.works if file not in self.helpers]
        self.files = self._answer_files or list(self.works or self.unreadable or submission.files)

    @property
    def digest(self) -> str:
        return sha256(" ".join(sorted(map(digest_of, self.works.values()))).encode()).hexdigest()

    def marks(self, outcomes: Sequence[supervisor.Outcome]) -> Marks:
        """``outcomes`` are those of ``works``."""
        found = [
            Note(notes.UNREADABLE, f"{file.path} cannot be read: {reason}")
            for file, reason in self.unreadable.items()
        ]
        if not outcomes:
            text = f"there is no notebook or script in {_listed(self.files) or 'the submission'}"
            found = found or [Note(notes.NO_CODE, text)]
            label = UNREADABLE_FILE if self.unreadable else MISSING
            text = printable("Nothing could be graded:\n" + "\n".join(note.text for note in found))
            zeros = [replace(exam.failure(label, text), seed=None) for exam in self._exams]
            return Marks(zeros, found, is_grade=False)
        results = best_of([outcome.results for outcome in outcomes])
        found += self._about_files() + self._about_results(results)
        if absent := sorted({name for each in outcomes for name in each.absent_packages}):
            found.append(Note(notes.ABSENT_PACKAGE, f"imports {', '.join(absent)}"))
        # Beside a damaged file, a blank one is not the student's answer.
        kinds = {note.kind for note in found}
        is_lost = notes.WRONG_SET in kinds or {notes.BLANK, notes.UNREADABLE} <= kinds
        return Marks(results, found, is_grade=not is_lost)

    def _about_files(self) -> list[Note]:
        if len(self._answer_files) < 2:
            return []
        text = f"each exercise has its best score from {_listed(self._answer_files)}"
        text += f"; only the first {_MOST_FILES_RUN} files were run" * self._too_many
        return [Note(notes.SEVERAL_FILES, text)]

    def _about_results(self, results: list[Result]) -> list[Note]:
        if any(map(is_attempted, results)):
            return [
                Note(kind, f"look at the code of {each.exercise}")
                for each in results
                for label, kind in _WORTH_A_LOOK.items()
                if label in each.mistakes
            ]
        sets = sorted({group.name for work in self.works.values() for group in sets_in(work)})
        if sets and all(MISSING in result.mistakes for result in results):
            text = f"{_listed(self.files)} answers the set {', '.join(sets)}"
            return [Note(notes.WRONG_SET, text)]
        return [Note(notes.BLANK, f"no exercise is attempted in {_listed(self.files)}")]


def grade_submission(
    submission: Submission,
    exams: Sequence[Exam],
    confinement: Confinement,
    on_progress: Callable[[list[Result]], None] = lambda results: None,
) -> Marks:
    reading = Reading(submission, exams)
    outcomes: list[supervisor.Outcome] = []

    def report(results: list[Result]) -> None:
        on_progress(best_of([*(outcome.results for outcome in outcomes), results]))

    for work in reading.works.values():
        outcomes.append(supervisor.grade_work(work, exams, confinement, report))
    return reading.marks(outcomes)


def best_of(versions: Sequence[Sequence[Result]]) -> list[Result]:
    best: dict[str, Result] = {}
    for result in (result for results in versions for result in results):
        best[result.exercise] = max(result, best.get(result.exercise, result), key=merit)
    return list(best.values())


def digest_of(work: Work) -> str:
    """Changes with the code and with the files that it uses, but not with a name or an output."""
    beside = sorted((name, sha256(data).digest()) for name, data in work.beside.items())
    return sha256(ascii((work.cells, beside, work.is_script)).encode()).hexdigest()[:32]


def _likeliest_first(file: File) -> tuple[bool, int]:
    return kind_of(file.path.name) != ".ipynb", len(file.path.parts)


def _listed(files: Sequence[File]) -> str:
    return ", ".join(str(file.path) for file in files[:_MOST_FILES_RUN])

"""A feedback page for each student, and the class summary as a page and for the terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from bn_lab.grading.classroom import notes
from bn_lab.grading.classroom.names import printable
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.rows import Row
from bn_lab.grading.sets import ExerciseSet

_MOST_IN_TERMINAL = 5  # lines under one heading
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


class Tally(NamedTuple):
    exercise: str
    passed: int
    mean: float
    mistakes: list[tuple[str, int]]  # with how many students made each, commonest first


@dataclass(frozen=True)
class Report:
    group: ExerciseSet
    rows: list[Row]
    notes: list[Note]  # those that belong to no row
    unused_files: list[str]
    gradebooks: list[str]
    backups: dict[str, Path]
    was_interrupted: bool

    @property
    def graded(self) -> list[Row]:
        return [row for row in self.rows if row.is_grade]

    @property
    def is_complete(self) -> bool:
        return not any(row.is_waiting for row in self.rows)

    def to_act_on(self) -> dict[str, list[tuple[Row | None, str]]]:
        """Under each heading, a row appears once."""
        found: dict[str, list[tuple[Row | None, str]]] = {kind: [] for kind in notes.KINDS}
        for row in self.rows:
            for kind in {note.kind for note in row.notes}:
                found[kind].append((row, "; ".join(n.text for n in row.notes if n.kind == kind)))
        for note in self.notes:
            found[note.kind].append((None, note.text))
        return {kind: items for kind, items in found.items() if items}

    def tallies(self) -> Iterator[Tally]:
        for results in zip(*(row.results for row in self.graded), strict=True):
            mistakes = Counter(name for each in results for name in dict.fromkeys(each.mistakes))
            passed, average = sum(each.passed for each in results), mean(r.score for r in results)
            yield Tally(results[0].exercise, passed, average, mistakes.most_common())


def feedback_page(group: ExerciseSet, row: Row) -> str:
    for_student = (notes.UNREADABLE, notes.WRONG_SET, notes.SEVERAL_FILES)
    remarks = [note.text for note in row.notes if note.kind in for_student and row.is_grade]
    template = _TEMPLATES.get_template("feedback.html")
    return template.render(group=group, row=row, remarks=remarks)


def summary_page(report: Report) -> str:
    return _TEMPLATES.get_template("summary.html").render(report=report, group=report.group)


def summary_lines(report: Report) -> Iterator[str]:
    for kind, items in report.to_act_on().items():
        yield f"{kind} ({len(items)}):"
        for row, text in items[:_MOST_IN_TERMINAL]:
            yield printable(f"  {row.owner.name}: {text}" if row else f"  {text}")
        if len(items) > _MOST_IN_TERMINAL:
            yield f"  and {len(items) - _MOST_IN_TERMINAL} more"
    for tally in report.tallies():
        commonest = "".join(f"; commonest mistake: {name} ({n})" for name, n in tally.mistakes[:1])
        yield printable(
            f"{tally.exercise}: {tally.passed} passed, mean {tally.mean:.0%}{commonest}"
        )

"""A student's row in the grade sheet, and what it inherits from the last run."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from typing import Any

from bn_lab.grading.classroom import notes
from bn_lab.grading.classroom.marking import best_of
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.sites import Owner
from bn_lab.grading.results import Result

TOTAL = "total"


@dataclass
class Row:
    owner: Owner
    files: list[str]
    results: list[Result] = field(default_factory=list)  # empty until it is first graded
    notes: list[Note] = field(default_factory=list)
    is_grade: bool = False  # whether the results are those of a finished run of its present work
    content: str = ""  # a digest of the work
    edits: dict[str, float] = field(default_factory=dict)  # by hand, to a score or the total
    edited_content: str = ""  # the digest when they were made
    words: dict[str, str] = field(default_factory=dict)  # typed where a score belongs, such as EX
    added: dict[str, str] = field(default_factory=dict)  # the cells in the instructor's own columns

    @property
    def automatic(self) -> dict[str, float]:
        return {result.exercise: result.score for result in self.results}

    @property
    def scores(self) -> dict[str, float]:
        return self.automatic | {name: n for name, n in self.edits.items() if name != TOTAL}

    @property
    def total(self) -> float:
        return self.edits.get(TOTAL, round(sum(self.scores.values()), 2))

    @property
    def is_waiting(self) -> bool:
        """Whether its present work is not graded yet."""
        return any(note.kind == notes.NOT_GRADED for note in self.notes)

    @property
    def page(self) -> str:
        # The digest keeps apart names that differ only in case or in what is replaced here.
        digest = sha256(self.owner.key.encode(errors="backslashreplace")).hexdigest()
        name = re.sub(r"\W+", "-", self.owner.name).strip("-")[:40]
        return f"feedback/{name}-{digest[:8]}.html"

    def inherit(self, earlier: Sequence["Row"]) -> None:
        """Take over the hand edits, and the grade until there is a new one."""
        for row in earlier:
            if row.edits and len(earlier) > 1:
                self.note(notes.EDIT_IN_DOUBT, f"you edited the row of {row.files[0]}, now merged")
            self.edits, self.added = row.edits | self.edits, row.added | self.added
            self.words = row.words | self.words
            self.edited_content = self.edited_content or row.edited_content
        before = best_of([row.results for row in earlier])
        if not self.results and before:
            self.results, self.content = before, earlier[0].content
            self.note(notes.NOT_GRADED, "the scores shown are from an earlier run")
        elif before and _rounded(before) != _rounded(self.results):
            was, now = (sum(each.score for each in both) for both in (before, self.results))
            self.note(notes.CHANGED, f"was {was:.2f}, and is now {now:.2f}")
        self.edited_content = (self.edited_content or self.content) if self.edits else ""
        if self.edits:
            edits = ", ".join(f"{name} is {value:.2f}" for name, value in self.edits.items())
            self.note(notes.EDITED, f"by hand, {edits}")
        for name, cell in self.words.items():
            text = f"{cell!r} is no score for {name}, so the student is in no gradebook"
            self.note(notes.EDIT_IN_DOUBT, text)
        if self.edits and self.edited_content != self.content:
            self.note(
                notes.EDIT_IN_DOUBT, "the work has changed since your edit, which still holds"
            )

    def note(self, kind: str, text: str) -> None:
        self.notes.append(Note(kind, text))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"notes": []}  # each run makes its own

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Row":
        row = cls(**fields)
        row.owner, row.results = Owner(*fields["owner"]), results_from_json(fields["results"])
        return row


def results_from_json(results: list[dict[str, Any]]) -> list[Result]:
    return [replace(Result(**each), mistakes=tuple(each["mistakes"])) for each in results]


def _rounded(results: Sequence[Result]) -> list[str]:
    return [f"{result.score:.2f}" for result in results]

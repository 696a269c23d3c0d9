"""A course site's own list of the class, and which of its lines is which student."""

import re
from pathlib import Path, PurePosixPath

from bn_lab.grading.classroom.names import YEAR, personal_words, words
from bn_lab.grading.classroom.sites import BLACKBOARD, CANVAS, MOODLE, Owner
from bn_lab.grading.classroom.tables import NOT_UTF8, number_in, read_table

OTHER_SITE = "gradebook"
POINTS_POSSIBLE = "Points Possible"
_PARTICIPANT = re.compile(r"\D+(\d+)")  # "Participant 7", in any language
_SHORTEST_NUMBER = 4  # digits in a student's number, as against a grade


class NoMatchError(LookupError):
    """The message says why."""


class Roster:
    """Canvas's exported gradebook, Moodle's grading worksheet, or any table with a line each."""

    def __init__(self, path: Path) -> None:
        self.titles, *lines = read_table(path.read_bytes()) or [[]]
        if not lines or any(NOT_UTF8 in cell for line in [self.titles, *lines] for cell in line):
            raise ValueError(f"{path} is not a UTF-8 CSV file of students: export it again")
        self.site, self.lines = OTHER_SITE, lines
        self.width = len(self.titles)  # of the part that says who a student is
        self.points = [""] * self.width  # the most that each column can be, where that is known
        self._ids: list[str] = []
        if "Section" in self.titles and "ID" in self.titles[1:3]:
            self._read_as_canvas()
        elif all(_PARTICIPANT.fullmatch(line[0]) for line in lines):
            self._read_as_moodle()
        self._names = [self._names_in(line) for line in self.lines]
        self._words = [frozenset().union(*names) for names in self._names]

    def find(self, owner: Owner) -> int:
        """The index of the one line that is surely this student's."""
        if owner.site == self.site:
            return self._find_by_id(owner)
        if owner.site == BLACKBOARD:
            # It is unsure where the title ends, so the longest user name is tried first.
            pieces = owner.key.split("_")
            for login in ("_".join(pieces[start:]) for start in range(1, len(pieces))):
                if len(found := [i for i, line in enumerate(self.lines) if login in line]) == 1:
                    return found[0]
        name = PurePosixPath(owner.name).name.removesuffix(f" {owner.id}")
        needed = {word for word in personal_words(name) if not YEAR.fullmatch(word)}
        found = [index for index, known in enumerate(self._words) if needed and needed <= known]
        if len(found) > 1:
            raise NoMatchError("the name fits several students in the roster")
        if not found or not any(each <= set(words(name)) for each in self._names[found[0]]):
            raise NoMatchError("the roster has no such full name, login, e-mail address or number")
        return found[0]

    def _find_by_id(self, owner: Owner) -> int:
        # For group work, Moodle puts the group's number where a participant's would be.
        if self.site == MOODLE and any(owner.name in line[2 : self.width] for line in self.lines):
            raise NoMatchError("it is the work of a group, whose number is no student's")
        if not owner.id or owner.id not in self._ids:
            raise NoMatchError("the roster has no such id")
        return self._ids.index(owner.id)

    def _read_as_canvas(self) -> None:
        self.site, self.width = CANVAS, self.titles.index("Section") + 1
        column = self.titles.index("ID")
        self.points = next((each for each in self.lines if POINTS_POSSIBLE in each[0]), self.points)
        self.lines = [line for line in self.lines if line[column]]
        self._ids = [line[column] for line in self.lines]

    def _read_as_moodle(self) -> None:
        """Its titles are translated. The grade is before the maximum, which every line repeats."""
        for column in reversed(range(3, len(self.titles) - 1)):
            cells = {line[column] for line in self.lines}
            if len(cells) == 1 and number_in(most := cells.pop()):
                self.site, self.width = MOODLE, column - 1
                self.points[self.width] = most
                self._ids = [_PARTICIPANT.sub(r"\1", line[0]) for line in self.lines]
                return

    def _names_in(self, line: list[str]) -> set[frozenset[str]]:
        """The words of each way to name this student in full."""
        first = 1 if self.site == MOODLE else 0
        cells = dict(zip(self.titles[first : self.width], line[first : self.width], strict=True))
        cells.pop("Section", None)
        halves = [cells.pop(t) for t in list(cells) if re.match(r"(?i)(first|last|sur) ?name", t)]
        names = set()
        for cell in [" ".join(halves), *cells.values()]:
            if number_in(cell) is None or (cell.isdigit() and len(cell) >= _SHORTEST_NUMBER):
                parts = words(cell)
                names |= {frozenset(parts), frozenset(words(cell.partition("@")[0]))}
                # Run together, as in AliceSmith or smithalice.
                names |= {frozenset(["".join(parts[i:] + parts[:i])]) for i in range(len(parts))}
        return names - {frozenset()}

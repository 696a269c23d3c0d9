"""Files that a course site imports. A student who is not graded yet is left out, and gets no 0."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bn_lab.grading.classroom import notes
from bn_lab.grading.classroom.rosters import OTHER_SITE, POINTS_POSSIBLE, NoMatchError, Roster
from bn_lab.grading.classroom.rows import Row
from bn_lab.grading.classroom.sites import CANVAS, MOODLE
from bn_lab.grading.classroom.tables import as_text, number_in, table_text
from bn_lab.grading.sets import ExerciseSet

# Each importer refuses a file that lacks these.
_CANVAS_TITLES = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
_MOODLE_TITLES = ["Identifier", "Full name", "Grade", "Last modified (grade)"]
# What Canvas, Blackboard and Brightspace add to an assignment's title.
_AFTER_TITLE = re.compile(r" \(\d+\)$| \[Total Pts.*| Points Grade.*")
_MAXIMUM = re.compile(r"(?:Total Pts: (?:up to )?|MaxPoints:)([\d.]+)")
_LAST_TITLE = "End-of-Line Indicator"  # Brightspace's, which must stay last


def gradebooks(
    group: ExerciseSet, rows: Sequence[Row], roster: Roster | None = None, title: str | None = None
) -> dict[str, str]:
    """The files' texts by their names. Each graded row that is in none of them gets a note."""
    if roster is not None:
        return {f"{roster.site}.csv": _filled_in(roster, group, rows, title)}
    sites = {row.owner.site for row in rows if row.owner.id} & {CANVAS, MOODLE}
    tables = {
        CANVAS: [
            [*_CANVAS_TITLES, title or group.name],
            [POINTS_POSSIBLE, "", "", "", "", str(len(group.exercises))],
        ],
        MOODLE: [_MOODLE_TITLES],
    }
    for row in filter(_has_grade, rows):
        name, number, grade = as_text(row.owner.name), row.owner.id, f"{row.total:.2f}"
        if number and row.owner.site == CANVAS:
            tables[CANVAS].append([name, number, "", "", "", grade])
        elif number and row.owner.site == MOODLE:
            tables[MOODLE].append([f"Participant {number}", name, grade, "-"])
        elif sites:
            row.note(notes.NOT_IN_GRADEBOOK, "the file's name has no id; --roster matches by name")
    return {f"{site}.csv": table_text(tables[site]) for site in sorted(sites)}


def grade_column(roster: Roster, group: ExerciseSet, title: str | None) -> int | None:
    """Where the grades go, or None for a new column. Only the very title will do."""
    if roster.site == MOODLE and title is None:
        return roster.width
    wanted = {title.casefold()} if title else {group.name, group.path.stem}
    found = [
        column
        for column, each in enumerate(roster.titles)
        if wanted & {each.casefold(), _AFTER_TITLE.sub("", each).casefold()}
    ]
    if title and len(found) != 1:
        raise ValueError(f"--column must be one of the roster's: {', '.join(roster.titles)}")
    if len(found) != 1:
        return None
    if roster.site == CANVAS and number_in(roster.points[found[0]]) is None:
        raise ValueError(
            f"the roster's {POINTS_POSSIBLE} has no number for {roster.titles[found[0]]}"
        )
    return found[0]


def _filled_in(roster: Roster, group: ExerciseSet, rows: Sequence[Row], title: str | None) -> str:
    out_of, column = len(group.exercises), grade_column(roster, group, title)
    points = str(out_of)
    if column is not None:
        points = roster.points[column] or "".join(_MAXIMUM.findall(roster.titles[column])) or points
    scale = (number_in(points) or out_of) / out_of

    def with_cell(line: list[str], cell: str) -> list[str]:
        if column is None and roster.site == OTHER_SITE:
            end = len(line) - (roster.titles[-1] == _LAST_TITLE)
            return [*line[:end], cell, *line[end:]]
        if roster.site == CANVAS or column is None:  # so no other assignment's grades are touched
            return [*line[: roster.width], cell]
        return [*line[:column], cell, *line[column + 1 :]]

    table = [with_cell(roster.titles, group.name if column is None else roster.titles[column])]
    if roster.site == CANVAS:
        table.append(with_cell([POINTS_POSSIBLE, *[""] * roster.width], points))
    for index, row in sorted(_matched(roster, rows).items()):
        grade = f"{row.total * scale:.2f}".replace(".", "," if "," in points else ".")
        table.append(with_cell(roster.lines[index], grade))
    return table_text(table)


def _matched(roster: Roster, rows: Sequence[Row]) -> dict[int, Row]:
    rivals = defaultdict(list)
    for row in filter(_has_grade, rows):
        try:
            rivals[roster.find(row.owner)].append(row)
        except NoMatchError as error:
            row.note(notes.NOT_IN_GRADEBOOK, str(error))
    for same in rivals.values():
        for row in same if len(same) > 1 else ():
            others = ", ".join(each.owner.name for each in same if each is not row)
            row.note(notes.NOT_IN_GRADEBOOK, f"fits the same line of the roster as {others}")
    return {index: same[0] for index, same in rivals.items() if len(same) == 1}


def _has_grade(row: Row) -> bool:
    return not row.words and (bool(row.edits) or not row.is_waiting)

"""grades.csv: writing it, and reading back what the instructor has changed in it.

Its last column repeats the scores as they were written. So a hand edit shows in the sheet itself,
even in an old copy that a spreadsheet saves over a newer one.
"""

import re
from collections.abc import Mapping, Sequence

from bn_lab.grading.classroom import notes
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.rows import TOTAL, Row
from bn_lab.grading.classroom.tables import NOT_UTF8, as_text, number_in, read_table, table_text

_AS_GRADED = "as_graded"
_MOST_CREDIT = 2  # times full marks; more is a misread number, as when Excel makes 0.50 into 50
_ROUNDING = 0.005
_PAGE_DIGEST = re.compile(r"-([0-9a-f]{8})\.html")


def sheet_text(rows: Sequence[Row], exercises: Sequence[str]) -> str:
    added = list(dict.fromkeys(title for row in rows for title in row.added))
    table = [[*_titles(exercises), *added]]
    for row in rows:
        remarks = [note.text for note in row.notes]
        remarks += [
            f"{each.exercise}: {mistake}" for each in row.results for mistake in each.mistakes
        ]
        scores = row.scores | ({TOTAL: row.total} if row.scores or row.edits else {})
        cells = {name: f"{score:.2f}" for name, score in scores.items()} | row.words
        written = _as_graded(row)
        table.append(
            [
                as_text(row.owner.name),
                as_text("; ".join(row.files)),
                *(as_text(cells.get(name, "")) for name in [*exercises, TOTAL]),
                str(len(exercises)),
                as_text("; ".join(remarks)),
                row.page,
                as_text(row.owner.id),
                " ".join(f"{name}={value:.2f}" for name, value in written.items()) or "nothing",
                *(row.added.get(title, "") for title in added),
            ]
        )
    return "\N{BYTE ORDER MARK}" + table_text(table)  # with it, Excel reads accents rightly


def read_sheet(data: bytes) -> list[dict[str, str]]:
    titles, *lines = read_table(data) or [[]]
    titles = [
        title if title and title not in titles[:index] else f"{title or 'column'} {index + 1}"
        for index, title in enumerate(titles)
    ]
    return [dict(zip(titles, line, strict=True)) for line in lines]


def take_edits(data: bytes, rows: Sequence[Row], exercises: Sequence[str]) -> list[Note]:
    """Bring the rows' edits up to date with the sheet. The notes say what could not be taken."""
    lines, doubts = read_sheet(data), []
    if not lines or not {"file", "feedback"} & lines[0].keys():
        return [Note(notes.EDIT_IN_DOUBT, "grades.csv could not be read, so no new edit was taken")]
    # The page's digest is ASCII, so it survives any encoding.
    by_page = {_page_digest(row.page): row for row in rows}
    by_files = {as_text("; ".join(row.files)): row for row in rows}
    for line in lines:
        row = by_page.pop(_page_digest(line.get("feedback", "")), None)
        if row := row or by_files.get(line.get("file", "")):
            by_files.pop(as_text("; ".join(row.files)), None)
            doubts += [f"{row.owner.name}: {text}" for text in _take_line(line, row, exercises)]
        else:
            doubts.append(f"the row of {line.get('student') or 'a student'} was not taken over")
    return [Note(notes.EDIT_IN_DOUBT, text) for text in doubts]


def _take_line(line: Mapping[str, str], row: Row, exercises: Sequence[str]) -> list[str]:
    written = _as_graded(row)
    if line.get(_AS_GRADED):
        pairs = re.findall(r"(\w+)=(\d+\.\d+)", line[_AS_GRADED])
        written = {name: float(value) for name, value in pairs}
    edits, doubts = {name: row.edits[name] for name in row.edits if name not in line}, []
    row.words = {}
    for name in [*exercises, TOTAL]:
        if not (cell := line.get(name, "").strip()):
            continue
        value, full_marks = number_in(cell), len(exercises) if name == TOTAL else 1
        if value is None or value > _MOST_CREDIT * full_marks:
            row.words[name] = cell
            edits |= {name: row.edits[name]} if name in row.edits else {}
        elif name not in written or _differ(value, written[name]):
            edits[name] = value
    # A total that was only brought up to date with the scores beside it is no edit of its own.
    summed = sum((written | edits).get(name, 0) for name in exercises)
    if TOTAL in edits and edits.keys() - {TOTAL} and not _differ(edits[TOTAL], summed):
        del edits[TOTAL]
    if edits != row.edits:
        row.edits, row.edited_content = edits, row.content
    row.added = {title: cell for title, cell in line.items() if title not in _titles(exercises)}
    if any(NOT_UTF8 in cell for cell in row.added.values()):
        doubts.append("your own columns have lost letters, since the sheet was not saved as UTF-8")
    return doubts


def _as_graded(row: Row) -> dict[str, float]:
    return row.automatic | ({TOTAL: round(sum(row.scores.values()), 2)} if row.scores else {})


def _differ(typed: float, written: float) -> bool:
    return abs(typed - round(written, 2)) > _ROUNDING


def _titles(exercises: Sequence[str]) -> list[str]:
    return ["student", "file", *exercises, TOTAL, "out_of", "notes", "feedback", "id", _AS_GRADED]


def _page_digest(page: str) -> str:
    return "".join(_PAGE_DIGEST.findall(page)[-1:])

"""Reading and writing CSV, as spreadsheets and course sites do."""

import codecs
import csv
import io
import re
from collections.abc import Iterable

from bn_lab.grading.classroom.names import printable

NOT_UTF8 = "\N{REPLACEMENT CHARACTER}"  # stands for a letter in an encoding that is not guessed at


def read_table(data: bytes) -> list[list[str]]:
    """Rows of one length. Excel's encoding and separator depend on the country."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    separator = max(",;\t", key=re.split(r"[\r\n]", text)[0].count)
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    except csv.Error:
        return []
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows if any(row)]


def table_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def number_in(cell: str) -> float | None:
    """With a decimal point or a decimal comma."""
    cell = cell.strip().replace(",", ".")
    return float(cell) if re.fullmatch(r"\d+\.?\d*|\.\d+", cell) else None


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

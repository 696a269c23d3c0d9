"""Reading an --out folder of format 1, which had a row for each file and no record of the rows."""

import re
from collections.abc import Sequence
from html import unescape
from pathlib import Path, PurePosixPath

from bn_lab.grading.classroom import notes
from bn_lab.grading.classroom.notes import Note
from bn_lab.grading.classroom.rows import TOTAL, Row
from bn_lab.grading.classroom.sheet import read_sheet, take_edits
from bn_lab.grading.classroom.sites import Owner
from bn_lab.grading.classroom.tables import number_in
from bn_lab.grading.results import Result

_PAGE_START = b'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport"'
_AWAITS = "This score is from an earlier version of the grader."  # whose feedback showed the seed
_PERCENT = 0.0101  # a page and the sheet can round one score to either side


def old_pages(out: Path) -> list[Path]:
    pages = out.glob(f"feedback/*-{'[0-9a-f]' * 8}.html")
    return [page for page in pages if page.read_bytes().startswith(_PAGE_START)]


def old_rows(sheet: bytes, out: Path, exercises: Sequence[str]) -> tuple[list[Row], list[Note]]:
    """A score in the sheet that differs from the one on the student's page was edited by hand."""
    pages = {page.stem[-8:]: page.read_text(encoding="utf-8") for page in old_pages(out)}
    rows, doubts, totals = [], [], []
    for line in read_sheet(sheet):
        page = pages.get(PurePosixPath(line.get("feedback", "")).stem[-8:], "")
        heading = re.search(r"</h1><p>(.*?): ([\d.]+) of \d+ points", page)
        if not (file := unescape(heading[1]) if heading else line.get("file")):
            continue
        row = Row(Owner(file, line.get("student", file)), [file])
        percents = dict(re.findall(r"<strong>. (\w+): (\d+)%", page))
        for name in exercises:
            score = number_in(line.get(name, ""))
            graded = int(percents[name]) / 100 if name in percents else score
            if score is None or graded is None or abs(score - graded) > _PERCENT:
                score = graded
            if score is not None and score <= 1:
                row.results.append(Result(name, score, _AWAITS))
        if row.results and not page:
            text = f"{row.owner.name}: the old page is gone, so edits cannot be told from grades"
            doubts.append(Note(notes.EDIT_IN_DOUBT, text))
        rows.append(row)
        totals.append(float(heading[2]) if heading else None)
    doubts += take_edits(sheet, rows, exercises)
    for row, total in zip(rows, totals, strict=True):
        if total is None or row.edits.get(TOTAL) == total:  # the sum of the unrounded scores
            row.edits.pop(TOTAL, None)
    return rows, doubts

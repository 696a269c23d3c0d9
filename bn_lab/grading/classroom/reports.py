"""The grade sheet, a feedback page for each student, and the class summary."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from html import escape
from pathlib import Path
from statistics import mean
from urllib.parse import quote

from bn_lab.grading.classroom.submissions import Submission, printable
from bn_lab.grading.results import Result
from bn_lab.grading.sets import ExerciseSet

NAMES = ("grades.csv", "summary.html", "feedback")
EDITED_SHEETS = "grades-edited-*.csv"
Graded = Mapping[Submission, Sequence[Result] | None]  # None where grading was interrupted
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem}"
    "td,th{text-align:left;padding:.2em 1em .2em 0;vertical-align:top}div{margin:1em 0}"
)


def write_all(group: ExerciseSet, graded: Graded, others: list[str], out: Path) -> None:
    for submission, results in graded.items():
        if results is not None:
            body = f"<p>{escape(submission.file)}: {total(results):g} of {len(results)} points</p>"
            body += "".join(result._repr_html_() for result in results)
            write_whole(
                out / _page_of(submission), _page(f"{submission.student}: {group.name}", body)
            )
    # With the byte order mark, Excel reads accents rightly.
    _replace_sheet("\N{BYTE ORDER MARK}" + _sheet(group, graded), out)
    write_whole(out / "summary.html", _summary(group, graded, others))


def total(results: Sequence[Result]) -> float:
    return round(sum(result.score for result in results), 2)


def write_whole(path: Path, text: str) -> None:
    """Write a file so that an interruption leaves either the old one or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    unfinished.replace(path)


def _replace_sheet(text: str, out: Path) -> None:
    """Write grades.csv. If the old one is not as it was written, keep it under another name."""
    sheet, as_written = out / "grades.csv", out / "results" / "last-sheet"
    if sheet.exists():
        old = sheet.read_bytes()
        if not as_written.exists() or as_written.read_bytes() != old:
            sheet.replace(out / EDITED_SHEETS.replace("*", sha256(old).hexdigest()[:8]))
    write_whole(sheet, text)
    write_whole(as_written, text)


def _sheet(group: ExerciseSet, graded: Graded) -> str:
    names, files_of = [each.name for each in group.exercises], Counter(s.student for s in graded)
    sheet = csv.writer(text := io.StringIO())
    sheet.writerow(["student", "file", *names, "total", "out_of", "notes", "feedback"])
    for submission, results in graded.items():
        notes = ["one of several files from this student"] * (files_of[submission.student] > 1)
        if results is None:
            scores, notes, page = [""] * (len(names) + 1), ["not graded yet", *notes], ""
        else:
            scores = [f"{score:.2f}" for score in [*(r.score for r in results), total(results)]]
            notes += [f"{r.exercise}: {mistake}" for r in results for mistake in r.mistakes]
            page = _page_of(submission)
        who = map(_as_text, (submission.student, submission.file))
        sheet.writerow([*who, *scores, len(names), _as_text("; ".join(notes)), page])
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _summary(group: ExerciseSet, graded: Graded, others: list[str]) -> str:
    done = {submission: results for submission, results in graded.items() if results is not None}
    body = f"<p>{len(done)} of {len(graded)} submissions graded.</p>"
    results: Sequence[Result]
    for results in zip(*done.values(), strict=True):
        counts = Counter(mistake for result in results for mistake in result.mistakes)
        rows = "".join(f"<tr><td>{n}<td>{escape(mistake)}" for mistake, n in counts.most_common())
        body += (
            f"<h2>{results[0].exercise}</h2><p>{sum(r.passed for r in results)} passed. "
            f"The mean score is {mean(r.score for r in results):.0%}.</p>"
            + f"<table><tr><th>Students<th>Mistake{rows}</table>"
            * bool(rows)
        )
    body += "<h2>Students</h2><table><tr><th>Student<th>Points"
    for submission, results in done.items():
        link = f'<a href="{quote(_page_of(submission))}">{escape(submission.student)}</a>'
        body += f"<tr><td>{link}<td>{total(results):g}"
    body += "</table>"
    if others:
        body += f"<h2>Not notebooks or scripts</h2><ul><li>{'<li>'.join(map(escape, others))}</ul>"
    return _page(f"Class summary: {group.name}", body)


def _page_of(submission: Submission) -> str:
    # The digest keeps apart names that differ only in case or in what is replaced here.
    digest = sha256(submission.file.encode())
    name = re.sub(r"\W+", "-", submission.student).strip("-")[:40]
    return f"feedback/{name}-{digest.hexdigest()[:8]}.html"


def _page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{body}</html>\n"
    )

"""Made-up classes, and a stand-in for the worker that reads a score off the code."""

import csv
import io
import json
import re
import zipfile

from bn_lab.cli import main
from bn_lab.grading.classroom import store, supervisor
from bn_lab.grading.results import Result
from bn_lab.grading.scoreboard import MISSING

NAMES = ["channel_means", "forward", "sums_in_memory"]


def script(*scores, first=""):
    answers = [f"def {name}(x): return {score}" for name, score in zip(NAMES, scores, strict=False)]
    return "\n".join([first, *answers]) + "\n"


def notebook(*scores, first=""):
    return json.dumps({"cells": [{"cell_type": "code", "source": script(*scores, first=first)}]})


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


class Course:
    """`bn-lab grade` on one folder. A worker does ``before(work)`` first, which may raise."""

    def __init__(self, folder, monkeypatch):
        self.source, self.out = folder / "in", folder / "out"
        self.sheet = self.out / "grades.csv"
        self.runs, self.before, self.grader = [], lambda work: None, "one"
        monkeypatch.setattr(supervisor, "grade_work", self._grade_work)
        monkeypatch.setattr(store, "digest_of_grader", lambda group: self.grader)

    def grade(self, files=(), *options, status=0):
        write(self.source, dict(files))
        self.runs.clear()
        paths = [str(self.source), "--out", str(self.out)]
        assert main(["grade", "computes", *paths, "--no-sandbox", "--jobs=1", *options]) == status
        return self.rows() if self.sheet.exists() else {}

    def rows(self):
        titles, *lines = table(self.sheet)
        assert len({line[0] for line in lines}) == len(lines)
        return {line[0]: dict(zip(titles, line, strict=True)) for line in lines}

    def totals(self):
        return {name: row["total"] for name, row in self.rows().items()}

    def edit(self, changes, encoding="utf-8-sig", separator=",", number=str):
        rows = [row | changes.get(name, {}) for name, row in self.rows().items()]
        for row in rows:
            row |= {title: number(row[title]) for title in [*NAMES, "total"]}
        with self.sheet.open("w", encoding=encoding, newline="") as file:
            titles = list(dict.fromkeys(title for row in rows for title in row))
            writer = csv.DictWriter(file, titles, delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)
        return self.sheet.read_bytes()

    def summary(self):
        return (self.out / "summary.html").read_text(encoding="utf-8")

    def under(self, heading):
        """The text of one part of what the summary says to act on."""
        part = re.search(rf"<h3>{re.escape(heading)} \(.*?</section>", self.summary(), re.DOTALL)
        return re.sub("<.*?>", "", part[0]) if part else ""

    def _grade_work(self, work, exams, confinement, on_progress=None):
        self.runs.append(work)
        self.seed = exams[0].seed
        self.before(work)
        scores = dict(re.findall(r"def (\w+)\(x\): return ([\d.]+)", work.code))
        results = [
            Result(name, float(scores[name]), "Tried.", ("a slip",) * 2 * (scores[name] != "1"))
            if name in scores
            else Result(name, 0.0, "Not found.", (MISSING,))
            for name in NAMES
        ]
        return supervisor.Outcome(results, re.findall(r"import (einops)", work.code))

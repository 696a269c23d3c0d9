"""``bn-lab start`` and ``bn-lab check``: the student's commands."""

from argparse import Namespace
from pathlib import Path
from typing import Any


def add_commands(commands: Any) -> None:
    summary = "write the chapters and exercises as notebooks; existing files are kept"
    parser = commands.add_parser("start", help=summary, description=summary)
    parser.add_argument("folder", type=Path)
    parser.set_defaults(run=_start)

    summary = "score the answers in your own notebook or script; exits with 1 unless all pass"
    parser = commands.add_parser("check", help=summary, description=summary)
    parser.add_argument("file", type=Path)
    parser.add_argument("--set", help="the exercise set (default: those that the file answers)")
    parser.add_argument("--seed", type=int, help="also try a second round of other inputs")
    parser.set_defaults(run=_check)


def _start(arguments: Namespace) -> None:
    import nbformat

    from bn_lab.grading.sets import exercise_sets
    from bn_lab.notebooks import chapter_notebook, chapter_paths

    notebooks = {
        f"chapters/{p.stem}.ipynb": nbformat.writes(chapter_notebook(p)) for p in chapter_paths()
    }
    notebooks |= {
        f"exercises/{s.path.name}": s.student_notebook() for s in exercise_sets().values()
    }
    kept = 0
    for name, text in notebooks.items():
        path = arguments.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            kept += 1
    already = f", and kept the {kept} that were there" if kept else ""
    print(f"Wrote {len(notebooks) - kept} notebooks into {arguments.folder}{already}.")


def _check(arguments: Namespace) -> int:
    from bn_lab.grading.classroom.sandbox import Unconfined
    from bn_lab.grading.classroom.submissions import printable, read_path
    from bn_lab.grading.classroom.supervisor import grade_work
    from bn_lab.grading.classroom.work import UnreadableFileError, sets_in
    from bn_lab.grading.judging import Exam
    from bn_lab.grading.results import total
    from bn_lab.grading.sets import find_set

    try:
        work = read_path(arguments.file)
    except UnreadableFileError as error:
        raise ValueError(f"cannot read {arguments.file}: {error}") from error
    if not (groups := [find_set(arguments.set)] if arguments.set else sets_in(work)):
        raise ValueError(f"{arguments.file} defines no function with the name of an exercise")
    exams = [Exam(each.name, arguments.seed) for group in groups for each in group.exercises]
    results, _ = grade_work(work, exams, Unconfined())
    print(*(printable(str(result)) for result in results), sep="\n\n")
    print(f"\nTotal: {total(results):g} of {len(results)}")
    return int(not all(results))

"""``bn-lab grade`` and ``bn-lab export``: the instructor's commands."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bn_lab.grading.classroom.reports import Report

_SET_HELP = "an exercise set's name, such as backward, or its chapter's number"


def add_commands(commands: Any) -> None:
    summary = "grade a class's notebooks and scripts; run it again to resume"
    parser = commands.add_parser("grade", help=summary, description=summary)
    parser.add_argument("set", help=_SET_HELP)
    parser.add_argument("submissions", type=Path, help="a folder, or your course site's zip")
    parser.add_argument("--out", type=Path, required=True, help="for grades and feedback")
    parser.add_argument(
        "--one-per", choices=["file", "folder"], help="what a student is, where no site says"
    )
    parser.add_argument(
        "--roster", type=Path, help="your site's exported gradebook or worksheet, to fill in"
    )
    parser.add_argument("--column", help="the gradebook's column (default: the set's name)")
    parser.add_argument("--jobs", type=int, help="files at once (default: one for each core)")
    parser.add_argument("--time-limit", type=float, help="seconds for each answer (default: 5)")
    parser.add_argument(
        "--no-sandbox", action="store_true", help="let student code reach your files and network"
    )
    parser.set_defaults(run=_grade)

    summary = "write a set for another grader"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("grader", choices=["nbgrader", "gradescope"])
    parser.add_argument("set", help=_SET_HELP)
    parser.add_argument("--out", type=Path, default=Path(), help="the folder to write into")
    parser.set_defaults(run=_export)


def _grade(arguments: Namespace) -> int:
    from tqdm import tqdm

    from bn_lab.core.resources import require
    from bn_lab.grading.classroom.course import grade_class
    from bn_lab.grading.classroom.rosters import Roster
    from bn_lab.grading.classroom.sandbox import Sandbox, Unconfined
    from bn_lab.grading.judging import SECONDS
    from bn_lab.grading.sets import find_set

    group, source, out = find_set(arguments.set), arguments.submissions, arguments.out
    seconds = SECONDS if arguments.time_limit is None else arguments.time_limit
    if not 0 < seconds <= 3600 or (arguments.jobs is not None and arguments.jobs < 1):
        raise ValueError("--time-limit must be above 0 and at most 3600, and --jobs 1 or more")
    if any(exercise.needs == "triton" for exercise in group.exercises):
        require("triton", extra="gpu")
    private = [path for path in (source, out, arguments.roster) if path]
    try:
        confinement = Unconfined() if arguments.no_sandbox else Sandbox(private)
    except OSError as error:
        raise OSError(
            f"student code needs a sandbox, but {error}\n"
            "Or pass --no-sandbox, if you trust every file."
        ) from error
    report = grade_class(
        group,
        source,
        out,
        confinement,
        seconds=seconds,
        jobs=arguments.jobs,
        one_per=arguments.one_per,
        roster=Roster(arguments.roster) if arguments.roster else None,
        column=arguments.column,
        progress=partial(tqdm, unit="student", leave=False, disable=None),
    )
    _print_report(report, out, has_roster=bool(arguments.roster))
    if report.was_interrupted:
        raise KeyboardInterrupt
    return 0 if report.is_complete else 1


def _print_report(report: "Report", out: Path, has_roster: bool) -> None:
    from bn_lab.grading.classroom.reports import summary_lines
    from bn_lab.grading.classroom.store import SHEET, SUMMARY

    for line in summary_lines(report):
        print(line)
    if unused := report.unused_files:
        print(f"Files that were not used: {len(unused)}, such as {unused[0]}.")
    for path in report.backups.values():
        print(f"An earlier version, with any edits of yours, is kept as {path}.")
    print(
        f"Graded {len(report.graded)} of {len(report.rows)} students into {out / SHEET}. "
        f"See {out / SUMMARY}."
    )
    scale = "" if has_roster else f" Its grades are out of {len(report.group.exercises)}."
    for name in report.gradebooks:
        print(f"Import {out / name} into your course site.{scale}")
    if not report.gradebooks:
        print(
            "For a gradebook to import, export your site's gradebook or grading worksheet "
            "as CSV, and run this again with --roster FILE."
        )
    if not report.is_complete:
        print("Run the same command again to grade the rest.")


def _export(arguments: Namespace) -> None:
    from bn_lab.grading.classroom import exports
    from bn_lab.grading.sets import find_set

    write = exports.write_nbgrader if arguments.grader == "nbgrader" else exports.write_gradescope
    print(f"Wrote {write(find_set(arguments.set), arguments.out)}")

"""``bn-lab grade`` and ``bn-lab export``: the instructor's commands."""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

_SET_HELP = "an exercise set's name, such as backward, or its chapter's number"


def add_commands(commands: Any) -> None:
    summary = "grade a folder of notebooks and scripts; run it again to resume"
    parser = commands.add_parser("grade", help=summary, description=summary)
    parser.add_argument("set", help=_SET_HELP)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for grades and feedback")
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


def _grade(arguments: Namespace) -> None:
    from tqdm import tqdm

    from bn_lab.core.resources import require
    from bn_lab.grading.classroom.course import grade_folder
    from bn_lab.grading.classroom.reports import EDITED_SHEETS
    from bn_lab.grading.classroom.sandbox import Sandbox, Unconfined
    from bn_lab.grading.classroom.supervisor import SECONDS, Confinement
    from bn_lab.grading.sets import find_set

    group, folder, out = find_set(arguments.set), arguments.folder, arguments.out
    seconds = SECONDS if arguments.time_limit is None else arguments.time_limit
    if not 0 < seconds <= 3600 or (arguments.jobs is not None and arguments.jobs < 1):
        raise ValueError("--time-limit must be above 0 and at most 3600, and --jobs 1 or more")
    if any(exercise.needs == "triton" for exercise in group.exercises):
        os.environ["TRITON_INTERPRET"] = "1"
        require("triton", extra="gpu")
    try:
        confinement: Confinement = Unconfined() if arguments.no_sandbox else Sandbox([folder, out])
    except OSError as error:
        raise OSError(
            f"student code needs a sandbox, but {error}. Install bubblewrap 0.8 or later on Linux, "
            "or pass --no-sandbox if you trust every file."
        ) from error
    graded, others = grade_folder(
        group, folder, out, confinement,
        seconds=seconds, jobs=arguments.jobs, progress=partial(tqdm, unit="file"),
    )  # fmt: skip
    print(
        f"Graded {len(graded)} submissions into {out / 'grades.csv'}. See {out / 'summary.html'}."
    )
    for path in sorted(out.glob(EDITED_SHEETS)):
        print(f"An earlier sheet, with any edits of yours, is kept as {path}.")
    if others:
        print(f"{len(others)} other files were not graded, such as {others[0]}.")


def _export(arguments: Namespace) -> None:
    from bn_lab.grading.classroom import exports
    from bn_lab.grading.sets import find_set

    write = exports.write_nbgrader if arguments.grader == "nbgrader" else exports.write_gradescope
    print(f"Wrote {write(find_set(arguments.set), arguments.out)}")

"""Reading one handed-in file, and the files beside it that it uses. Nothing here runs any code."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import PurePosixPath
from typing import Any

from bn_lab.grading.running.notebook import Cell
from bn_lab.grading.sets import ExerciseSet, exercise_sets, exercises

MOST_FILE_BYTES = 100 * 2**20  # a notebook full of plots is a tenth of this
MOST_BYTES_BESIDE = 32 * 2**20  # half of what a run may write
_MOST_CODE = 2 * 2**20  # characters


class UnreadableFileError(ValueError):
    """The file holds no code that could be graded. The message says why."""


@dataclass(frozen=True)
class Work:
    cells: list[Cell]
    beside: dict[str, bytes]  # by their paths from the notebook's folder
    is_script: bool = False

    @property
    def code(self) -> str:
        return "\n".join(cell.source for cell in self.cells)


def kind_of(name: str) -> str | None:
    """The suffix ".ipynb" or ".py", if the file is meant to be either."""
    # Browsers and mail programs append .txt or .json.
    match = re.search(r"(\.ipynb|\.py)(\.txt|\.json)?\s*$", name.lower())
    return match[1] if match else None


def read_work(name: str, data: bytes, offered: Mapping[str, Callable[[], bytes]]) -> Work:
    """``offered`` reads each file that lies beside this one, by its path from there."""
    if not data.strip():
        raise UnreadableFileError("it is empty")
    # A notebook may have been renamed instead of exported.
    is_script = kind_of(name) != ".ipynb" and not re.match(rb'\W*\{\s*"(cells|meta|nbformat)', data)
    cells = [Cell("the file", _script(data))] if is_script else _notebook_cells(data)
    if sum(len(cell.source) for cell in cells) > _MOST_CODE:
        raise UnreadableFileError(f"it holds more than {_MOST_CODE >> 20} MB of code")
    cells = [Cell(cell.label, re.sub(r"\r+\n?", "\n", cell.source)) for cell in cells]
    return Work(cells, _used("\n".join(cell.source for cell in cells), offered), is_script)


def answered_in(work: Work) -> set[str]:
    """The exercises, of any set, whose names the code defines, imports or checks."""
    modules = [data.decode(errors="replace") for name, data in work.beside.items() if kind_of(name)]
    code = "\n".join([work.code, *modules])
    pattern = r"^\s*def\s+(\w+)|^(\w+)\s*=(?!=)|\bcheck\(\s*['\"](\w+)"
    names = {"".join(groups) for groups in re.findall(pattern, code, re.MULTILINE)}
    return names & exercises().keys()


def sets_in(work: Work) -> list[ExerciseSet]:
    """The sets that a file is about. One function with another set's name is only a helper."""
    checked = set(re.findall(r"\bcheck\(\s*['\"](\w+)", work.code))
    called = set(re.findall(r"^[ \t]+(?!def\b).*?\b(\w+)\(", work.code, re.MULTILINE))
    answered = answered_in(work)

    def having(names: set[str], fewest: int) -> list[ExerciseSet]:
        groups = exercise_sets().values()
        return [g for g in groups if sum(each.name in names for each in g.exercises) >= fewest]

    return having(answered, 2) or having(checked or answered - called or answered, 1)


def _script(data: bytes) -> str:
    if b"\0" in data:
        raise UnreadableFileError("it is not UTF-8 text (save it as UTF-8, not as UTF-16)")
    try:
        return decode_source(data)  # as Python itself reads it
    except (SyntaxError, ValueError):
        return data.decode("utf-8-sig", errors="replace")  # an accent in a comment costs no marks


def _notebook_cells(data: bytes) -> list[Cell]:
    # Not nbformat: it rejects a whole notebook for one cell's damaged metadata.
    try:
        notebook = json.loads(data, strict=False)
    except UnicodeDecodeError as error:
        raise UnreadableFileError("it is not UTF-8 text, as a notebook must be") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(
            f"it is cut short, damaged, or not a notebook (invalid JSON: {error})"
        ) from error
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise UnreadableFileError("it is JSON, but has no list of cells as a notebook does")
    cells = []
    for number, entry in enumerate(notebook["cells"], 1):
        if isinstance(entry, dict):
            source = _text(entry.get("source"))
            if entry.get("cell_type") not in ("markdown", "raw"):
                cells.append(Cell(f"cell {number}", source))
            elif "```" not in source and re.search(r"^def \w+\(", source, re.MULTILINE):
                # One stray key turns a code cell into text. It goes first, so real code wins.
                cells.insert(0, Cell(f"cell {number}", source))
    return cells


def _text(source: Any) -> str:
    pieces: Sequence[Any] = source if isinstance(source, list) else [source]
    return "".join(piece for piece in pieces if isinstance(piece, str))


def _used(code: str, offered: Mapping[str, Callable[[], bytes]]) -> dict[str, bytes]:
    """The files, and whole folders, that the code or one of its modules mentions by name."""
    used: dict[str, bytes] = {}
    unread, waiting, room = [code], dict(offered), MOST_BYTES_BESIDE
    while unread:
        text = unread.pop()
        words = set(re.findall(r"\w+", text))
        for name in sorted(waiting, key=lambda name: not kind_of(name)):  # modules first
            top = PurePosixPath(name).parts[0]
            if top.removesuffix(".py") in words or (not top.isidentifier() and top in text):
                try:
                    data = waiting.pop(name)()
                except (OSError, UnreadableFileError):
                    continue  # the code fails where it opens the file, and the feedback says so
                if len(data) <= room:
                    used[name], room = data, room - len(data)
                    unread += [data.decode(errors="replace")] * bool(kind_of(name))
    return used

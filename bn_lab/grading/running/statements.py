"""Cutting code into statements, so that one that fails costs only what depends on it."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

# A line at the left margin, unless it carries on what is above it.
_BLOCK_START = re.compile(r"(?!(?:else|elif|except|finally)\b)[\w@`]")
_MOST_JOINED = 30  # such lines inside one statement, as in a long string


class Damage(NamedTuple):
    """A piece of code that is not Python."""

    source: str
    error: SyntaxError


def is_python(source: str) -> bool:
    return not isinstance(_parsed(source, 0), SyntaxError)


def statements_of(source: str) -> Iterator[ast.stmt | Damage]:
    whole = _parsed(source, 0)
    return _salvaged(source) if isinstance(whole, SyntaxError) else iter(whole)


def names_defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _salvaged(source: str) -> Iterator[ast.stmt | Damage]:
    lines = source.split("\n")
    starts = [
        number
        for number, line in enumerate(lines)
        if number == 0 or (_BLOCK_START.match(line) and not lines[number - 1].startswith("@"))
    ]
    bounds, block = [*starts, len(lines)], 0
    while block < len(starts):
        pieces = [
            "\n".join(lines[starts[block] : end]) for end in bounds[block + 1 :][:_MOST_JOINED]
        ]
        for joined, piece in enumerate(pieces, 1):
            if not isinstance(found := _parsed(piece, starts[block]), SyntaxError):
                yield from found
                block += joined
                break
        else:
            error = _parsed(pieces[0], starts[block])
            assert isinstance(error, SyntaxError)
            yield Damage(pieces[0], error)
            block += 1


def _parsed(source: str, lines_above: int) -> list[ast.stmt] | SyntaxError:
    try:
        return ast.parse("\n" * lines_above + source).body
    except SyntaxError as error:
        return error.with_traceback(None)
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))

"""Answers from source, for the tests."""

import json
import linecache

from bn_lab.grading.page import check_source
from bn_lab.grading.sets import PRELUDE


def in_page(name, source):
    """The page's result for an editor's code: passed, score and text."""
    return json.loads(check_source(name, PRELUDE + source))


def function_of(name, source):
    source, filename, names = PRELUDE + source, f"<answer {hash(source)}>", {"__name__": "answer"}
    # Numba, Triton and tracebacks read the source from here.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), names)
    return names[name]

"""Standing in for a package that the student has, and this machine has not.

Then importing it, or using it for a plot or a type hint, costs nothing. Computing with it fails.
"""

import builtins
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from bn_lab.grading.running.frames import is_own
from bn_lab.grading.running.surroundings import replaced


class Absent:
    """The package, and whatever is taken from it or made by it."""

    __all__ = ()

    def __init__(self, package: str) -> None:
        self._package = package

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_arguments: Any, **_named: Any) -> "Absent":
        return self

    def _fail(self, *_arguments: Any, **_named: Any) -> NoReturn:
        raise ModuleNotFoundError(f"No module named {self._package!r}")

    __getitem__ = __or__ = __ror__ = __call__  # as in type hints
    __array__ = __float__ = __index__ = __iter__ = __len__ = __neg__ = __pow__ = _fail
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = _fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = _fail


@contextmanager
def standing_in(packages: Collection[str]) -> Iterator[None]:
    """Only for the student's own imports. A library must still find that they are absent."""

    def import_(*arguments: Any, **named: Any) -> Any:
        try:
            return really_import(*arguments, **named)
        except ModuleNotFoundError as error:
            if error.name not in packages or not is_own(sys._getframe(1).f_code.co_filename):
                raise
            return Absent(str(error.name))

    really_import = builtins.__import__
    with replaced(builtins, "__import__", import_ if packages else really_import):
        yield

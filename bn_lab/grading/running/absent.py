"""Standing in for a package that the student has, and this machine has not.

Then importing it, or using it to print, plot or annotate, costs nothing. Computing with it fails.
"""

import builtins
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from inspect import isfunction
from typing import Any, NoReturn

from bn_lab.grading.running.frames import is_own
from bn_lab.grading.running.surroundings import replaced

_OPERATORS = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"
_PASSED_OVER = (
    *_OPERATORS, *(f"r{name}" for name in _OPERATORS), "neg", "abs", "round", "lt", "le",
    "gt", "ge", "getitem", "setitem", "enter", "array_ufunc", "array_function",
)  # fmt: skip


class Absent:
    """The package, and whatever is made with it. Only asking it for numbers is an error."""

    __all__ = ()

    def __init__(self, package: str, used: set[str], wrapped: Any = None) -> None:
        """Each use adds the package to ``used``."""
        self._package, self._used, self._wrapped = package, used, wrapped

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self._pass_over()

    def __call__(self, *arguments: Any, **_named: Any) -> Any:
        """As a decorator it leaves its function alone, and as a progress bar its items."""
        self._used.add(self._package)
        first = arguments[0] if arguments else None
        return first if isfunction(first) else Absent(self._package, self._used, first)

    def __iter__(self) -> Iterator[Any]:
        is_bar = isinstance(self._wrapped, Iterable) and not isinstance(self._wrapped, str)
        return iter(self._wrapped) if is_bar else self._fail()

    def __bool__(self) -> bool:
        return True  # so that an assertion about it holds

    def __exit__(self, *_error: Any) -> None:
        pass

    def __format__(self, _form: str) -> str:
        return f"<{self._package} is not installed>"

    def _pass_over(self, *_arguments: Any, **_named: Any) -> "Absent":
        return self()

    def _fail(self, *_arguments: Any, **_named: Any) -> NoReturn:
        raise ModuleNotFoundError(f"No module named {self._package!r}")

    __array__ = __float__ = __index__ = __len__ = _fail


for _name in _PASSED_OVER:
    setattr(Absent, f"__{_name}__", Absent._pass_over)


@contextmanager
def standing_in(packages: Collection[str], used: set[str]) -> Iterator[None]:
    """Only for the student's own imports. A library must still find that they are absent."""

    def import_(*arguments: Any, **named: Any) -> Any:
        try:
            return really_import(*arguments, **named)
        except ModuleNotFoundError as error:
            if error.name not in packages or not is_own(sys._getframe(1).f_code.co_filename):
                raise
            return Absent(str(error.name), used)

    really_import = builtins.__import__
    with replaced(builtins, "__import__", import_ if packages else really_import):
        yield

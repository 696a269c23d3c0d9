"""Reading a pickle without running it.

A pickle can run code only through the classes and functions that it names. Here each of them is
replaced by a stand-in, which notes what it was given and does nothing.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

# A module keeps its members in these, which are no part of the members' names.
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


class StandIn:
    """The result of a call that was not made. Its class has the name of what was called."""

    arguments: tuple[Any, ...]
    entries: list[tuple[Any, Any]]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "StandIn":
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, list(keywords.items())
        return self

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, value: Any) -> None:
        self[len(self.entries)] = value


def stand_in_for(name: str) -> type[StandIn]:
    return type(name, (StandIn,), {})


def called(value: Any) -> str:
    """The name of the class or function that would have made ``value``."""
    return type(value).__name__


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[StandIn]:
        return stand_in_for(name)


def unpickle(file: IO[bytes], persistent_load: Callable[[Any], Any] = StandIn) -> Any:
    unpickler = _InertUnpickler(file, encoding="latin1")  # keeps the bytes of Python 2's strings
    unpickler.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    return unpickler.load()


def leaves(root: Any, is_leaf: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """The leaves in nested containers and objects, with dotted names as in a state dict."""
    pending, seen = [("", root)], set()
    while pending:
        name, value = pending.pop()
        if is_leaf(value):
            yield name.removeprefix("."), value
        elif isinstance(value, StandIn | dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))  # objects may refer to each other in a circle
            pending += reversed([(name + step, child) for step, child in _children(value)])


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    entries: Iterable[tuple[Any, Any]]
    if isinstance(value, StandIn):
        entries = value.entries
        if called(value) == "OrderedDict" and value.arguments:  # as Python 2 wrote it
            entries = value.arguments[0]
        else:
            yield from (("", part) for part in (value.state, *value.arguments))
    elif isinstance(value, dict):
        entries = value.items()
    else:
        entries = enumerate(value)
    for key, child in entries:
        yield "" if key in _MODULE_TABLES else f".{key}", child

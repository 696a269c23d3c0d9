"""How an exercise is specified."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, NamedTuple

from numpy.random import Generator

from bn_lab import bugs
from bn_lab.grading.running.attempts import Answer, Arguments, Attempt

Draw = Callable[[Generator, int], Arguments]  # the arguments of input number 0, 1, …


class Verdict(NamedTuple):
    score: float
    feedback: str
    mistakes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spec:
    answer: Answer  # the right one. It takes the exercise's arguments and a `Slip`.
    draw: Draw
    returns: tuple[str, ...]
    tolerance: float = 1e-7  # relative to an output's largest value
    count: int = 12  # inputs in a round
    # For an answer that no slip explains: a message, and the inputs that it alone gets wrong.
    only_when: Mapping[str, Callable[[Arguments], Any]] = field(default_factory=dict)
    # A pattern in an exception's text or line, and what that means in this exercise.
    on_error: Mapping[str, str] = field(default_factory=dict)
    # What to say if the answer gathers half of a large input's rows, where that is forbidden.
    on_gathering: str | None = None
    # In place of comparing values, for an exercise whose answer is a test.
    judge: Callable[[Sequence[Arguments], Sequence[Attempt]], Verdict] | None = None

    def inputs(self, rng: Generator) -> list[Arguments]:
        """The answer's parameters pick its arguments from what ``draw`` offers."""
        *names, _slip = signature(self.answer).parameters
        drawn = [self.draw(rng, number) for number in range(self.count)]
        return [{name: offered[name] for name in names} for offered in drawn]


SPECS: dict[str, Spec] = {}


def exercise(draw: Draw, returns: str, **options: Any) -> Callable[[Answer], Answer]:
    """Register a right answer under its name. ``options`` are the other fields of `Spec`."""

    def register(answer: Answer) -> Answer:
        SPECS[answer.__name__] = Spec(answer, draw, tuple(returns.split(", ")), **options)
        return answer

    return register


def cause(bug: str) -> str:
    """The words of the catalog of bugs, for a slip that it has too."""
    return bugs.CATALOG[bug].cause

"""Finding the known mistakes that give the same results as an answer.

A spec's right answer asks a `Slip`, at each place where a learner can go wrong, whether to go wrong
there too. Trying its slips alone, in pairs and in threes names several mistakes at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from bn_lab.grading.comparing import Difference, agree, numbers_in, split
from bn_lab.grading.running.attempts import Arguments

T = TypeVar("T")
Slips = tuple[str, ...]  # their messages
_MOST_AT_ONCE, _MOST_TRIED = 3, 2500


class Slip:
    """The mistakes to make in one call. Each is known by what the learner is told."""

    def __init__(self, made: Slips = ()) -> None:
        self._made = made
        self.offered: dict[str, None] = {}  # those that could be made besides, in order

    def __call__(self, message: str) -> bool:
        """Whether to make this mistake."""
        return self.pick(False, {message: True})

    def pick(self, right: T, wrong: Mapping[str, Any]) -> T:
        """The right value, or one of the wrong ones."""
        for message in self._made:
            if message in wrong:
                return wrong[message]
        self.offered.update(dict.fromkeys(wrong))
        return right


class SlipFinder:
    """For one exercise on one round of inputs. It remembers, since a class repeats its mistakes."""

    def __init__(
        self,
        answer: Callable[..., Any],
        inputs: Sequence[Arguments],
        names: tuple[str, ...],
        tolerance: float,
    ) -> None:
        self._answer, self._inputs, self._names, self._tolerance = answer, inputs, names, tolerance
        self._calls: dict[tuple[Slips, int], tuple[list[Any] | None, Slips]] = {}

    def find(self, returned: Mapping[int, list[Any]]) -> Slips:
        """The fewest slips that give these outputs: all of them, or else each wrong one alone.

        ``returned`` has the outputs for each input on which the answer returned some.
        """
        outputs = set(range(len(self._names)))
        wrong_at = {index: outputs - self._alike((), index, returned[index]) for index in returned}
        if not (wrong := set().union(*wrong_at.values())):
            return ()
        order = sorted(returned, key=lambda index: -len(wrong_at[index]))  # the most telling first
        for_one_output: dict[int, Slips] = {}
        # Far too many combinations end in NaN for that to say which was meant.
        only_nan = all(_is_nan(returned[i][output]) for i in order for output in wrong_at[i])
        most = len(self.single_slips()) if only_nan else _MOST_TRIED
        for slips in islice(self._combinations(order[0]), most):
            alike = outputs
            for index in order:
                alike = alike & self._alike(slips, index, returned[index])
                if not (alike & wrong and alike | wrong == outputs):
                    alike = set()  # they explain nothing, or would spoil an output that is right
                    break
            if alike == outputs:
                return slips
            for_one_output = dict.fromkeys(alike & wrong, slips) | for_one_output
        return tuple(dict.fromkeys(slip for slips in for_one_output.values() for slip in slips))

    def single_slips(self) -> Slips:
        offers = [self._call((), index)[1] for index in range(len(self._inputs))]
        return tuple(dict.fromkeys(message for offered in offers for message in offered))

    def _combinations(self, index: int) -> Iterator[Slips]:
        level: list[Slips] = [(message,) for message in self.single_slips()]
        yield from level
        seen: set[frozenset[str]] = set()
        for _ in range(_MOST_AT_ONCE - 1):
            shorter, level = level, []
            for slips in shorter:
                for message in self._call(slips, index)[1]:
                    if (key := frozenset(more := (*slips, message))) not in seen:
                        seen.add(key)
                        level.append(more)
                        yield more

    def _alike(self, slips: Slips, index: int, found: list[Any]) -> set[int]:
        theirs, _ = self._call(slips, index)
        pairs = enumerate(zip(found, theirs or (), strict=False))
        return {output for output, pair in pairs if agree(*pair, self._tolerance)}

    def _call(self, slips: Slips, index: int) -> tuple[list[Any] | None, Slips]:
        """The outputs, unless those slips make the call fail; and the slips that it offered."""
        if (slips, index) not in self._calls:
            slip = Slip(slips)
            try:
                with np.errstate(all="ignore"):
                    value = self._answer(**deepcopy(self._inputs[index]), slip=slip)
                outputs = split(value, self._names)
            except (ArithmeticError, LookupError, ValueError, TypeError):
                outputs = Difference("", "")
            found = None if isinstance(outputs, Difference) else outputs
            self._calls[slips, index] = found, tuple(slip.offered)
        return self._calls[slips, index]


def _is_nan(value: Any) -> bool:
    return (array := numbers_in(value)) is not None and bool(np.isnan(array).all())

"""Finding the known mistakes that give the same results as an answer.

A spec's right answer asks a `Slip`, at each place where a learner can go wrong, whether to go wrong
there too. Trying its slips alone, in pairs and in threes names several mistakes at once.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from bn_lab.grading.comparing import Difference, agree, is_nan, split
from bn_lab.grading.running.attempts import Arguments

T = TypeVar("T")
Slips = tuple[str, ...]  # their messages
_Call = tuple[list[Any] | None, dict[str, int]]
_MOST_AT_ONCE, _MOST_COMBINATIONS = 3, 1500
# A slip's rarity is this plus its place in its list. So a third mistake is less likely than any
# two near the tops of their lists.
_LEAST_RARITY = 10


class Slip:
    """The mistakes to make in one call. Each is known by what the learner is told."""

    def __init__(self, made: Slips = ()) -> None:
        self._made = made
        self.offered: dict[str, int] = {}  # those that could be made besides, and their rarities

    def __call__(self, message: str) -> bool:
        """Whether to make this mistake."""
        return self.pick(False, {message: True})

    def pick(self, right: T, wrong: Mapping[str, Any]) -> T:
        """The right value, or one of the wrong ones. List the commonest first."""
        for message in self._made:
            if message in wrong:
                return wrong[message]
        self.offered.update((message, n) for n, message in enumerate(wrong, _LEAST_RARITY))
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
        self._calls: dict[tuple[Slips, int], _Call] = {}

    def find(self, returned: Mapping[int, list[Any]], alone: bool = False) -> dict[int, Slips]:
        """For each wrong output that has them, the likeliest slips that give it.

        ``returned`` has the outputs for each input on which the answer returned some. With
        ``alone``, slips are not combined.
        """
        outputs = set(range(len(self._names)))
        wrong_at = {index: outputs - self._alike((), index, returned[index]) for index in returned}
        if not (wrong := set().union(*wrong_at.values())):
            return {}
        order = sorted(returned, key=lambda index: -len(wrong_at[index]))  # the most telling first
        # Far too many combinations end in NaN for that to say which was meant.
        alone |= all(is_nan(returned[i][output]) for i in order for output in wrong_at[i])
        singles = [(message,) for message in self.single_slips()]
        combined = islice(self._combinations(order[0]), 0 if alone else _MOST_COMBINATIONS)
        found: dict[int, Slips] = {}
        for slips in chain(singles, combined):
            if len(slips) > 1 and found.keys() == wrong:
                break
            alike = outputs
            for index in order:
                alike = alike & self._alike(slips, index, returned[index])
                # Several slips that would spoil a right output fit the wrong one only by chance.
                if not alike & wrong or (len(slips) > 1 and alike | wrong != outputs):
                    break
            else:
                if alike == outputs:
                    return dict.fromkeys(wrong, slips)
                found = dict.fromkeys(alike & wrong, slips) | found
        return found

    def single_slips(self) -> dict[str, int]:
        """Each with its rarity."""
        offers = [self._call((), index)[1] for index in range(len(self._inputs))]
        return {message: rarity for offered in offers for message, rarity in offered.items()}

    def _combinations(self, index: int) -> Iterator[Slips]:
        """Pairs and threes, by the product of their rarities."""
        waiting: list[tuple[int, Slips]]
        waiting = [(rarity, (message,)) for message, rarity in self.single_slips().items()]
        heapq.heapify(waiting)
        seen: set[frozenset[str]] = set()
        while waiting:
            rarity, slips = heapq.heappop(waiting)
            if len(slips) > 1:
                yield slips
            offered = self._call(slips, index)[1] if len(slips) < _MOST_AT_ONCE else {}
            for message, own_rarity in offered.items():
                if (key := frozenset(more := (*slips, message))) not in seen:
                    seen.add(key)
                    heapq.heappush(waiting, (rarity * own_rarity, more))

    def _alike(self, slips: Slips, index: int, found: list[Any]) -> set[int]:
        theirs, _ = self._call(slips, index)
        pairs = enumerate(zip(found, theirs or (), strict=False))
        return {output for output, pair in pairs if agree(*pair, self._tolerance)}

    def _call(self, slips: Slips, index: int) -> _Call:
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
            self._calls[slips, index] = found, slip.offered
        return self._calls[slips, index]

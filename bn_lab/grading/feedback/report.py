"""The feedback on one round: the mistakes by name, and then the smallest input that shows one."""

from collections.abc import Iterator, Sequence
from typing import Any

from bn_lab.grading.comparing import Difference, compare, is_nan, split
from bn_lab.grading.feedback.errors import advice_on
from bn_lab.grading.feedback.patterns import Miss, pattern_in, swap_in
from bn_lab.grading.feedback.showing import show
from bn_lab.grading.feedback.slips import SlipFinder
from bn_lab.grading.running.attempts import Arguments, Attempt
from bn_lab.grading.specs.spec import Spec

CHANGES_INPUT = "changes its input"


class Reporter:
    def __init__(self, spec: Spec, inputs: Sequence[Arguments], right: Sequence[list[Any]]) -> None:
        self._spec, self._inputs, self._right = spec, inputs, right
        self.finder = SlipFinder(spec.answer, inputs, spec.returns, spec.tolerance)

    def report(
        self, attempts: Sequence[Attempt], faults: Sequence[Difference | None]
    ) -> tuple[str, tuple[str, ...]]:
        """The text, and the labels by which a class's mistakes are counted."""
        failed = {index: fault for index, fault in enumerate(faults) if fault}
        if not failed:
            lines = [f"Right on all {len(faults)} inputs."]
            printed = next((each.printed for each in attempts if each.printed), "")
            return "\n".join(lines + [f"On one of them it printed:\n{printed}"] * bool(printed)), ()
        first, fault = next(iter(failed.items()))
        named = self._wrong_values(attempts, failed)
        labels = [fault.kind] if attempts[first].error else named or [fault.kind]
        if changer := next((each for each in attempts if each.changed), None):
            named, labels = [*named, _on_changing(changer)], [*labels, CHANGES_INPUT]
        on_errors = list(self._on_errors(attempts, first))
        lines = (
            [*on_errors, fault.text, *named]
            if attempts[first].error
            else [*named, fault.text, *on_errors]
        )
        lines += [f"\nWrong on {len(failed)} of {len(faults)} inputs. The smallest:"]
        lines += self.example(first, attempts[first])
        return "\n".join(filter(None, lines)), tuple(dict.fromkeys(labels))

    def example(self, index: int, attempt: Attempt) -> Iterator[str]:
        for name, value in self._inputs[index].items():
            yield _assignment(f"  {name}", value)
        found = split(attempt.value, self._spec.returns, self._right[index])
        for output, name in enumerate(self._spec.returns):
            yield _assignment(f"expected {name}", self._right[index][output])
            if not isinstance(found, Difference):
                yield _assignment(f"    your {name}", found[output])
        if attempt.printed:
            yield f"On this input it printed:\n{attempt.printed}"

    def _wrong_values(
        self, attempts: Sequence[Attempt], failed: dict[int, Difference]
    ) -> list[str]:
        names, tolerance = self._spec.returns, self._spec.tolerance
        outputs = {i: split(each.value, names, self._right[i]) for i, each in enumerate(attempts)}
        returned = {i: found for i, found in outputs.items() if not isinstance(found, Difference)}
        misses = {
            output: [
                Miss(self._inputs[i], found[output], dict(zip(names, self._right[i], strict=True)))
                for i, found in returned.items()
                if compare(name, found[output], self._right[i][output], tolerance)
            ]
            for output, name in enumerate(names)
        }
        misses = {output: each for output, each in misses.items() if each}
        swaps = [swap_in(names[output], each, tolerance) for output, each in misses.items()]
        slips = self.finder.find(returned, alone=all(swaps))
        is_one_slip = slips.keys() == misses.keys() and len(set(slips.values())) == 1
        if swaps and all(swaps) and not is_one_slip:
            return list(filter(None, swaps[:1]))
        # A mistake whose numbers cannot be reproduced may hide another on some of the inputs.
        for holds in self._spec.only_when.values():
            others = {i: found for i, found in returned.items() if not holds(self._inputs[i])}
            slips = slips or self.finder.find(others, alone=True)
        named = [message for output in sorted(slips) for message in slips[output]]
        values = [miss.found for each in misses.values() for miss in each]
        if len(failed) == len(attempts) and all(map(is_nan, values)):  # which says little
            named, slips = [f"One possible cause: {message}" for message in named], {}
        if not named:
            wrong = [self._inputs[i] for i, fault in failed.items() if fault.kind != CHANGES_INPUT]
            fitting = self._spec.only_when.items() if wrong else ()
            named += [message for message, holds in fitting if all(map(holds, wrong))][:1]
        for output in misses.keys() - slips.keys():
            named += filter(None, [pattern_in(names[output], misses[output], tolerance)])
        return list(dict.fromkeys(named))

    def _on_errors(self, attempts: Sequence[Attempt], shown: int) -> Iterator[str]:
        """Advice on the first exception, which is quoted too unless its input is the one shown."""
        for index, attempt in enumerate(attempts):
            if attempt.error is not None:
                yield advice_on(attempt.error, self._spec.on_error) or ""
                if index != shown:
                    yield f"On a larger input it raised {attempt.error}"
                return


def _on_changing(attempt: Attempt) -> str:
    name, line = attempt.changed, attempt.changed_at
    text = f"It changes its input {name}, which belongs to the caller"
    text += f", at {line}\n" if line else ". "
    if any(operator in line for operator in ("+=", "-=", "*=", "/=")):
        return text + "Operators like -= write into the array itself. a = a - b makes a new one."
    return text + f"Another name for {name}, a slice or a reshape is no copy. Use {name}.copy()."


def _assignment(left: str, value: Any) -> str:
    return f"{left} = {show(value, len(left) + 3)}"

"""Scoring an answer's attempts."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np

from bn_lab.grading.comparing import Difference, agree, compare, split
from bn_lab.grading.feedback.report import CHANGES_INPUT, Reporter
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.results import Result
from bn_lab.grading.running.attempts import Answer, Attempt, attempt_rounds, rows_in
from bn_lab.grading.running.clock import Clock
from bn_lab.grading.running.notebook import NOT_ATTEMPTED, OUT_OF_TIME
from bn_lab.grading.running.watching import KERNEL_LIBRARIES
from bn_lab.grading.sets import find_exercise
from bn_lab.grading.specs import spec_of
from bn_lab.grading.specs.spec import Verdict

SECONDS = 5.0  # of processor time for one round; the solutions need a hundredth of this
COMMON_SEED = 0
ONLY_KNOWN_INPUTS = "right only on the self-check's inputs"
_KERNEL_FACTOR = 12  # an interpreted kernel is slow
_LUCK = 0.5  # the most by which one answer's scores on two rounds differ by chance


class Exam:
    """One exercise. Its score comes from the common inputs, so every route gives the same.

    A ``seed`` adds a second round, which counts only where it shows that the first misled.
    """

    def __init__(self, name: str, seed: int | None = None, seconds: float = SECONDS) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise ValueError(f"a seed is a whole number, 0 or more; got {seed!r}")
        self.exercise, self.seed = find_exercise(name), int(seed or COMMON_SEED)
        self.seconds = seconds * (_KERNEL_FACTOR if self.exercise.needs else 1)
        self._rounds = [_common_round(name), *([Round(name, self.seed)] if self.seed else [])]
        self.inputs = [each.inputs for each in self._rounds]

    def try_here(self, answer: Answer) -> Result:
        return self.judge(attempt_rounds(answer, self.inputs, self.seconds, Clock()))

    def judge(self, attempts: Sequence[Sequence[Attempt]]) -> Result:
        """``attempts`` has a list for each round, up to one that ran out of time."""
        common, *others = pairs = list(zip(self._rounds, attempts, strict=False))
        for each, tried in pairs:
            if tried[-1].out_of_time:
                return self._result(each.out_of_time(tried, self.seconds))
        verdict = common[0].judge(common[1])
        for each, tried in others:
            score = each.score(tried)
            if score < verdict.score and (verdict.score == 1 or score < verdict.score - _LUCK):
                _, feedback, mistakes = each.judge(tried)
                lead = "It does worse on new inputs than on those of the self-check."
                verdict = Verdict(score, f"{lead}\n{feedback}", (ONLY_KNOWN_INPUTS, *mistakes))
        return self._result(verdict)

    def require_complete(self, attempts: Sequence[Sequence[Attempt]]) -> None:
        found, wanted = list(map(len, attempts)), list(map(len, self.inputs))
        if attempts[-1][-1].out_of_time:
            wanted = [*wanted[: len(found) - 1], min(found[-1], wanted[len(found) - 1])]
        if found != wanted:
            raise ValueError("there must be one attempt for each input")

    def failure(self, label: str, text: str) -> Result:
        return self._result(Verdict(0.0, text, (label,)))

    def _result(self, verdict: Verdict) -> Result:
        score, feedback, mistakes = verdict
        # Rounded here, it is the same in a sheet, in a total and in another grader.
        return Result(self.exercise.name, round(score, 2), feedback, mistakes, self.seed)


class Round:
    """One exercise on one seed's inputs, smallest first."""

    def __init__(self, name: str, seed: int) -> None:
        self.needs, self.spec = find_exercise(name).needs, spec_of(name)
        self.inputs = sorted(self.spec.inputs(np.random.default_rng(seed)), key=_size)
        with np.errstate(all="ignore"):
            values = [self.spec.answer(**deepcopy(each), slip=Slip()) for each in self.inputs]
        self.right: list[Any] = [split(value, self.spec.returns) for value in values]
        self.reporter = Reporter(self.spec, self.inputs, self.right)

    def score(self, attempts: Sequence[Attempt]) -> float:
        return self.judge(attempts, explain=False).score

    def judge(self, attempts: Sequence[Attempt], explain: bool = True) -> Verdict:
        if all("NotImplementedError" in (each.error or "") for each in attempts):
            text = (
                "Not written yet: it still reaches raise NotImplementedError(). Replace that line."
            )
            return Verdict(0.0, text, (NOT_ATTEMPTED,))
        if self.spec.judge is not None:
            return self.spec.judge(self.inputs, attempts)
        faults = list(map(self._fault, attempts, self.right))
        if broken_rule := self._broken_rule(attempts, all_right=not any(faults)):
            return Verdict(0.0, broken_rule.text, (broken_rule.kind,))
        score = faults.count(None) / len(faults)
        feedback, mistakes = self.reporter.report(attempts, faults) if explain else ("", ())
        if score and all(agree(each.value, attempts[0].value, 0) for each in attempts):
            lead = (
                "It returns the same for every input. That earns nothing, even where it is right."
            )
            return Verdict(0.0, f"{lead}\n{feedback}", ("constant answer",))
        return Verdict(score, feedback, mistakes)

    def out_of_time(self, attempts: Sequence[Attempt], seconds: float) -> Verdict:
        last = attempts[-1]
        lines = [f"It did not finish in {seconds:g} seconds. Is a loop endless?"]
        lines += [f"It was stopped at {last.error}"] * bool(last.error)
        if self.spec.judge is None:
            lines += ["\nThe input:", *self.reporter.example(len(attempts) - 1, last)]
        return Verdict(0.0, "\n".join(lines), (OUT_OF_TIME,))

    def _fault(self, attempt: Attempt, right: list[Any]) -> Difference | None:
        if attempt.error is not None:
            kind = attempt.error.split()[0].rstrip(":")
            return Difference(f"raises {kind}", f"It raised {attempt.error}")
        if isinstance(found := split(attempt.value, self.spec.returns, right), Difference):
            return found
        for output in zip(self.spec.returns, found, right, strict=True):
            if difference := compare(*output, self.spec.tolerance):
                return difference
        return Difference(CHANGES_INPUT, "") if attempt.changed else None

    def _broken_rule(self, attempts: Sequence[Attempt], all_right: bool) -> Difference | None:
        """What makes an answer worth nothing, however many of its results are right."""
        called = [name for each in attempts for name in each.called]
        if layers := [name for name in called if name not in KERNEL_LIBRARIES]:
            return Difference(
                "hands the work to a library",
                f"Your answer hands the work to {layers[0]}. Write it from the formula yourself. "
                "To compare the two, call that outside your function.",
            )
        if all_right and self.needs and self.needs not in called:
            return Difference(
                "not a kernel", f"The values are right, but no {self.needs} kernel made them."
            )
        if self.spec.on_gathering and any(
            each.longest > rows_in(arguments) / 2
            for each, arguments in zip(attempts, self.inputs, strict=True)
        ):
            return Difference("holds all the data at once", self.spec.on_gathering)
        return None


@cache
def _common_round(name: str) -> Round:
    return Round(name, COMMON_SEED)


def _size(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return getattr(value, "size", 1)

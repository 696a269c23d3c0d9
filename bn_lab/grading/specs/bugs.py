"""Set 7: bugs from the field."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.bugs.memory import UNKNOWN
from bn_lab.grading.feedback.errors import BROADCASTING, advice_on
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments, Attempt, Subject
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch
from bn_lab.grading.specs.spec import Verdict, cause, exercise

Shape = tuple[int, ...]
_CONFLICT = "conflict"
# given, then inferred. ? is unknown, 1 is 1, and a letter is a size: a < b < c < d < e.
_SHAPE_PAIRS = [
    # They fit,
    "?b a?", "c? ?a", "?bc a?c", "??c a??", "a?? ?d?", "1?c ?b?", "?b?d ab1?", "a?a? ?bab",
    "?ec?a b?cd?", "?bc abc", "dbc d?c", "cab cab",
    "?e d?", "b?1 ?a1", "?c? e??", "e?c? ?d?a",
    # they differ in a size,
    "ba ca", "ac ab", "?cd ab?", "a1c abc", "?db? c1ba", "cab abc",
    # or they differ in rank.
    "ab abc", "abc ab", "ab? ab", "a? ab?", "bc abc",
]  # fmt: skip


def _shapes(rng: Generator, number: int) -> Arguments:
    drawn = np.sort(rng.choice(np.arange(2, 10), 5, replace=False)).tolist()
    sizes = {"?": UNKNOWN, "1": 1, **dict(zip("abcde", drawn, strict=True))}
    given, inferred = (tuple(sizes[each] for each in word) for word in _SHAPE_PAIRS[number].split())
    return {"given": given, "inferred": inferred}


def _pairs(shapes: Arguments) -> list[tuple[int, int]]:
    return list(zip(shapes["given"], shapes["inferred"], strict=False))


def _ranks_differ(shapes: Arguments) -> bool:
    return len(shapes["given"]) != len(shapes["inferred"])


def _sizes_differ(shapes: Arguments) -> bool:
    return any(len({*pair} - {UNKNOWN}) > 1 for pair in _pairs(shapes))


def _fit(shapes: Arguments) -> bool:
    return not (_ranks_differ(shapes) or _sizes_differ(shapes))


@exercise(
    _shapes,
    "shape",
    count=len(_SHAPE_PAIRS),
    only_when={
        "It is wrong only where the ranks differ. That is a conflict, whichever shape is the "
        "longer, so check it first.": _ranks_differ,
        "It is wrong only where two known sizes differ. The whole result is then the string "
        '"conflict".': _sizes_differ,
        'It is wrong only where the shapes conflict. Return the string "conflict" there, and '
        "nothing else.": lambda shapes: not _fit(shapes),
        "It is wrong only where neither side knows a size. That size stays −1.": lambda shapes: (
            (UNKNOWN, UNKNOWN) in _pairs(shapes)
        ),
        "It is wrong only where the shapes fit. Return a tuple there, which has for each axis the "
        "size that either side knows.": _fit,
    },
    on_error={
        r"index out of range|zip\(\) argument|" + BROADCASTING: "The two shapes can differ in "
        "length, and that is a conflict. Check it before you pair their sizes, and keep each "
        "index below the length.",
        r"'tuple' object (?:does not support item|has no attribute '(?:copy|append)')": (
            "The shapes are tuples, which cannot be changed. Build the result in a list."
        ),
        r"'tuple' object has no attribute '(?:shape|ndim|size)'": "given and inferred are shapes "
        "already, not arrays. A shape's rank is its len.",
        "name 'conflict' is not defined": 'The word is a string, so it needs quotes: "conflict".',
        r"\nat line \d+:  .*\b(?:raise|assert) (?!NotImplementedError)": "A conflict is no "
        'exception here. Return the string "conflict".',
    },
)
def infer_shape(given: Shape, inferred: Shape, slip: Slip) -> Any:
    if UNKNOWN in given and slip(
        "One unknown in given makes you return all of inferred. Compare and fill axis by axis."
    ):
        return inferred
    pairs = list(zip(given, inferred, strict=False))
    ranks_clash = slip.pick(len(given) != len(inferred), {
        "The ranks are not compared. Shapes of different lengths conflict.": False,
        "Only a given shape that is too short counts as a conflict. One that is too long is one "
        "too.": len(given) < len(inferred),
        "Only a given shape that is too long counts as a conflict. One that is too short is one "
        "too.": len(given) > len(inferred),
        "The rank test is the wrong way round. It is different lengths that "
        "conflict.": len(given) == len(inferred),
    })  # fmt: skip
    clashes = [_clash(ours, theirs, slip) for ours, theirs in pairs]
    sizes_clash = slip.pick(any(clashes), {
        "Known sizes that differ are not reported. That is a conflict, and neither may "
        "win.": False,
        "A conflict is reported only if all the sizes clash. One is enough.": all(clashes),
        "Only the first axis is checked for a conflict. Is a return inside the loop?": clashes[0],
        "Only the last axis decides on a conflict. A clash on any axis is one.": clashes[-1],
        "The last axis is not checked for a conflict.": any(clashes[:-1]),
        "The first axis is not checked for a conflict. Indices begin at 0.": any(clashes[1:]),
    })  # fmt: skip
    if slip.pick(ranks_clash or sizes_clash, {
        "A conflict is reported only if both the ranks and a size differ. Either is "
        "enough.": ranks_clash and sizes_clash,
        "Shapes that fit are reported as a conflict too, even equal ones.": True,
    }):  # fmt: skip
        return slip.pick(_CONFLICT, {
            'The word must be exactly "conflict", all in small letters.': "Conflict",
            'A conflict is told by the string "conflict", not by False.': False,
        })  # fmt: skip
    shape = [size for ours, theirs in pairs for size in _filled(ours, theirs, slip)]
    return slip.pick(tuple(shape), {
        "Only the first size is returned. Is the return inside the loop?": shape[:1],
        "Only the last size is returned. Each turn of the loop must keep its result.": shape[-1:],
        "The last axis is missing from the result. The loop stops one short.": shape[:-1],
        "The first axis is missing from the result. Indices begin at 0.": shape[1:],
        "You return True where the shapes fit. Return the filled shape.": True,
    })  # fmt: skip


def _clash(given: int, inferred: int, slip: Slip) -> bool:
    differ, known = given != inferred, UNKNOWN not in (given, inferred)
    return slip.pick(differ and known, {
        "An unknown size counts as a conflict. Sizes clash only if both are known.": differ,
        "An unknown in inferred counts as a conflict. Either side may be the one that does not "
        "know.": differ and given != UNKNOWN,
        "An unknown in given counts as a conflict. Either side may be the one that does not "
        "know.": differ and inferred != UNKNOWN,
        "A size that neither side knows counts as a conflict. It just stays "
        "−1.": (differ and known) or given == inferred == UNKNOWN,
        "Two known sizes count as a conflict even where they are equal.": known,
        "Equal sizes count as a conflict. It is different ones that clash.": known and not differ,
        "Only a given size that is too large counts as a conflict. Any difference "
        "is one.": known and given > inferred,
        "Only a given size that is too small counts as a conflict. Any difference "
        "is one.": known and given < inferred,
        "A size of 1 is let through, as in broadcasting. Here it must match like any "
        "other.": differ and known and 1 not in (given, inferred),
    })  # fmt: skip


def _filled(given: int, inferred: int, slip: Slip) -> list[int]:
    """What one axis adds to the result."""
    size = inferred if given == UNKNOWN else given
    if inferred not in (size, UNKNOWN):  # a conflict that an earlier slip let through
        size = slip.pick(given, {
            "Of two sizes that differ, you take the larger.": max(given, inferred),
            "Of two sizes that differ, you take the inferred one.": inferred,
        })  # fmt: skip
    neither_knows = size == UNKNOWN
    return slip.pick([size], {
        "The result takes given's sizes, so its unknowns stay. Fill them in from inferred.":
            [given],
        "The result takes inferred's sizes, even where only given knows one. Keep what is "
        "known.": [inferred],
        "Where one side knows a size, you take the −1. Take the known one.": [min(given, inferred)],
        "A size that neither side knows is dropped. It stays in the shape, as "
        "−1.": [] if neither_knows else [size],
        "A size that neither side knows is added twice. Use elif, so that only one branch "
        "runs.": [size] * (1 + neither_knows),
        "A size that neither side knows becomes 0. It stays −1.": [max(size, 0)],
        "A size that neither side knows becomes 1. It stays −1.": [abs(size)],
        "Sizes that both sides know are dropped. They belong to the shape "
        "too.": [size] * (UNKNOWN in (given, inferred)),
    })  # fmt: skip


@exercise(batch, "y, new_mean, new_var", **steps.ANY_RANK)
def repaired(
    x: NDArray,
    running_mean: NDArray,
    running_var: NDArray,
    momentum: float,
    eps: float,
    slip: Slip,
) -> tuple[NDArray, NDArray, NDArray]:
    # This comes first, so that it is tried with every other slip, the planted count among them.
    shares_one_variance = slip(cause("misplaced_bessel"))
    reduce = steps.reducer(x, slip)
    mean, unbiased = reduce(np.mean, x), steps.running_variance(x, reduce, slip)
    var = unbiased if shares_one_variance else reduce(np.var, x)
    if slip("The batch is normalized with the mean of x². The variance needs x − mean, squared."):
        var = reduce(np.mean, x**2)
    old_mean, old_var = steps.per_channel(running_mean, x), steps.per_channel(running_var, x)
    rate = steps.momentum_of(momentum, slip)
    new_mean = steps.blended(old_mean, mean, rate, slip)
    new_var = steps.blended(old_var, unbiased, rate, slip)
    n = x.size / x.shape[1]
    uncorrected = (1 - rate) * old_var + rate * reduce(np.var, x)
    new_var = slip.pick(new_var, {
        "Bessel's correction multiplies the old running variance too. It belongs only to the "
        "batch's.": uncorrected * n / (n - 1),
        "Bessel's correction lacks its brackets, so 1 is subtracted from the result. It is "
        "n / (n − 1).": uncorrected - 1,
    })  # fmt: skip
    in_training = "A training step normalizes with the batch's own statistics."
    mean, var = slip.pick((mean, var), {
        f"y uses the old running statistics. {in_training}": (old_mean, old_var),
        f"y uses the new running statistics. {in_training}": (new_mean, new_var),
        f"y uses the new running variance. {in_training}": (mean, new_var),
        "The mean is subtracted from x twice.": (2 * mean, var),
    })  # fmt: skip
    return steps.standardized(x, mean, var, eps, slip), new_mean.ravel(), new_var.ravel()


# The bugs to catch, and what catches each.
_CATCHES = {
    "batch_axis_only": "Compare y on an input with positions, such as one of shape (3, 2, 4).",
    "misplaced_bessel": "Compare y closely on a small batch, where n and n − 1 are far apart.",
    "eps_outside_root": "Compare y with a large eps, such as 0.5. At 1e-5 it hardly shows.",
    "ignored_weight": "Compare y with a weight other than 1.",
    "ignored_bias": "Compare y with a bias other than 0.",
    "missing_bessel": "Compare running_var after a training call on a small batch.",
    "bessel_on_batch_size": (
        "Compare running_var after a training call on a few samples with positions."
    ),
    "reversed_momentum": (
        "Compare the running statistics' values after a training call, with a momentum other "
        "than 0.5."
    ),
    "inv_std_as_variance": "Compare y in eval mode, with a running variance other than 1.",
    "updates_in_eval": (
        "Copy the running statistics before a call in eval mode, and compare them afterwards."
    ),
    "overwritten_input": "Copy x before the call, and compare the x that you passed afterwards.",
    "negative_variance": (
        "Compare y in training mode on data far from zero, such as 10000 with a spread of 1."
    ),
}
_LAYERS = (None, *_CATCHES)  # the healthy one first
# Bugs that get through together, and the usual reason. Each comes before those that it implies.
_BLIND_SPOTS = {
    tuple(_CATCHES): (
        "Your test rejects no layer at all. If it compares values, can it fail? np.allclose needs "
        "an assert before it, a try must not swallow the error, and a function inside yours must "
        "be called. If it can, its inputs are too gentle: defaults hide every one of these bugs."
    ),
    ("misplaced_bessel", "eps_outside_root", "ignored_weight", "ignored_bias"): (
        "Either y is never compared with values from the formula, or only on gentle input: a "
        "large batch, a tiny eps, weight 1 and bias 0."
    ),
    ("batch_axis_only", "misplaced_bessel", "reversed_momentum", "negative_variance"): (
        "Either training mode is never tested, or only on a large batch of rank 2 near zero."
    ),
    ("missing_bessel", "bessel_on_batch_size", "reversed_momentum"): (
        "It seems that the running statistics are never compared with their right values after a "
        "training call."
    ),
    ("inv_std_as_variance", "updates_in_eval"): (
        "It seems that eval mode is never tested, or only with running statistics of 0 and 1. "
        "Call the layer with training=False too."
    ),
    ("batch_axis_only",): (
        "It seems that training mode is tested only on rank 2. Some bugs need positions to show."
    ),
    ("misplaced_bessel", "missing_bessel"): (
        "Your test does not tell n from n − 1. A large batch or a loose tolerance hides that."
    ),
    ("missing_bessel", "bessel_on_batch_size"): (
        "It seems that running_var is not compared closely after a training call."
    ),
    ("ignored_weight", "ignored_bias"): (
        "It seems that the weight is always 1 and the bias 0, and then it does not matter whether "
        "a layer applies them."
    ),
    ("eps_outside_root",): "It seems that eps is always tiny, as the default of 1e-5 is.",
}
_MISUSE = {
    r"(?:forward|<lambda>)\(\) (?:missing|takes|got)": (
        "batch_norm's arguments are x, running_mean, running_var, weight, bias, training, momentum "
        "and eps, in that order."
    ),
    r"catch_bugs\(\) (?:missing|takes)": "catch_bugs takes one argument: the function to test.",
    r"'(?:list|tuple|int|float|NoneType|Tensor)' object has no attribute '(?:astype|shape)'": (
        "x, the running statistics, the weight and the bias must all be NumPy arrays, passed in "
        "the order of the statement."
    ),
    r"one per channel": "The channels are on axis 1, so each vector's length must be x.shape[1].",
    "^DTypeError": (
        "batch_norm needs arrays of floats. np.array([0, 1]) holds integers, and "
        "np.array([0.0, 1.0]) floats."
    ),
    r"(?s)local variable '(?:var|mean)'.*batch_norm\(": (
        "Eval mode needs running statistics, so they cannot be None there."
    ),
    r"(?s)index out of range.*batch_norm\(": "x needs at least two axes: samples and channels.",
    r"(?s)values to unpack.*batch_norm\(": (
        "batch_norm returns y alone. The new running statistics are in the arrays that you passed."
    ),
    "'function' object has no attribute": "batch_norm is a plain function. Call it.",
    "truth value of an array": (
        "assert and if need one verdict, and a comparison of arrays gives many. Use np.allclose."
    ),
    BROADCASTING: steps.ANY_RANK["on_error"][BROADCASTING],
}
# By a pattern in the assertion that failed on the healthy layer.
_WRONG_EXPECTATIONS = {
    r"shapes .* mismatch": "The two arrays that you compare have different shapes.",
    r"\nat .*(?:==|array_equal)": (
        "An exact comparison suits only what must stay untouched. Computed values differ in their "
        "last digits, so compare those with np.allclose."
    ),
}
_WHAT_IS_RIGHT = (
    "Check what you expect. y uses the biased variance, with eps under the root, and then the "
    "weight and the bias. running_var takes the unbiased one, and momentum weighs the batch. The "
    "call changes the running statistics in place, so compute from copies made before it, and "
    "pass arrays of float64."
)
_MOST_SHARED_BUGS = 2  # a test that prefers more faulty layers than this is the wrong way round


def _judge_test(inputs: Sequence[Arguments], attempts: Sequence[Attempt]) -> Verdict:
    by_bug = {given["batch_norm"].bug: each for given, each in zip(inputs, attempts, strict=True)}
    healthy = by_bug.pop(None)
    missed = [bug for bug, attempt in by_bug.items() if not attempt.value]
    printed = [f"On the correct layer it printed:\n{healthy.printed}"] * bool(healthy.printed)
    if healthy.error or healthy.value:
        label, lines = _on_rejecting(healthy, [bug for bug in missed if not by_bug[bug].error])
        return Verdict(0.0, "\n".join(lines + printed), (label,))
    if not missed:
        lines = [f"It accepts the correct layer, and rejects all {len(by_bug)} faulty ones."]
        return Verdict(1.0, "\n".join(lines + printed))
    lines = [*_blind_spots(missed), f"It lets {len(missed)} of {len(by_bug)} bugs through:"]
    lines += [f"- {cause(bug)}\n  {_CATCHES[bug]}" for bug in missed]
    labels = tuple(f"misses {bug.replace('_', ' ')}" for bug in missed)
    return Verdict(1 - len(missed) / len(by_bug), "\n".join(lines + printed), labels)


def _blind_spots(missed: Sequence[str]) -> Iterator[str]:
    explained: set[str] = set()
    for group, reason in _BLIND_SPOTS.items():
        is_mostly_new = len(set(group) - explained) > len(group) / 2
        if is_mostly_new and set(group) <= set(missed):
            explained.update(group)
            yield reason


def _on_rejecting(healthy: Attempt, accepted: Sequence[str]) -> tuple[str, list[str]]:
    """A label, and why the healthy layer failed. A bug that passed instead gives that away."""
    error = healthy.error or ""
    happened = f"It raised {error}" if error else "It returned False."
    if error and not re.match(r"AssertionError|.*\nat line \d+:  .*\braise ", error):
        lead = "Your test crashes on a correct layer, through a slip in its own code."
        lines = [f"{lead} So it earns nothing yet.", advice_on(error, _MISUSE), happened]
        return "crashes on a correct layer", list(filter(None, lines))
    if len(accepted) > _MOST_SHARED_BUGS:
        reasons = ["Yet it accepts several faulty ones. Is a condition the wrong way round?"]
    elif accepted:
        lead = "It accepts a layer with this bug instead, so your expected values have it too:"
        reasons = [f"{lead} {cause(bug)}" for bug in accepted]
    else:
        hints = [hint for sign, hint in _WRONG_EXPECTATIONS.items() if re.search(sign, error)]
        reasons = [*hints, _WHAT_IS_RIGHT]
    lead = "Your test rejects a correct layer, so it earns nothing yet."
    return "rejects a correct layer", [lead, *reasons, happened]


def _layer(rng: Generator, number: int) -> Arguments:
    return {"batch_norm": Subject(_LAYERS[number])}


@exercise(_layer, "rejected", count=len(_LAYERS), judge=_judge_test)
def catch_bugs(batch_norm: Subject, slip: Slip) -> bool:
    """The verdict that a perfect test comes to."""
    return batch_norm.bug is not None

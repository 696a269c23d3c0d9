"""Mistakes that any exercise can have, told by how the results differ from the right ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bn_lab.grading.comparing import agree, numbers_in
from bn_lab.grading.running.attempts import Arguments

_SEVERAL = "Return {} alone, as one array or number. You return several things together."
_ROUNDED_DIGITS = range(1, 7)
_NEARLY = 1e-4  # what float32 loses, with room to spare


class Miss(NamedTuple):
    """One output on one input that it got wrong."""

    arguments: Arguments
    found: Any
    right: dict[str, Any]  # every output, by name


def swap_in(name: str, misses: Sequence[Miss], tolerance: float) -> str | None:
    for other in (names := list(misses[0].right)):
        if other != name and all(agree(m.found, m.right[other], tolerance) for m in misses):
            return f"You return {other} in the place of {name}. The order is {', '.join(names)}."
    return None


def pattern_in(name: str, misses: Sequence[Miss], tolerance: float) -> str | None:
    """What all the misses of one output have in common."""

    def always(candidate: Callable[[Miss], Any]) -> bool:
        return all(agree(miss.found, candidate(miss), tolerance) for miss in misses)

    if always(lambda miss: miss.right[name]):
        return _wrong_form(name, misses[0])
    if swap := swap_in(name, misses, tolerance):
        return swap
    for argument in misses[0].arguments:
        if always(lambda miss, argument=argument: miss.arguments[argument]):  # type: ignore[misc]
            return f"What you return as {name} is the argument {argument}, unchanged."
    found = [numbers_in(miss.found) for miss in misses]
    right = [numbers_in(miss.right[name]) for miss in misses]
    pairs = [
        (ours.astype(np.float64), theirs.astype(np.float64))
        for ours, theirs in zip(found, right, strict=True)
        if ours is not None and theirs is not None and ours.size
    ]
    if len(pairs) < len(misses):
        return _not_numbers(name, misses[0])
    if isinstance(misses[0].found, tuple) and pairs[0][0].shape[1:] == pairs[0][1].shape:
        return _SEVERAL.format(name)
    if np.asarray(misses[0].right[name]).dtype == bool:
        return None  # a wrong truth value is always the opposite of the right one
    with np.errstate(all="ignore"):
        for message, holds in _relations(name, *pairs[0], len(pairs), tolerance):
            if all(holds(*pair) for pair in pairs):
                return message
    return None


def _wrong_form(name: str, miss: Miss) -> str:
    found, right = np.asarray(miss.found), np.asarray(miss.right[name])
    if found.shape == right.shape:
        return f"The values of {name} are right, but they must be returned as {right.dtype}."
    if found.ndim < right.ndim:
        return f"The values of {name} are right, but it has lost an axis of length 1."
    return (
        f"The values of {name} are right, but it still has axes of length 1, as keepdims=True or a "
        f"reshape leaves them. Remove them before you return it."
    )


def _not_numbers(name: str, miss: Miss) -> str | None:
    if numbers_in(miss.right[name]) is None or numbers_in(miss.found) is not None:
        return None
    if isinstance(miss.found, tuple | list):
        return _SEVERAL.format(name)
    if "function" in str(miss.found) or "method" in str(miss.found):
        return "You return a function without calling it. Are its brackets missing?"
    return None


def _relations(
    name: str, first: NDArray, first_right: NDArray, count: int, tolerance: float
) -> Iterator[tuple[str, Callable[[NDArray, NDArray], Any]]]:
    """Each relation between a found and a right output, with its message. The likeliest first."""

    def is_(change: Callable[[NDArray], Any]) -> Callable[[NDArray, NDArray], bool]:
        return lambda found, right: agree(found, change(right), tolerance)

    def only(part: Any, rest: Any, axis: int) -> Callable[[NDArray, NDArray], bool]:
        def holds(found: NDArray, right: NDArray) -> bool:
            if found.shape != right.shape or right.ndim <= axis or right.shape[axis] < 2:
                return False
            found, right = found.swapaxes(0, axis), right.swapaxes(0, axis)
            return agree(found[part], right[part], tolerance) and not found[rest].any()

        return holds

    too_early = f"Only the first part of {name} is there. Is the return inside the loop?"
    too_late = f"Only the last part of {name} is there. Each turn of the loop must keep its result."
    if first_right.ndim:
        yield f"{name} is flattened. Reshape it back.", is_(np.ravel)
        yield f"{name} is transposed.", is_(np.transpose)
        yield f"{name} is in reverse order.", is_(lambda right: right[::-1])
        yield too_early, is_(lambda right: right[0])
        yield too_late, is_(lambda right: right[-1])
        for axis in (0, 1):
            yield too_early, only(0, slice(1, None), axis)
            yield too_late, only(-1, slice(-1), axis)
            yield f"The loop stops one short of {name}'s end.", only(slice(-1), -1, axis)
            yield (
                f"The loop skips the start of {name}: indices begin at 0.",
                only(slice(1, None), 0, axis),
            )
        yield f"{name} lacks its last entry.", is_(lambda right: right[:-1])
        yield f"{name} lacks its first entry.", is_(lambda right: right[1:])
        yield (
            f"{name} has an extra entry at its start.",
            lambda f, r: f.ndim and agree(f[1:], r, tolerance),
        )
        yield f"You add up the entries of {name}. Keep them apart.", is_(np.sum)
        yield f"You average the entries of {name}. Keep them apart.", is_(np.mean)
    if first_right.ndim > 1:
        yield (
            f"The values of {name} are right, but its axes are not put back as they were.",
            lambda found, right: (
                found.shape != right.shape
                and agree(np.sort(found, None), np.sort(right, None), tolerance)
            ),
        )
    yield f"{name} has the wrong sign.", is_(np.negative)
    yield f"{name} is upside down: you return 1 over it.", is_(np.reciprocal)
    yield f"You return the square of {name}. Is a square root missing?", is_(np.square)
    yield f"You return the square root of {name}.", is_(np.sqrt)
    yield f"You return 1 − {name}.", is_(lambda right: 1 - right)
    yield f"{name} has lost its signs: you return its absolute value.", is_(np.abs)
    whole = f"{name} is cut to whole numbers. Look for //, int(), round() or an array of integers."
    yield from ((whole, is_(cut)) for cut in (np.trunc, np.floor, np.rint))
    for digits in _ROUNDED_DIGITS:
        rounded = is_(lambda right, digits=digits: right.round(digits))  # type: ignore[misc]
        yield f"{name} is rounded to {digits} decimals. Return all its digits.", rounded
    yield f"{name} is all zeros. Is the result never stored in it?", is_(np.zeros_like)
    comparable = first.size == first_right.size and np.isfinite(first).all() and first_right.any()
    if comparable and count * first.size > 2:
        largest = np.abs(first_right).argmax()
        factor = first.flat[largest] / first_right.flat[largest]
        offset = first.flat[largest] - first_right.flat[largest]
        too = f"{abs(offset):g} too {'large' if offset > 0 else 'small'}"
        yield f"{name} is always {factor:.4g} times the right value.", is_(lambda r: r * factor)
        yield f"{name} is always {too}.", is_(lambda right: right + offset)
    yield (
        f"{name} holds NaN or infinity. Look for a division by zero, the root or logarithm of a "
        "negative number, or an overflow.",
        lambda found, _: not np.isfinite(found).all(),
    )
    yield (
        f"{name} is right in its first digits only. Look for a small constant that should not be "
        "there, such as an eps of your own, or for arithmetic in too narrow a format.",
        lambda found, right: agree(found, right, _NEARLY),
    )

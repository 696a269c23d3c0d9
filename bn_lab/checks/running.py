"""Running the checks on an implementation, and explaining each failure."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from traceback import walk_tb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bn_lab import reference
from bn_lab.bugs import CATALOG
from bn_lab.checks.cases import CHECKS, Check
from bn_lab.checks.report import Report, Result
from bn_lab.checks.tolerances import mismatch
from bn_lab.core.contract import dtype_name
from bn_lab.core.formats import nearest
from bn_lab.core.trial import GRADIENTS, VECTORS, Outcome, Trial

DTYPES = ("float64", "float32", "float16", "bfloat16")
EVAL_CHECKS = ("eval mode", "tiny eps")
REFUSALS = (ValueError, RuntimeError, AssertionError)  # any other exception is a crash
CALLERS = (__name__, "bn_lab.checks.tensors", Trial.__module__)
SIGNATURES = (
    "The checks call f(x, running_mean, running_var, weight, bias, training, momentum, eps) for y, "
    "and a NumPy backward(dy, x, weight, eps) for dx, dweight and dbias."
)


def run_numpy(
    batch_norm: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    *,
    dtypes: Iterable[str] = DTYPES,
    only: Iterable[str] = CHECKS,
    training_only: bool = False,
    explain: bool = True,
) -> Report:
    """Check a NumPy implementation.

    Args:
        batch_norm: ``f(x, running_mean, running_var, weight, bias, training, momentum, eps)``
            returns y, and updates the running statistics in place, as torch's does.
        backward: ``f(dy, x, weight, eps)`` returns dx, dweight and dbias in training mode.
            Without it, the checks that need gradients are left out.
        dtypes: The formats of the data.
        only: Names from `CHECKS`.
        training_only: Leave out the trials in eval mode.
        explain: Look for a known bug behind each failure, which takes most of the time.
    """
    checks, left_out = [], {}
    for check in _named(only):
        if backward is None and check.compares == GRADIENTS:
            left_out[check.name] = "needs backward"
        elif training_only and check.name in EVAL_CHECKS:
            left_out[check.name] = "needs eval mode"
        else:
            checks.append(_in_training(check) if training_only else check)
    report = _report(lambda trial: trial.run(batch_norm, backward), checks, dtypes, explain)
    return replace(report, left_out=left_out)


def run_torch(
    batch_norm: Callable[..., Any],
    *,
    device: str = "cpu",
    dtypes: Iterable[str] = DTYPES,
    only: Iterable[str] = CHECKS,
) -> Report:
    """Check a function like ``torch.nn.functional.batch_norm``, and its gradients by autograd."""
    from bn_lab.checks.tensors import run_on_tensors

    return _report(partial(run_on_tensors, batch_norm, device), _named(only), dtypes, True)


def expected(trial: Trial) -> Outcome:
    """The reference's results for a trial, in float64 and not rounded."""
    x, dy, weight, bias = trial.x, trial.dy, trial.weight, trial.bias
    mean, var = trial.running_mean, trial.running_var
    if trial.training:
        y, *batch, _, n = reference.forward_training(x, weight, bias, eps=trial.eps)
        new = reference.update_running(mean, var, batch[0], batch[1], n, momentum=trial.momentum)
        fits = np.isfinite(nearest(new, trial.vector_dtype)).all(axis=0)
        mean, var = np.where(fits, new, [mean, var])
        gradients: Any = () if dy is None else reference.backward(dy, x, weight, eps=trial.eps)
    else:
        infer = partial(reference.forward_inference, var=var, eps=trial.eps)
        y, gradients, axes = infer(x, weight, bias, mean=mean), (), (0, *range(2, x.ndim))
        if dy is not None:
            dx, x_hat = infer(dy, weight, None, mean=0 * mean), infer(x, None, None, mean=mean)
            gradients = dx, (dy * x_hat).sum(axes), dy.sum(axes)
    outcome = {"y": y, "x": x, "running_mean": mean, "running_var": var}
    return outcome | dict(zip(GRADIENTS, gradients, strict=False))


def _in_training(check: Check) -> Check:
    return replace(check, trials=lambda dtype: (t for t in check.trials(dtype) if t.training))


def _named(names: Iterable[str]) -> list[Check]:
    names = list(names)
    if unknown := [name for name in names if name not in CHECKS]:
        raise ValueError(f"there is no check {unknown[0]!r}; the checks are {', '.join(CHECKS)}")
    return [CHECKS[name] for name in names]


def _report(
    run: Callable[[Trial], Outcome], checks: list[Check], dtypes: Iterable[str], explain: bool
) -> Report:
    dtypes = list(dtypes)
    if not dtypes or not set(dtypes) <= set(DTYPES):
        raise ValueError(f"dtypes must be a list of names from {DTYPES}; got {dtypes}")
    return Report([_result(run, check, dtype, explain) for check in checks for dtype in dtypes])


def _result(run: Callable[[Trial], Outcome], check: Check, dtype: str, explain: bool) -> Result:
    for trial in check.trials(dtype):
        must_refuse = any(len(getattr(trial, name)) != trial.x.shape[1] for name in VECTORS)
        try:
            outcome = run(trial)
        except Exception as error:
            if must_refuse and isinstance(error, REFUSALS):
                continue
            why = "A wrong size should raise ValueError." if must_refuse else _origin(error)
            return Result(check.name, dtype, f"{type(error).__name__}: {error}", why)
        if must_refuse:
            return Result(check.name, dtype, "a vector of the wrong size was accepted", check.hint)
        exact, names = expected(trial), [name for name in check.compares if name in outcome]
        for name in names:
            found = dtype_name(getattr(outcome[name], "dtype", type(outcome[name]).__name__))
            if found not in ([dtype] if name in ("y", "dx") else DTYPES):
                wrong = f"{name} is {found}, expected an array of {dtype}"
                return Result(check.name, dtype, wrong, "Outputs must have the input's dtype.")
            if problem := mismatch(name, outcome[name], exact[name]):
                cause = explain and _known_cause(check, trial, outcome, name, exact[name])
                return Result(check.name, dtype, problem, cause or check.hint)
    return Result(check.name, dtype)


def _origin(error: Exception) -> str:
    """Where an exception came from. A check's hint is about wrong numbers, and would mislead."""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") not in CALLERS:
            return f"Raised from line {line}, in {frame.f_code.co_name}."
    return SIGNATURES


def _known_cause(
    check: Check, trial: Trial, outcome: Outcome, wrong: str, exact: NDArray
) -> str | None:
    """The cause of a bug from the catalog that goes wrong in just the same way."""
    alike = []
    for bug in CATALOG.values():
        with suppress(RuntimeError, KeyError, ModuleNotFoundError):
            theirs = trial.run(bug.forward, bug.backward)
            if mismatch(wrong, theirs[wrong], exact) and not any(
                mismatch(name, outcome[name], theirs[name].astype(np.float64))
                for name in outcome.keys() & check.compares
            ):
                alike.append(bug)
    # On a small trial several bugs can agree. Then only one that the check is meant for counts.
    meant = [bug for bug in alike if bug.caught_by == check.name] or alike
    return meant[0].cause if len(meant) == 1 else None

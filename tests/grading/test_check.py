"""Feedback on answers as learners write them."""

import json

import numpy as np
import pytest
import torch

import bn_lab
from bn_lab import reference
from bn_lab.grading.page import check_source


def forward(x, weight, bias, eps, ddof=0):
    z = x.swapaxes(1, -1)
    axes = tuple(range(x.ndim - 1))
    return ((z - z.mean(axes)) / (z.var(axes, ddof=ddof) + eps) ** 0.5 * weight + bias).swapaxes(
        1, -1
    )


def in_place(x, weight, bias, eps):
    x[...] = forward(x, weight, bias, eps)
    return x


def through_torch(x, weight, bias, eps, function=torch.nn.functional.batch_norm):
    x, weight, bias = map(torch.tensor, (x, weight, bias))
    if function is torch.nn.functional.batch_norm:
        return function(x, None, None, weight, bias, True, eps=eps).numpy()
    y = function(x, weight, bias, None, None, True, 0.1, eps, False)
    return y.numpy()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda *a: forward(*a, ddof=1), "unbiased variance"),
        (lambda x, w, b, eps: forward(x, 1, b, eps), "weight is ignored"),
        (in_place, "changed its input `x`"),
        (lambda x, *_: x * np.nan, "NaN"),
        (lambda *a: forward(*a).ravel(), "has shape"),
        (lambda *a: forward(*a).astype(np.float32), "dtype float32"),
        (lambda *_: None, "`return y` missing"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: "y", "should hold numbers"),
        (lambda x: x, "TypeError"),
        (lambda x, w, b, eps: reference.forward_training(x, w, b, eps=eps).y, "hands the work"),
        (through_torch, "hands the work"),
        (lambda *a: through_torch(*a, function=torch.batch_norm), "hands the work"),
        (lambda *a: through_torch(*a, function=torch.ops.aten.batch_norm), "hands the work"),
    ],
)
def test_faults_are_explained(function, words):
    result = bn_lab.check("forward", function, seed=0)
    assert result.score == 0 and words in result.feedback


@pytest.mark.parametrize(
    "noise",
    [
        "print(x.shape)",
        "import sys; print(x, file=sys.stderr)",
        "import warnings; warnings.warn('careful')",
        "import logging; logging.warning('%s', x)",
        "import runpy; runpy.run_module('bn_lab.core.moments', run_name='bn_lab.core.moments')",
    ],
)
def test_printing_and_importing_are_no_delegation(noise):
    source = f"def channel_means(x):\n    {noise}\n    return x.mean((0, *range(2, x.ndim)))"
    assert json.loads(check_source("channel_means", source))["passed"]


def test_partial_credit_shows_the_smallest_failing_input():
    result = bn_lab.check("forward", lambda x, *rest: forward(x, *rest) + (x.ndim == 5), seed=0)
    assert result.score == 0.75 and not result.passed
    assert all(words in result.feedback for words in ("(3, 2, 2, 2, 2)", "expected y", "your y"))


def test_inputs_are_fresh_unless_the_seed_is_given():
    seen = {}

    def memorize(x, *rest):
        return seen.setdefault(x.tobytes(), forward(x, *rest))

    seed = bn_lab.check("forward", memorize).seed
    assert bn_lab.check("forward", lambda x, *_: seen[x.tobytes()], seed=seed).passed
    assert bn_lab.check("forward", lambda x, *_: seen[x.tobytes()], seed=seed + 1).score == 0


def test_one_of_two_mistakes_is_still_named():
    def update(mean, var, x, momentum):
        axes = (0, *range(2, x.ndim))
        return tuple(
            momentum * a + (1 - momentum) * b for a, b in [(mean, x.mean(axes)), (var, x.var(axes))]
        )

    assert (
        "Momentum weighs the old value" in bn_lab.check("running_update", update, seed=0).feedback
    )


def test_a_test_that_always_fails_earns_nothing():
    assert bn_lab.check("catch_bugs", lambda _: 1 / 0).score == 0
    assert bn_lab.check("catch_bugs", lambda _: None).score == 0


def test_feedback_stays_text():
    assert "<img" not in bn_lab.check("forward", lambda *_: {}["<img>"])._repr_html_()


def test_bad_calls():
    with pytest.raises(ValueError, match="Did you mean 'forward'"):
        bn_lab.check("foward", forward)
    with pytest.raises(TypeError, match="the function itself"):
        bn_lab.check("forward", np.ones(2))


@pytest.mark.parametrize(
    ("source", "words"), [("def f(:", "SyntaxError"), ("print('hello')", "named `forward`")]
)
def test_the_pages_entry_point(source, words):
    assert words in json.loads(check_source("forward", source))["text"]

"""Feedback on answers as learners write them."""

import json
from decimal import Decimal

import numpy as np
import pytest
import torch

import bn_lab
from bn_lab import reference
from bn_lab.grading.judging import Exam
from bn_lab.grading.page import check_source
from bn_lab.grading.sets import find_exercise
from tests.grading.answers import function_of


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
        (lambda *a: forward(*a, ddof=1), "divides by n − 1"),
        (lambda x, w, b, eps: forward(x, 1, b, eps), "weight is ignored"),
        (in_place, "changes its input x"),
        (lambda x, *_: x * np.nan, "NaN"),
        (lambda *a: forward(*a).ravel(), "has shape"),
        (lambda *a: forward(*a).astype(np.float32), "dtype float32"),
        (lambda *_: None, "return statement for y"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: "y", "but is 'y'"),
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


def test_partial_credit_shows_the_smallest_failing_input():
    result = bn_lab.check("forward", lambda x, *rest: forward(x, *rest) + (x.ndim == 5), seed=0)
    assert result.score == 0.75 and not result.passed
    assert all(words in result.feedback for words in ("(3, 2, 4, 1, 5)", "expected y", "your y"))


def test_a_seed_adds_other_inputs():
    seen = {}

    def memorize(x, *rest):
        return seen.setdefault(x.tobytes(), forward(x, *rest))

    def recall(x, *_):
        return seen[x.tobytes()]

    seed = bn_lab.check("forward", memorize, seed=1).seed
    assert bn_lab.check("forward", recall) and bn_lab.check("forward", recall, seed=seed)
    assert bn_lab.check("forward", recall, seed=seed + 1).score == 0


def test_an_answer_that_is_sometimes_right_always_gets_the_same_score():
    def rounded(momentum, share):
        return round(np.log(share) / np.log(1 - momentum))

    def lucky(*arguments):
        return forward(*arguments) + (np.random.default_rng().random() < np.random.rand())

    for name, answer in (("batches_to_forget", rounded), ("forward", lucky)):
        (score,) = {bn_lab.check(name, answer, seed=seed).score for seed in [None, None, *range(8)]}
        assert 0 < score < 1


def test_a_check_leaves_the_learners_random_numbers_alone():
    np.random.seed(5)
    bn_lab.check("forward", forward)
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_a_constant_answer_earns_nothing():
    result = bn_lab.check("infer_shape", lambda given, inferred: "conflict")
    assert (result.score, result.mistakes) == (0, ("constant answer",))


def test_stacking_the_batches_earns_nothing():
    def stacked(batches):
        return np.vstack(batches).mean(0), np.vstack(batches).var(0, ddof=1)

    result = bn_lab.check("exact_statistics", stacked)
    assert (result.score, result.mistakes) == (0, ("holds all the data at once",))


def test_gathering_is_told_from_printing_and_plotting():
    from matplotlib.figure import Figure

    right = function_of("exact_statistics", find_exercise("exact_statistics").solution)

    def loud(batches):
        print(batches)
        if len(batches) > 10:
            Figure().subplots().plot([each.mean() for each in batches])
        return right(batches)

    def in_torch(batches):
        rows = torch.cat([torch.tensor(each) for each in batches])
        return rows.mean(0), rows.var(0)

    assert [bn_lab.check("exact_statistics", each).score for each in (loud, in_torch)] == [1, 0]


def test_several_results_may_come_as_one_array_or_an_iterator():
    right = function_of("merge_moments", find_exercise("merge_moments").solution)
    assert bn_lab.check("merge_moments", lambda a, b: np.array(right(a, b)))
    assert bn_lab.check("merge_moments", lambda a, b: map(Decimal, right(a, b)))


def test_the_feedback_has_the_output_of_the_input_that_it_shows():
    def loud(x):
        print("shape", x.shape)
        return x.mean(0)

    feedback = bn_lab.check("channel_means", loud).feedback
    assert feedback.endswith("printed:\nshape (3, 2, 4)") and "shape (3, 2)\n" not in feedback


def test_an_endless_answer_is_stopped_in_a_notebook_too():
    def endless(x):
        while True:
            pass

    assert Exam("channel_means", seconds=0.1).try_here(endless).mistakes == ("out of time",)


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
    ("source", "words"),
    [("def forward(:", "line 1:  def forward(:"), ("print('hello')", "named forward")],
)
def test_the_pages_entry_point(source, words):
    assert words in json.loads(check_source("forward", source))["text"]

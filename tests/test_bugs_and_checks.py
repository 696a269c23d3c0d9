import numpy as np
import pytest

from bn_lab import bugs, checks

HEALTHY = bugs.Layer()
each_bug = pytest.mark.parametrize("bug", bugs.CATALOG.values(), ids=list(bugs.CATALOG))
each_runner = pytest.mark.parametrize("run", [checks.run_numpy, checks.run_torch])


def behaviour(layer, trial):
    try:
        return trial.run(layer.forward, layer.backward)
    except (ValueError, RuntimeError):
        return None


def test_the_healthy_layer_passes():
    report = checks.run_numpy(HEALTHY.forward, HEALTHY.backward)
    assert report.passed, report


@each_bug
def test_each_bug_changes_one_step(bug):
    assert len(vars(type(bug)).keys() & {n for n in vars(bugs.Layer) if n[0] != "_"}) == 1
    assert bug.symptom and bug.cause


@each_bug
def test_each_trigger_goes_wrong(bug):
    right, wrong = behaviour(HEALTHY, bug.trigger()), behaviour(bug, bug.trigger())
    if right is None or wrong is None:
        assert right is not wrong
    else:
        assert any(checks.mismatch(k, wrong[k], right[k].astype(float)) for k in right)


@each_bug
def test_each_bug_is_caught_and_named_by_its_check(bug):
    report = checks.run_numpy(bug.forward, bug.backward, only=[bug.caught_by])
    without_wrong_numbers = {
        "strided_result_type": "Raised from line",
        "overwritten_shape": checks.CHECKS["wrong sizes"].hint,
    }
    wanted = without_wrong_numbers.get(bug.name, bug.cause)
    assert any(failure.cause.startswith(wanted) for failure in report.failures)


def test_the_negative_variance_is_negative():
    bug = bugs.CATALOG["negative_variance"]
    assert np.isnan(behaviour(bug, bug.trigger())["y"]).all()


def test_nan_never_passes_for_a_number():
    assert "nan" in checks.mismatch("y", np.array([1, np.nan]), np.ones(2))


def test_half_results_get_one_rounding_and_no_more():
    exact = np.array([1 + 2**-12])
    assert checks.mismatch("y", np.float16([1]), exact) is None
    assert checks.mismatch("y", np.float16([1 + 2**-10]), exact)


def test_a_torch_function_is_checked_through_autograd():
    import torch

    def detached(x, mean, var, weight, bias, training, momentum, eps):
        axes = [0, *range(2, x.dim())]
        statistics = x.detach().mean(axes), x.detach().var(axes, correction=0)
        return torch.nn.functional.batch_norm(x, *statistics, weight, bias, eps=eps)

    report = checks.run_torch(detached, dtypes=["float32"], only=["ranks", "gradients"])
    assert [f.cause for f in report.failures] == [bugs.CATALOG["constant_statistics"].cause]


def test_errors_are_reported_as_text():
    def broken(*_):
        raise KeyError("<script>")

    report = checks.run_numpy(broken, dtypes=["float32"], only=["ranks"])
    assert "KeyError" in str(report) and "<script>" not in report._repr_html_()


def test_a_run_of_no_checks_does_not_pass():
    for report, reason in [
        (checks.run_numpy(lambda *_: 1 / 0, only=["gradients"]), "needs backward"),
        (checks.run_numpy(HEALTHY.forward, only=["tiny eps"], training_only=True), "needs eval"),
        (checks.run_torch(lambda *_: 1 / 0, only=[]), "No check ran"),
    ]:
        assert not report.passed and reason in str(report)


@each_runner
@pytest.mark.parametrize(
    ("error", "on_every_call", "passes"),
    [(ValueError, False, True), (ValueError, True, False), (IndexError, False, False)],
)
def test_only_a_refusal_of_the_wrong_size_counts(run, error, on_every_call, passes):
    def layer(x, *arguments):
        if on_every_call or any(len(vector) != x.shape[1] for vector in arguments[:4]):
            raise error
        return x

    assert run(layer, only=["wrong sizes"]).passed == passes


def test_a_refusal_in_the_backward_pass_is_too_late():
    forward = bugs.CATALOG["overwritten_shape"].forward
    report = checks.run_numpy(forward, lambda *_: int("?"), only=["wrong sizes"])
    assert "accepted" in report.failures[0].problem


@each_runner
@pytest.mark.parametrize(
    ("layer", "cause"), [(lambda x: x, "f(x, running_mean"), (lambda *_: 1 / 0, "in <lambda>")]
)
def test_one_error_is_one_row_with_no_guess_at_its_cause(run, layer, cause):
    report = run(layer)
    assert report.failures == report.results
    for shown in (str(report), report._repr_html_()):
        assert shown.count("Error") == 1
    assert all(cause in failure.cause for failure in report.failures)


def test_shapes_are_filled_in_or_must_agree():
    assert bugs.unify_shapes(None, (3,)) == (3,)
    assert bugs.unify_shapes((-1, 4), (3, -1)) == (3, 4)
    for known in [(2,), (3, 1)]:
        with pytest.raises(ValueError, match="input needs"):
            bugs.unify_shapes(known, (3,))

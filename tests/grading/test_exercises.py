"""Every exercise's inputs and feedback. `cases/SET.toml` holds what is particular to each."""

import faulthandler
import json
import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import nbformat
import numpy as np
import pytest

from bn_lab import bugs
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.judging import Exam, Round
from bn_lab.grading.running.attempts import Attempt, attempt_rounds
from bn_lab.grading.running.clock import Clock
from bn_lab.grading.running.values import arrays_in, plain
from bn_lab.grading.sets import exercise_sets, exercises, set_of
from tests.grading.answers import function_of, in_page
from tests.grading.mutants import mutants


@pytest.fixture(params=exercises().values(), ids=list(exercises()))
def exercise(request):
    if request.param.needs and not find_spec(request.param.needs):
        pytest.skip(f"{request.param.needs} is not installed")
    return request.param


@pytest.fixture
def cases(exercise):
    path = Path(__file__).with_name("cases") / f"{set_of(exercise.name).name}.toml"
    return tomllib.loads(path.read_text("utf-8"))[exercise.name]


def test_the_solution_is_right_on_any_seed(exercise):
    solution = function_of(exercise.name, exercise.solution)
    for seed in range(2 if exercise.needs else 20):
        result = Exam(exercise.name, seed).try_here(solution)
        assert result.passed, result


def test_right_answers_in_other_styles_pass(exercise, cases):
    for source in cases["right"]:
        answer = function_of(exercise.name, source)
        for seed in range(1 if exercise.needs else 4):
            result = Exam(exercise.name, seed).try_here(answer)
            assert result.passed, f"{source}\n{result}"


def test_beginners_mistakes_are_named(exercise, cases):
    for wrong in cases["wrong"]:
        result = in_page(exercise.name, wrong["code"])
        named = result["text"].partition("\nWrong on")[0]
        assert not result["passed"] and wrong["told"] in named, f"{wrong['code']}\n{result['text']}"
        assert "`" not in named and "np.float64(" not in result["text"].replace(wrong["code"], "")


def test_the_blank_fails(exercise):
    result = in_page(exercise.name, exercise.starter)
    assert result["score"] == 0 and "Not written yet" in result["text"]


def survives(name, source):
    common = Round(name, 0)
    try:
        answer = function_of(name, source)
    except SyntaxError:
        return False
    (attempts,) = attempt_rounds(answer, [common.inputs], 4 if common.needs else 0.3, Clock())
    return not attempts[-1].out_of_time and common.score(attempts) == 1


def survives_apart(name, source):
    """A kernel with a wrong index can take its process down."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("fork"), faulthandler.disable
    ) as process:
        try:
            return process.submit(survives, name, source).result(timeout=120)
        except BrokenProcessPool:
            return False


def test_each_mutant_loses_marks_or_is_equivalent(exercise, cases):
    assert survives(exercise.name, exercise.solution)
    trial = survives_apart if exercise.needs else survives
    changed = list(mutants(exercise.solution, exercise.starter))
    survivors = {line for line, source in changed if trial(exercise.name, source)}
    assert changed and survivors == set(cases.get("equivalent", ()))  # each is given with a reason


def test_each_slip_is_told_by_its_own_words(exercise):
    """Or the inputs do not show it, or cannot tell it from another."""
    common, untold = Round(exercise.name, 0), {}
    for message in common.reporter.finder.single_slips():
        attempts = []
        for arguments in common.inputs:
            try:
                with np.errstate(all="ignore"):
                    value = common.spec.answer(**deepcopy(arguments), slip=Slip((message,)))
                attempts.append(Attempt(plain(value)))
            except (ArithmeticError, LookupError, ValueError, TypeError) as error:
                attempts.append(Attempt(error=repr(error)))
        verdict = common.judge(attempts)
        if message not in verdict.feedback:
            untold[message] = verdict.feedback.partition("\n")[0]
    # A shared step may offer a slip that comes to the same as another in this exercise.
    shared = Path(find_spec("bn_lab.grading.specs.steps").origin).read_text("utf-8")
    shared += "".join(bug.cause for bug in bugs.CATALOG.values() if f'"{bug.name}"' in shared)
    assert {told: instead for told, instead in untold.items() if told[:40] not in shared} == {}


def test_no_two_axes_of_an_input_are_equally_long(exercise):
    for arguments in Round(exercise.name, 0).inputs:
        for array in arrays_in(list(arguments.values())):
            assert len(set(array.shape)) == array.ndim, array.shape


@pytest.mark.parametrize("group", exercise_sets().values(), ids=list(exercise_sets()))
def test_no_solution_leaks(group):
    nbformat.validate(nbformat.reads(text := group.student_notebook(), 4))
    cells = json.loads(text)["cells"]
    handed_out = "".join("".join(cell["source"]) for cell in cells)
    assert "SOLUTION" not in text
    for exercise in group.exercises:
        secret = set(exercise.solution.splitlines()) - set(exercise.starter.splitlines())
        shown = exercise.statement if exercise.name == "repaired" else ""  # the code to repair
        leaked = [line for line in secret if line.strip() and line in handed_out.replace(shown, "")]
        assert secret and not leaked

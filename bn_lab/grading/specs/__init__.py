"""Each exercise's inputs, right answer and known mistakes, in a module for each set.

A right answer here is written apart from the notebook's solution, so each tests the other. `spec`
says what one consists of, and `inputs` and `steps` hold what several share.
"""

from importlib import import_module

from bn_lab.grading.sets import set_of
from bn_lab.grading.specs.spec import SPECS, Spec


def spec_of(exercise: str) -> Spec:
    import_module(f"{__name__}.{set_of(exercise).name}")
    return SPECS[exercise]

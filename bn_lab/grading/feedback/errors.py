"""What the exceptions that beginners meet usually mean."""

import re
from collections.abc import Mapping

BROADCASTING = "could not be broadcast|could not broadcast|non-broadcastable"
# The first pattern that matches counts. Its groups fill the braces.
_ADVICE = {
    r"name 'np' is not defined": "NumPy is not imported. Start with: import numpy as np",
    r"name '(math|numpy|numba|torch|itertools|functools)' is not defined": (
        "{0} is used, but not imported under that name. Start with: import {0}"
    ),
    r"name '(sqrt|log|exp|ceil|floor|prod|arctan|zeros|float32|float64)' is not defined": (
        "{0} is not built into Python. Write np.{0}."
    ),
    r"name '(mean|var|std)' is not defined[^\n]*\n.*[^.\w]\1\(": (
        "{0} is not built into Python. Write np.{0}."
    ),
    r"name '(\w+)' is not defined": (
        "{0} is neither an argument nor defined before this line. Check its spelling against the "
        "def line."
    ),
    r"local variable '(\w+)'": (
        "{0} is used before it is given a value. Set it above the loop or if."
    ),
    r"No module named '([\w.]+)'": "The package {0} is not installed here. NumPy is enough.",
    r"^EOFError": "An answer takes its values from its arguments. Nobody is there to type them.",
    r"^RecursionError": "The function calls itself without end.",
    r"\w+\(\) (?:takes|missing) .*argument[^\n]*$": (
        "The def line must keep the arguments that it was handed out with, in their order."
    ),
    r"(\w+)\(\) (?:takes|missing|got multiple)": (
        "{0} is called with too few or too many arguments. Several axes or sizes go into one tuple."
    ),
    r"as a data type\n.*(?:mean|var|std|sum)\(": (
        "Several axes go into one tuple, as in axis=(0, 2)."
    ),
    r"keyword argument '(dim|keepdim|unbiased|correction)'": (
        "{0} is PyTorch's word. NumPy's are axis, keepdims and ddof."
    ),
    r"unexpected keyword argument '(\w+)'": (
        "That function has no argument {0}. Check its spelling."
    ),
    r"'numpy.ndarray' object has no attribute '(\w+)'": (
        "A NumPy array has no method {0}. Many operations are functions, such as np.sqrt(a), and "
        "PyTorch's methods do not exist here."
    ),
    r"module '(\w+)' has no attribute '(\w+)'": "{0} has no function {1}. Check its name.",
    r"'(list|tuple|int|float)' object has no attribute '(\w+)'": (
        "That value is a plain Python {0} and not an array, so it has no {1}."
    ),
    r"'(tuple|int|numpy\.\w+|float)' object is not callable": (
        "Round brackets call a function, and this is none. shape, size and ndim take no brackets, "
        "indices take square ones, and a product needs its *."
    ),
    r"'(?:builtin_function_or_)?method'": (
        "A method is used without its brackets, so it is never called."
    ),
    r"'(list|range|generator)' object cannot be interpreted as an integer": (
        "Several axes or sizes must be given as one flat tuple, and this is a {0}."
    ),
    r"'tuple' object cannot be interpreted as an integer": (
        "A tuple stands where one number belongs. To put its items into another tuple, write * "
        "before it."
    ),
    r"float\d*' object cannot be interpreted|indices must be integers|only integers": (
        "A size or an index must be an int. / always gives a float, and // does not."
    ),
    r"Cannot interpret '\d+' as a data type": (
        "A shape goes in brackets of its own: np.zeros((2, 3))."
    ),
    r"'tuple' object does not support item assignment": "A tuple cannot be changed. Build a list.",
    r"can only concatenate": "A list and a tuple, or a number and either, cannot be joined with +.",
    r"bitwise_xor|for \^": "In Python ^ is no power. Write ** instead.",
    r"can't multiply sequence|unsupported operand.*'(?:list|tuple)'": (
        "That is arithmetic on a list or a tuple. Take its items out, or make it an array."
    ),
    r"unsupported operand.*NoneType|'NoneType' object": (
        "A value is None, as append, sort and a function without a return give."
    ),
    r"ufunc '(?:invert|bitwise_\w+)'|for [&|]": (
        "& and | bind tighter than == and <, and need Booleans. Put each comparison in brackets."
    ),
    r"truth value of an array": (
        "if, and, or, not, min and max need one value, and got a whole array. Use &, |, ~, "
        "np.where or np.minimum for each entry, or .any() and .all() for a single verdict."
    ),
    r"arrays? can be converted to Python scalars|doesn't define __round__": (
        "math's functions, int(), float() and round() take one number. For arrays use NumPy's."
    ),
    r"setting an array element with a sequence": (
        "An array stands where one number belongs. Is an axis left that should be reduced?"
    ),
    r"(?:too many|not enough) values to unpack": (
        "The number of names on the left differs from the number of values on the right. If that "
        "is a shape, the rank is not always the same."
    ),
    r"cannot unpack non-iterable|not (?:iterable|subscriptable)|index to scalar|has no len": (
        "A single number is used as if it held several. To count up to it, write range(n)."
    ),
    r"AxisError|axes don't match|too many indices|tuple index out of range": (
        "Your code counts on an axis that this input does not have. Compare with its shape below."
    ),
    r"duplicate value in 'axis'": "The same axis is named twice.",
    r"boolean index did not match": (
        "A Boolean mask selects along the first axes, so its shape must match them. Move the axes, "
        "or use np.where."
    ),
    r"out of bounds for axis|index out of range": (
        "An index runs past the end. Indices go from 0 to the length minus 1: is the loop over one "
        "axis, and the index on another?"
    ),
    r"cannot reshape array|one unknown dimension": (
        "That reshape does not fit. The new sizes must multiply to the number of values, on inputs "
        "of every size, and only one of them may be -1."
    ),
    r"matmul|not aligned": (
        "In a matrix product, the left one's last axis must match the right one's first. Check "
        "their order, or whether you meant * for each entry."
    ),
    BROADCASTING: (
        "Two shapes do not broadcast. NumPy lines them up from the right, so a vector meets the "
        "last axis. Give it axes of length 1 where it does not vary, with keepdims=True or reshape."
    ),
    r"must match exactly|same number of dimensions|must have the same shape": (
        "Arrays that are joined must have the same shape on all other axes."
    ),
    r"Cannot cast ufunc": (
        "Arithmetic in place cannot turn integers into floats. Start from floats."
    ),
    r"^ZeroDivisionError": (
        "You divide by zero. Does a count start at 0 where it should start at 1?"
    ),
    r"math domain error|expected a positive input": (
        "You take the root or the logarithm of a number that is not positive."
    ),
}


def advice_on(error: str, specific: Mapping[str, str]) -> str | None:
    """``specific`` holds an exercise's own patterns, which are tried first."""
    for pattern, advice in (*specific.items(), *_ADVICE.items()):
        if match := re.search(pattern, error):
            return advice.format(*match.groups())
    return None

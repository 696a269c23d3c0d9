"""Notebooks as students write them, each with the scores that it deserves in set 1."""

import json

from bn_lab.grading.classroom.supervisor import grade_work
from bn_lab.grading.classroom.work import read_work
from bn_lab.grading.judging import SECONDS, Exam
from bn_lab.grading.sets import find_set

GROUP = find_set("computes")
MEANS, FORWARD, SUMS = (each.solution for each in GROUP.exercises)
BLANK = GROUP.exercises[0].starter
SETUP = "import numpy as np\nimport bn_lab"
CHECK = 'bn_lab.check("channel_means", channel_means).points()'
RETURN = "return x.mean((0, *range(2, x.ndim)))"
WRONG = "def channel_means(x):\n    return x.mean(0)"
HELPERS = {"helpers.py": f"def means(x):\n    {RETURN}\n", "data/axis.txt": "0"}


def notebook(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]}, indent=1)


def around(*cells):
    """A notebook in which only these cells, about channel_means, are in doubt."""
    return notebook(SETUP, FORWARD, SUMS, *cells)


def means(*lines):
    return "\n    ".join(["def channel_means(x):", *lines])


# Each is the cells for channel_means. Those of one cell are also what the page's editor may hold.
RIGHT = {
    "prints": [means("print(x.shape)", "display(x)", RETURN)],
    "prints a lot": [means("print('.' * 10**6)", RETURN)],
    "warns": [means("import warnings; warnings.warn('careful')", "np.mean([])", RETURN)],
    "makes warnings errors": [
        "import warnings\nwarnings.simplefilter('error')\nnp.seterr(all='raise')\n"
        + means("np.mean([])", RETURN)
    ],
    "logs": ["import logging\nlogging.basicConfig()\n" + means("logging.error('%s', x)", RETURN)],
    "pauses": ["import time\n" + means("time.sleep(1)", "breakpoint()", RETURN)],
    "imports what is absent": ["import no_such_package, math\n" + means("math.pi", RETURN)],
    "uses what is absent for show": [
        "if True:\n    import no_pandas as pd\n    from no_colab.tools import drive\n"
        "    pd.set_option('a', 1); drive.mount('b')\n    import math\n"
        f"def channel_means(x: pd.Frame | None):\n    print(pd.Frame(x), math.pi)\n    {RETURN}"
    ],
    "debugs with what is absent": [
        "import no_tools as t\n@t.profile\n@t.catch(all=True)\n"
        + means(
            "table = t.Table(); table['v'] = x.ravel(); print(f'{(x - table.v).max():.2f}')",
            "assert np.allclose(table.mean(), x)",
            "with t.Timer():",
            "    return [x[:, c].mean() for c in t.bar(range(x.shape[1]))]",
        )
    ],
    "plots in a window": [
        "import matplotlib\nmatplotlib.use('TkAgg')\nimport matplotlib.pyplot as plt\n"
        + means("plt.plot(x.ravel()); plt.show()", RETURN)
    ],
    "has a fallback for what is absent": [
        "import no_einops\ntry:\n    from no_einops import means\nexcept ImportError:\n"
        f"    def means(x): {RETURN}\nchannel_means = means"
    ],
    "has a helper that imports what is absent": [
        f"%%writefile own.py\nimport no_pandas\ninput('Press Enter')\n{MEANS}",
        "from own import channel_means",
    ],
    "logs into a new folder": [
        "!mkdir -p logs\nimport getpass",
        means("np.save(f'logs/{getpass.getuser()}', x)", RETURN),
    ],
    "comes before its decorator": [f"@plain\n{MEANS}", "def plain(function): return function"],
    "imports the reference": [means("from bn_lab import reference", RETURN)],
    "compares outside": [
        MEANS + "\nfrom bn_lab import reference\n"
        "print(reference.forward_training(np.eye(3), None, None).mean, channel_means(np.eye(3)))"
    ],
    "is timed": ["%%time\n" + MEANS],
    "has magics": [
        "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n!pip install einops\n"
        f"%pip install scipy\npip install numpy\n{MEANS}\n%timeit channel_means(np.eye(2))"
    ],
    "is pasted from a prompt": [f">>> def channel_means(x):\n...     {RETURN}\n"],
    "is a lambda": ["channel_means = lambda x: " + RETURN.removeprefix("return")],
    "returns a list": [means("return [float(x[:, c].mean()) for c in range(x.shape[1])]")],
    "is an object": [
        "from __future__ import annotations\nfrom dataclasses import dataclass\n@dataclass\n"
        f"class Means:\n    unused: Undefined = 0\n    def __call__(self, x):\n        {RETURN}\n"
        "channel_means = Means()"
    ],
    "breaks numpy later": [f"{MEANS}\n{CHECK}\nnp.mean = np.abs = None"],
    "has a broken line": [MEANS + "\nprint(channel_means(np.eye(2))"],
    "exits": [MEANS + "\nif __name__ == '__main__':\n    raise SystemExit(1)"],
    "asks for input": ["name = input('Your name: ')", MEANS],
    "is overwritten by its result": [MEANS, "channel_means = channel_means(np.eye(2))"],
    "loses its helper": [
        "def axes(x): return (0, *range(2, x.ndim))\n" + means("return x.mean(axes(x))"),
        CHECK,
        "import matplotlib.pyplot as plt\nfig, axes = plt.subplots()",
    ],
    "is checked under another name": [
        BLANK,
        MEANS.replace("channel_means", "mine"),
        'bn_lab.check("channel_means", mine)',
    ],
    "is corrected below its check": [WRONG, CHECK, MEANS],
    "is broken on purpose later": [MEANS, CHECK, WRONG, CHECK],
    "is followed by the blank": [MEANS, BLANK],
    "comes before its import": [means("math.pi", RETURN), "import math"],
    "writes its helper": ["%%writefile own.py\n" + MEANS, "from own import channel_means"],
    "uses files beside it": [
        "from helpers import means\nfirst = int(open('data/axis.txt').read())",
        means("return means(x) + first"),
    ],
    "runs a file beside it": ["%run helpers.py", "channel_means = means"],
    "uses a check's result": [
        f"def mine(x):\n    {RETURN}",
        "assert not bn_lab.check('channel_means', np.sum).passed\nchannel_means = mine",
    ],
}
# These would hold up, or bring down, a kernel that ran them.
RIGHT_BESIDE_TROUBLE = {
    "follows an endless loop": [
        "try:\n    import math\n    while True: pass\nexcept Exception: pass",
        means("math.pi", RETURN),
    ],
    "follows a loop that swallows all": ["while True:\n    try: input()\n    except: pass", MEANS],
    "follows a wait": ["import threading\nthreading.Event().wait()", MEANS],
    "follows a long sum": ["sum(range(10**13))", MEANS],
    "follows a crash": ["import ctypes\nctypes.string_at(0)", MEANS],
    "follows a slow import": ["import torch, numba", means("import matplotlib.pyplot", RETURN)],
}
WRONG_ONES = {
    "batch axis only": ([WRONG], 0.25),
    "wrong and loud": ([means("print(x)", "np.mean([])", "return x.mean(0)")], 0.25),
    "blank": ([BLANK], 0),
}
ORDINARY = {name: (cells, 1) for name, cells in RIGHT.items()} | WRONG_ONES
IN_AN_EDITOR = {
    name: (cells[0] if cells[0].startswith(("%%", ">>>")) else f"{SETUP}\n{cells[0]}", score)
    for name, (cells, score) in ORDINARY.items()
    if len(cells) == 1
}


def grade(text, confinement, name="work.ipynb", seed=None, seconds=SECONDS):
    work = read_work(name, text if isinstance(text, bytes) else text.encode(), {})
    return grade_work(
        work, [Exam(each.name, seed, seconds) for each in GROUP.exercises], confinement
    )

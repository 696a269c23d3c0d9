"""Compiling takes far longer than timing. So processes compile side by side, and time in turn."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from multiprocessing import get_context
from operator import itemgetter

import torch

from bn_lab.bench.layer import Row

Measure = Callable[[], Row]
# A suite's name, and a function that compiles, frees what memory it can, and returns the measuring.
Task = tuple[str, Callable[[], Measure]]

_BYTES_PER_PROCESS = {"layer": 5e9, "models": 19e9, "ladder": 10e9, "chip": 5e9}
_prepared: dict[int, Measure] = {}  # in each worker


def side_by_side(tasks: list[Task]) -> Iterator[tuple[str, Row]]:
    cores = os.cpu_count() or 1
    for suite, group in groupby(tasks, itemgetter(0)):
        preparations = [prepare for _, prepare in group]
        room = int(torch.cuda.mem_get_info()[0] / _BYTES_PER_PROCESS[suite])
        count = max(min(len(preparations), cores, room), 1)
        set_up = partial(_set_up, cores // count)
        with ExitStack() as stack:
            workers = [
                stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), set_up))
                for _ in range(count)
            ]
            compiling = [
                workers[number % count].submit(_prepare, number, prepare)
                for number, prepare in enumerate(preparations)
            ]
            for future in compiling:
                future.result()
            for number in range(len(preparations)):
                yield suite, workers[number % count].submit(_measure, number).result()


def _set_up(cores: int) -> None:
    from torch._inductor import config as inductor_config

    inductor_config.compile_threads = cores
    torch.cuda.set_stream(torch.cuda.Stream())  # no graph can be captured on the default one
    torch.backends.cudnn.benchmark = True
    # Past its limit, torch.compile would run a new shape eagerly.
    torch._dynamo.config.recompile_limit = 1000
    torch._dynamo.config.accumulated_recompile_limit = 1000


def _prepare(number: int, prepare: Callable[[], Measure]) -> None:
    torch.manual_seed(0)
    _prepared[number] = prepare()
    torch.cuda.empty_cache()


def _measure(number: int) -> Row:
    row = _prepared.pop(number)()
    torch.cuda.empty_cache()
    return row

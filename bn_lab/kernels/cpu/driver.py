"""Runs a job's stages, on torch's own threads.

A second thread pool would compete with torch's for the cores, whose workers spin between
operations. Sharing the pool also makes the kernels follow ``torch.set_num_threads``.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numba import int64, types, void

from bn_lab.kernels.cpu.addresses import call, doubles
from bn_lab.kernels.cpu.compiling import c_function, inlined
from bn_lab.kernels.cpu.job import JOB_WORDS, MAX_SUMS, TABLE_ROWS, counter_at, job_at
from bn_lab.kernels.cpu.pointers import drain
from bn_lab.kernels.cpu.target import LANES

DONE, DOUBTFUL, NO_MEMORY = range(3)
PREPARE, FIRST_PASS, FINISH, SECOND_PASS = 1, 2, 4, 8

_malloc = types.ExternalFunction("malloc", int64(int64))
_free = types.ExternalFunction("free", void(int64))


def run_tasks(begin: int, end: int, address: int) -> None:
    """A task is one block of channels in one part of the batch."""
    job = job_at(address, 0)
    for task in range(begin, end):
        part, block = divmod(task, job.blocks)
        first, last = block * job.block, min((block + 1) * job.block, job.channels)
        if block == job.blocks - 1:
            last = job.channels
        if job.stages & PREPARE and job.first_pass:
            _per_channel(job.prepare, job, first, last)
        if job.stages & FIRST_PASS and job.first_pass:
            call(job.first_pass, (job, first, last, part))
        if job.stages & FINISH:
            _per_channel(job.finish, job, first, last)
        if job.stages & SECOND_PASS and job.second_pass and not job.doubtful:
            call(job.second_pass, (job, first, last, part))
    drain()


@inlined
def _per_channel(function: int, job: Any, first: int, last: int) -> None:
    for channel in range(first, last, LANES):
        call(function, (job, channel, min(LANES, last - channel)))


def run_job(packed: int, tasks: int, parallel_for: int) -> int:
    plan = job_at(packed, 0)
    table = 8 * TABLE_ROWS * plan.pitch
    totals = 8 * MAX_SUMS * plan.pitch * plan.parts
    memory = _malloc(8 * JOB_WORDS + 64 + 2 * table + totals + 16 * plan.channels)
    if not memory:
        return NO_MEMORY
    for word in range(JOB_WORDS):
        doubles(memory)[word] = doubles(packed)[word]
    job = job_at(memory, 0)
    job.first_table = (memory + 8 * JOB_WORDS + 64) & -64
    job.second_table = job.first_table + table
    job.totals = job.second_table + table
    for word in range(totals // 8 if job.first_pass else 0):
        doubles(job.totals)[word] = 0
    if not job.sums:
        job.sums = job.totals + totals

    # With one part, a thread takes each block through every stage while it is in the cache.
    # With several, all must finish a stage before any starts the next.
    every_stage = PREPARE | FIRST_PASS | FINISH | SECOND_PASS
    stages = every_stage if job.parts == 1 else PREPARE if job.first_pass else FINISH
    while stages <= every_stage:
        job.stages = stages
        count = job.blocks * job.parts if stages & (FIRST_PASS | SECOND_PASS) else job.blocks
        if parallel_for and count > 1:
            call(parallel_for, (0, count, 1, tasks, memory))
        else:
            call(tasks, (0, count, memory))
        stages *= 2

    doubtful = job.doubtful
    if job.commit and not doubtful:
        _per_channel(job.commit, job, 0, job.channels)
        if job.batches_tracked:
            counter_at(job.batches_tracked, 0).value += 1
    _free(memory)
    return DOUBTFUL if doubtful else DONE


@cache
def entry_points() -> tuple[Callable[..., int], int, int]:
    """`run_job` as Python calls it, without the GIL, and its last two arguments."""
    folder = Path(torch.__file__).with_name("lib")
    if (library := next(folder.glob("*torch_cpu.[sd]*"), None)) is None:
        raise OSError(f"{folder} holds no torch_cpu library")
    parallel_for: Any = ctypes.CDLL(
        str(library)
    ).torch_parallel_for  # in torch's stable C interface
    kind = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
    return (
        kind(c_function(run_job, int64(int64, int64, int64))),
        c_function(run_tasks, void(int64, int64, int64)),
        ctypes.cast(parallel_for, ctypes.c_void_p).value or 0,
    )

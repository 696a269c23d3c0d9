"""The Triton backend without a GPU: its plans, its choice of float32, and its machine code."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bn_lab
from bn_lab.kernels.gpu import plan
from bn_lab.kernels.gpu.plan import Work, make_plan
from tests.kernels.oracle import compare

triton = pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
H100_PROCESSORS = 132


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.builds(
        Work,
        outer=st.integers(1, 10**7),
        channels=st.integers(1, 5000),
        inner=st.one_of(st.just(1), st.integers(2, 10**6)),
        item_bytes=st.sampled_from([2, 4]),
        backward=st.booleans(),
    ),
    st.integers(1, 304),
)
def test_spans_cover_each_value_once_and_stay_short(work, processors):
    found = make_plan(work, processors)
    sizes, tile = found.sizes, found.tile
    assert sizes.lines * (1 if tile.rows else tile.width) == work.outer * work.inner
    assert (sizes.spans - 1) * sizes.span_lines < sizes.lines <= sizes.spans * sizes.span_lines
    assert sizes.span_lines <= plan.MOST_STEPS * tile.step
    assert found.finishers * tile.merge_channels == tile.channels
    assert (found.groups - 1) * tile.channels < work.channels <= found.groups * tile.channels


@pytest.mark.parametrize("shape", [(64, 3, 224 * 224), (64 * 224 * 224, 3, 1), (64, 2048, 49)])
def test_any_channel_count_fills_an_h100(shape):
    found = make_plan(Work(*shape, 2, backward=False), H100_PROCESSORS)
    assert found.groups * found.sizes.spans >= H100_PROCESSORS


@pytest.fixture
def fresh_backend():
    """The Triton backend, with nothing remembered from other tests or left for them."""
    from bn_lab.kernels.gpu import backend
    from bn_lab.nn import functional

    def forget():
        backend._launcher.cache_clear()
        functional._routes._known.clear()

    forget()
    with bn_lab.use_backend("triton"):
        yield backend
    forget()


@pytest.mark.parametrize("shape", [(700, 70), (20, 2, 4000)])
def test_triton_stages_in_three_launches_as_on_rocm(fresh_backend, monkeypatch, shape):
    from bn_lab.kernels.gpu import launching

    made, make = [], fresh_backend.Launcher
    monkeypatch.setattr(fresh_backend, "Launcher", lambda *a: made.append(make(*a)) or made[-1])
    monkeypatch.setattr(launching, "IN_ORDER", False)
    x, dy, residual = torch.randn(3, *shape).to(DEVICE, torch.bfloat16)
    compare(x, dy, relu=True, residual=residual)
    assert [len(launcher.schedule) for launcher in made] == [3, 3]


@pytest.mark.skipif(DEVICE != "cpu", reason="only the interpreter shows which way a program went")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_only_the_groups_that_need_it_work_in_float64(fresh_backend, monkeypatch, dtype):
    from bn_lab.kernels.gpu import backward, forward

    plans, groups = [], set()

    def watch(module):
        def fetch(tensor, span, done, last_use, tile, real=module.fetch):
            if any(tile is each.small_tile for each in plans):
                groups.add((module, int(span.c.handle.data.min())))
            return real(tensor, span, done, last_use, tile)

        monkeypatch.setattr(module, "fetch", fetch)

    def in_float64(x, dy, bias):
        groups.clear()
        y = bn_lab.batch_norm(x.requires_grad_(), None, None, None, bias, True, activation="relu")
        y.backward(dy)
        return groups

    watch(forward), watch(backward)
    monkeypatch.setattr(
        fresh_backend, "_cached_plan", lambda *a: plans.append(make_plan(*a)) or plans[-1]
    )
    x, dy = torch.randn(2, 300, 192).to(dtype)
    bias = torch.rand(192)
    bias[5], x[:, 7], dy[:, 9] = 12, 0, 0  # as in trained networks: a large β, and dead channels
    assert in_float64(x + 3, dy, bias) == set()
    bias[64], bias[128], dy[:, 128] = 1000, 9, 1
    large_beta = set() if dtype == torch.float32 else {(forward, 64)}
    assert in_float64(x + 3, dy, bias) == {(backward, 128), *large_beta}


@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_kernels_compile_to_wide_accesses_and_fit_their_registers(chip):
    # In a process of its own, because this one may have loaded the kernels for the interpreter.
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, __file__, chip], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    assert {kernel["kind"] for kernel in kernels} == set(plan.TUNINGS)
    for kernel in kernels:
        assert kernel["wide"] or kernel["vector_bytes"] < 16, kernel
        # Sums that arrive in any order would give other bits on every run.
        assert not kernel["float_atomics"], kernel
        # A few words outside the loops cost nothing. A tile is 32 bytes for each thread and tensor.
        assert kernel["spilled_bytes"] <= 128, kernel


def compiled_kernels(chip):
    """Compile what the backend would launch, for each kind of work and some fusions."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    from bn_lab.kernels.gpu import backend, launching
    from bn_lab.nn.arguments import make_call

    target = GPUTarget("cuda", 90, 32) if chip == "sm_90" else GPUTarget("hip", chip, 64)
    found = []

    def compile_instead(launcher, tensors, numbers):
        kernel = launcher.kernel
        tensors += (torch.zeros(1, dtype=torch.int32) if launcher.relayed else None,)
        for _, last_arguments in launcher.schedule:
            arguments = (*tensors, *numbers, *last_arguments)
            given = dict(zip(kernel.arg_names, arguments, strict=True))
            constants = {name: v for name, v in given.items() if v is None or name.isupper()}
            signature = {
                name: "constexpr" if name in constants
                else "fp64" if isinstance(value, float) else mangle_type(value)
                for name, value in given.items()
            }  # fmt: skip
            aligned = {
                (number,): [["tt.divisibility", 16]] for number, name in enumerate(signature)
                if signature[name][0] == "*" and name not in kernel.do_not_specialize_on_alignment
            }  # fmt: skip
            source = ASTSource(kernel, signature, constants, aligned)
            asm = triton.compile(source, target=target, options=launcher.options).asm
            facts = {"kernel": kernel.__name__, "kind": kind}
            facts["vector_bytes"] = given["TILE"].width * x.itemsize
            found.append(facts | (read_nvidia(asm) if chip == "sm_90" else read_amd(asm)))

    launching.Launcher.launch, launching.IN_ORDER = compile_instead, chip == "sm_90"
    backend.processors = lambda _device: H100_PROCESSORS
    cases = [
        ("rows", (64, 512, 7, 7), torch.bfloat16, "relu"),
        ("rows", (128, 64, 56, 56), torch.float16, "residual"),
        ("planes", (64, 2048, 7, 7), torch.bfloat16, "eval"),
        ("planes", (64, 1024, 14, 14), torch.float16, "mask"),
        ("planes", (64, 64, 56, 56), torch.float32, None),
    ]
    for kind, shape, dtype, use in cases:
        layout = torch.channels_last if kind == "rows" else torch.contiguous_format
        x, vector = torch.empty(shape, dtype=dtype, memory_format=layout), torch.ones(shape[1])
        residual = x if use == "residual" else None
        mask = torch.ones_like(x[:, 0], dtype=torch.bool) if use == "mask" else None
        vectors, relu = itertools.repeat(vector, 4), use and "relu"
        call = make_call(x, *vectors, use != "eval", 0.1, 1e-5, relu, residual, mask)
        _, statistics = backend.forward(x, residual, call)
        backend.backward(x, x, residual, statistics, call, True)
    return found


def read_nvidia(asm):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True
        )
    return {
        "wide": bool(re.search(r"ld\.global[.\w:]*\.(v4\.b32|v2\.b64)", asm["ptx"])),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "float_atomics": bool(re.search(r"\b(atom|red)\.\S*f(16|32|64)", asm["ptx"])),
    }


def read_amd(asm):
    return {
        "wide": "load_dwordx4" in asm["amdgcn"],
        "spilled_bytes": 4 * int(re.search(r"\.vgpr_spill_count: +(\d+)", asm["amdgcn"])[1]),
        "float_atomics": bool(re.search(r"_atomic_\w*f(16|32|64)", asm["amdgcn"])),
    }


if __name__ == "__main__":
    print(json.dumps(compiled_kernels(sys.argv[1])))

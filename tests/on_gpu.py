"""The layer's tests on a GPU, and then the benchmark:  python -m tests.on_gpu

It needs the `gpu` and `test` extras. The benchmark's results replace book/data/gpu.json, or go to
the file that the first argument names.
"""

import subprocess
import sys

import torch

from bn_lab.cli import main

TESTS = ["tests/kernels", "tests/nn"]

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU. Without one, `make test` runs the kernels in an interpreter.")
    # Compiling takes most of the time, so the tests run side by side.
    options = ["-q", "-n", "logical", "--dist", "worksteal", "-k", "triton or test_gpu_device"]
    if subprocess.run([sys.executable, "-m", "pytest", *options, *TESTS]).returncode:
        sys.exit("The tests failed, so nothing was timed.")
    out = sys.argv[1] if len(sys.argv) > 1 else "book/data/gpu.json"
    sys.exit(main(["bench", "--suite", "all", "--device", "cuda", "--out", out]))

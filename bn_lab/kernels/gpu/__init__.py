"""The GPU backend: Triton kernels, for CUDA and ROCm tensors or for Triton's interpreter.

Each direction is one launch with three kinds of program. *Summers* add up a span each, *finishers*
merge those sums into coefficients, and *writers* apply them. Read the files in this order:

- `plan`: how a batch is divided into groups and spans. It needs no Triton.
- `tiles`: where a span's values lie, and loading and storing them.
- `relay`: which part a program plays, and how it waits for those before it.
- `channels`: the numbers kept for each channel, and the coefficients of y.
- `forward`, `backward`: the two kernels.
- `launching`, `backend`: the host's side.
"""

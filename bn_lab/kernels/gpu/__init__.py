"""The GPU backend: Triton kernels, for CUDA and ROCm tensors or for Triton's interpreter.

A *team* of programs takes one *group* of channels at a time. Each member sums its own share of the
values, the team meets, and each member writes the share that it has just read, which its cache
still holds. Read the files in this order:

- `plan`: how a batch is divided into groups, teams and shares. It needs no Triton.
- `tiles`: where a program's values lie, and loading and storing them.
- `team`: the meeting, and the sums that members leave for each other.
- `channels`: the numbers kept for each channel, and the coefficients of y.
- `forward`, `backward`: the two kernels.
- `launching`, `backend`: the host's side.
"""

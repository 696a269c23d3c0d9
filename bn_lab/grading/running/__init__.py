"""Running a learner's code. Nothing here knows a right answer, so all of it may share a process
with that code.

`notebook` runs cells from top to bottom, which `statements` cuts up and `magics` translates.
`attempts` calls an answer on its inputs, under a `clock`, in fixed `surroundings`, and `watching`
what it hands its work to.
"""

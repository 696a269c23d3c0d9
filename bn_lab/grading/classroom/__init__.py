"""Grading files that students hand in. Student code never runs in the process that scores it.

One file: `work` reads it, and `supervisor` runs it in a `worker`, inside a `sandbox` and under a
`watchdog`. They talk over the `wire`.

A class: `course` leads. `submissions` finds each student's files (`archives`, `owners`, `sites`),
`marking` grades one student, and `store` keeps the grades. `sheet`, `reports` and `gradebooks`
write them out.

Other graders: `exports` writes the sets for them, and `nbgrader` and `gradescope` run inside them.
"""

"""Explaining a wrong answer.

`slips` finds the known mistakes that give the same results. Failing that, `patterns` looks at how
the results differ from the right ones. `errors` explains exceptions, and `showing` prints values.
"""

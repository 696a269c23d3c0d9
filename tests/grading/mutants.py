"""Small changes to a solution: an operator, an axis, a constant, a comparison or a name."""

import ast
import copy
from collections import Counter

_OPERATORS = {
    ast.Add: [ast.Sub], ast.Sub: [ast.Add], ast.Mult: [ast.Div, ast.Add], ast.Pow: [ast.Mult],
    ast.Div: [ast.Mult, ast.FloorDiv], ast.FloorDiv: [ast.Mult, ast.Div], ast.MatMult: [ast.Mult],
    ast.BitOr: [ast.BitAnd], ast.BitAnd: [ast.BitOr], ast.And: [ast.Or], ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.Gt], ast.LtE: [ast.Lt, ast.GtE], ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE], ast.Eq: [ast.NotEq, ast.LtE, ast.GtE],
    ast.NotEq: [ast.Eq, ast.Lt, ast.Gt], ast.In: [ast.NotIn], ast.NotIn: [ast.In],
}  # fmt: skip
_NAMES = {
    "any": ["all"], "all": ["any"], "mean": ["sum"], "sum": ["mean"], "var": ["std"],
    "std": ["var"],
    "ceil": ["floor", "round"], "floor": ["ceil"], "rint": ["floor", "trunc"], "sqrt": ["abs"],
    "min": ["max"], "max": ["min"], "prod": ["sum"], "isfinite": ["isreal"], "arctan": ["arcsin"],
    "float64": ["float32"], "float16": ["float32"], "reversed": ["list"], "unique": ["sort"],
}  # fmt: skip


def mutants(source, starter):
    """Each mutant's source, by the line that it changes. What is handed out is left alone."""
    tree, handed_out = ast.parse(source), {line.strip() for line in starter.splitlines()}
    lines, before, seen = source.splitlines(), ast.unparse(tree).splitlines(), Counter()
    # To reshape, any negative size is the unknown one.
    reshapes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and "reshape" in ast.unparse(node.func)[-7:]
    ]
    unknown = [a.operand for call in reshapes for a in call.args if isinstance(a, ast.UnaryOp)]
    for number, node in enumerate(ast.walk(tree)):
        if (
            node in unknown
            or not hasattr(node, "lineno")
            or lines[node.lineno - 1].strip() in handed_out
        ):
            continue
        for changed in _changes(node):
            mutant = copy.deepcopy(tree)
            target = list(ast.walk(mutant))[number]
            target.__class__, target.__dict__ = type(changed), vars(changed)
            text = ast.unparse(ast.fix_missing_locations(mutant))
            new = [a.strip() for a, b in zip(text.splitlines(), before, strict=False) if a != b]
            seen[text] += 1
            if new and seen[text] == 1:
                yield new[0], text


def _changes(node):
    def but(**fields):
        changed = copy.deepcopy(node)
        vars(changed).update(fields)
        return changed

    if isinstance(node, ast.BinOp | ast.AugAssign | ast.BoolOp):
        yield from (but(op=other()) for other in _OPERATORS.get(type(node.op), ()))
    if isinstance(node, ast.BinOp):
        yield from map(copy.deepcopy, (node.left, node.right))
    if isinstance(node, ast.BoolOp):
        yield from map(copy.deepcopy, node.values)
    if isinstance(node, ast.UnaryOp):
        yield copy.deepcopy(node.operand)
    if isinstance(node, ast.Compare):
        yield from (but(ops=[other()]) for other in _OPERATORS.get(type(node.ops[0]), ()))
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield but(value=not node.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        large = abs(node.value) > 1e6
        values = [node.value * 10] if large else [node.value + 1, node.value - 1]
        yield from (but(value=value) for value in values)
    if isinstance(node, ast.Call):
        field = "attr" if isinstance(node.func, ast.Attribute) else "id"
        for name in _NAMES.get(getattr(node.func, field, None), ()):
            yield (changed := but(), setattr(changed.func, field, name))[0]
        for keyword in node.keywords:
            yield but(keywords=[each for each in node.keywords if each is not keyword])
    if isinstance(node, ast.Attribute) and node.attr.startswith("float"):
        yield from (but(attr=name) for name in _NAMES.get(node.attr, ()))

"""Finds the operators of a named method, to plant a bug there or to guess at its fix."""

import ast
import re
from dataclasses import dataclass

ALTERNATIVES = {
    "<": ("<=", ">"),
    "<=": ("<", ">="),
    ">": (">=", "<"),
    ">=": (">", "<="),
    "+": ("-", "*"),
    "-": ("+", "*"),
    "*": ("+", "-"),
    "+=": ("-=", "*="),
    "-=": ("+=", "*="),
    "in": ("not in",),
    "not in": ("in",),
    "is": ("is not",),
    "is not": ("is",),
}


@dataclass(frozen=True, order=True)
class Operator:
    line: int
    column: int
    text: str

    def replaced(self, source: str, text: str) -> str:
        lines = source.splitlines(keepends=True)
        line = lines[self.line - 1]
        lines[self.line - 1] = line[: self.column] + text + line[self.column + len(self.text) :]
        return "".join(lines)


def operators_of(source: str, method: str) -> list[Operator]:
    """Those of `Class.method` that have alternatives, in reading order."""
    scope: ast.AST = ast.parse(source)
    for name in method.split("."):
        children = ast.iter_child_nodes(scope)
        scope = next(child for child in children if getattr(child, "name", None) == name)
    lines = source.splitlines()
    found = (_operator_of(node, lines) for node in ast.walk(scope))
    return sorted(each for each in found if each and each.text in ALTERNATIVES)


def _operator_of(node: ast.AST, lines: list[str]) -> Operator | None:
    # The tree has no positions for operators, only for what stands on each side.
    match node:
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            pass
        case ast.AugAssign(target, _, right):
            left = target
        case _:
            return None
    if left.end_lineno != right.lineno or left.end_col_offset is None:
        return None
    between = re.compile(r"[^\s()]+( not| in)?")
    found = between.search(lines[right.lineno - 1], left.end_col_offset, right.col_offset)
    return Operator(right.lineno, found.start(), found.group()) if found else None

"""Which variables a run of statements needs, and which it binds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from gapline.edits.syntax import PythonFile


@dataclass
class Flow:
    """Each name is kept with its first mention."""

    needed: dict[str, cst.Name] = field(default_factory=dict)  # it may be read before the statements have bound it
    bound: dict[str, cst.Name] = field(default_factory=dict)
    always_bound: set[str] = field(default_factory=set)


def flow_of(file: PythonFile, statements: Sequence[Any]) -> Flow:
    flow = Flow()
    flow.always_bound = _follow(file, statements, set(), flow)
    return flow


def _follow(file: PythonFile, statements: Sequence[Any], bound: set[str], flow: Flow) -> set[str]:
    """Gives the names that are bound after them, whichever way they go."""
    bound = set(bound)
    for statement in statements:
        if isinstance(statement, cst.SimpleStatementLine):
            bound = _follow(file, statement.body, bound, flow)
            continue
        names = [
            name
            for name in file.variables_in(*file.head_of(statement))
            if not isinstance(file.owner(name), cst.BaseComp | cst.Lambda)
        ]
        for name in filter(file.is_read_here, names):
            if name.value not in bound:
                flow.needed.setdefault(name.value, name)
        own = {name.value: flow.bound.setdefault(name.value, name) for name in names if file.is_bound_here(name)}
        if isinstance(statement, cst.FunctionDef | cst.ClassDef):
            bound.add(statement.name.value)
        elif isinstance(statement, cst.BaseCompoundStatement):
            inside = _follow(file, getattr(statement.body, "body", []), bound | own.keys(), flow)
            other = getattr(statement, "orelse", None)
            otherwise = _follow(
                file, [other] if isinstance(other, cst.If) else other.body.body if other else [], bound, flow
            )
            bound = (
                inside
                if isinstance(statement, cst.With)
                else inside & otherwise
                if isinstance(statement, cst.If)
                else bound
            )
        else:
            bound |= own.keys()
    return bound


def bound_before(file: PythonFile, statement: Any) -> set[str]:
    """In its own function, whichever way led to it."""
    bound, node = set[str](), statement
    for outer in file.around(statement):
        if isinstance(outer, cst.IndentedBlock | cst.Module):
            bound |= flow_of(file, outer.body[: list(outer.body).index(node)]).always_bound
        elif isinstance(outer, cst.For | cst.With | cst.FunctionDef):
            bound |= {name.value for name in file.variables_in(*file.head_of(outer)) if file.is_bound_here(name)}
            if isinstance(outer, cst.FunctionDef):
                break
        node = outer
    return bound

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
        own = _note_names(file, statement, bound, flow)
        if isinstance(statement, cst.FunctionDef | cst.ClassDef):
            bound.add(statement.name.value)
        elif isinstance(statement, cst.BaseCompoundStatement):
            bound = _follow_blocks(file, statement, bound, own, flow)
        else:
            bound |= own
    return bound


def _note_names(file: PythonFile, statement: Any, bound: set[str], flow: Flow) -> set[str]:
    """Those of its head. Gives the ones that it binds."""
    own = set()
    for name in file.variables_in(*file.head_of(statement)):
        if isinstance(file.owner(name), cst.BaseComp | cst.Lambda):
            continue
        if file.is_read_here(name) and name.value not in bound:
            flow.needed.setdefault(name.value, name)
        if file.is_bound_here(name):
            flow.bound.setdefault(name.value, name)
            own.add(name.value)
    return own


def _follow_blocks(file: PythonFile, statement: Any, bound: set[str], own: set[str], flow: Flow) -> set[str]:
    if isinstance(statement, cst.Match):  # whose cases are all in its head
        return bound
    after_body = _follow(file, statement.body.body, bound | own, flow)
    other = getattr(statement, "orelse", None)
    otherwise = [other] if isinstance(other, cst.If) else other.body.body if other else []
    after_else = _follow(file, otherwise, bound, flow)
    if isinstance(statement, cst.With):
        return after_body
    return after_body & after_else if isinstance(statement, cst.If) else bound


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

"""Picks a batch's rows with one compiled call.

images[start : start + size]      →      take(images, slice(start, start + size))
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.purity import is_jitted
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below

_INDEXING = "jax/_src/numpy/indexing.py"
_INDEX_NS, _LEAST_GAIN = 100_000, 0.05  # about what JAX takes for one, and the share of a step that is worth a try
_TAKE = """

def {name}(
    array,
    rows,
    gather={jax}.jit(lambda array, rows: array[rows]),
    part={jax}.jit({jax}.lax.dynamic_slice_in_dim, static_argnums=2),
):
    # Outside jax.jit, JAX works out an index anew each time, which takes ten times as long.
    if isinstance(array, {jax}.Array) and isinstance(rows, slice) and rows.step is None:
        start, stop, _ = rows.indices(len(array))
        return part(array, start, max(stop - start, 0))
    are_numbers = type(rows) is int or getattr(rows, "dtype", bool) != bool
    return gather(array, rows) if isinstance(array, {jax}.Array) and are_numbers else array[rows]
"""


def offers(evidence: Evidence) -> Iterator[Edit]:
    named = [line for lead in evidence.leads if _INDEXING in lead.frames for line in lead.lines]
    editings = {path: Editing(evidence, evidence.sources, path) for path in evidence.paths}
    lines = [line for line in named if _rows_picked_at(editings[line.path], line.number)]
    seen = [line for line in map(SourceLine.parse, evidence.observed.lines) if line.path in editings]
    picked = {line: _rows_picked_at(editings[line.path], line.number) for line in seen}
    sure = [line for line in seen if any(editings[line.path].held(each.value).kind for each in picked[line])]
    cost_ns = sum(editings[line.path].visits(line.number) * len(picked[line]) for line in sure) * _INDEX_NS
    if lines or (evidence.leads and cost_ns > _LEAST_GAIN * evidence.step_ns * evidence.observed.steps):
        lines = list(dict.fromkeys([*lines, *sure]))
        apply = partial(rewritten_at, evidence, lines, _compile)
        yield Edit("Pick the rows with one compiled call", lines[0], Grade.IDENTICAL, apply, stage=Stage.LAUNCHES)


def _rows_picked_at(editing: Editing, line: int) -> dict[cst.Subscript, str]:
    """`x[rows]` or `x[rows, ...]`, each with the code of its rows."""
    file, statement, found = editing.file, editing.file.statement_at(line), {}
    if is_jitted(file, function := file.function_of(statement)) or editing.function_facts(function).in_library_call:
        return {}
    if "dynamic_slice_in_dim" in file.code(function or statement):  # as the function that this edit adds has
        return {}
    for node in (each for part in file.head_of(statement) for each in below(part, cst.Subscript)):
        takes_whole_rows = all(file.code(each.slice).strip() in ("...", ":") for each in node.slice[1:])
        is_read = not file.is_stored_to(node) and not file.code(node.value).endswith(".at")
        is_an_array = editing.held(node.value).kind in ("jax", "")
        if takes_whole_rows and is_read and is_an_array and (rows := _rows(editing, node)):
            found[node] = rows
    return found


def _rows(editing: Editing, node: cst.Subscript) -> str:
    """An array of numbers, or else a slice or a number that changes, of what is surely JAX's."""
    file, index = editing.file, node.slice[0].slice
    rows: Any = getattr(index, "value", None)
    if rows and editing.held(rows).shape:
        return "" if editing.held(rows).is_a_mask else file.code(rows)
    helds = [editing.held(name) for name in file.variables_in(index)]
    if editing.held(node.value).kind != "jax" or not any(each.kind == "int" and not each.same for each in helds):
        return ""
    if isinstance(index, cst.Slice):
        bounds = ", ".join(file.code(each) if each else "None" for each in (index.lower, index.upper))
        return "" if index.step else f"slice({bounds})"
    return file.code(rows)


def _compile(editing: Editing, lines: list[int]) -> None:
    name, file = editing.new_name("take", "take_rows"), editing.file
    if not (picked := {node: rows for line in lines for node, rows in _rows_picked_at(editing, line).items()}):
        raise Refusal("another edit has changed those lines")
    for node, rows in picked.items():
        editing.replace(node, f"{name}({file.code(node.value)}, {rows})")
    editing.insert_after_imports(_TAKE.format(name=name, jax=editing.module_name("jax")))

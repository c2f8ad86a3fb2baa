"""Edits of programs that use JAX."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits import constants, readbacks, reductions, round_trips, waits
from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below
from gapline.libraries.jax.edits import compiling

SPELLING = Spelling(
    "jax",
    arrays="jax.numpy",
    array_type="jax.Array",
    downloads=frozenset({"numpy.asarray", "numpy.array", "jax.device_get"}),
    uploads=frozenset({"jax.numpy.asarray", "jax.numpy.array", "jax.device_put"}),
    waits=frozenset({".block_until_ready", "jax.block_until_ready"}),
    summed="{0}.astype(float)",
    sums_in_float32=True,
    in_numpy="NUMPY.asarray({})",
)
_INDEXING = "jax/_src/numpy/indexing.py"
_TAKE = """

def {name}(array, rows, compiled={jax}.jit(lambda array, rows: array[rows])):
    # Outside jax.jit, JAX works out such an index anew each time, in a dozen launches.
    is_a_gather = isinstance(array, {jax}.Array) and getattr(rows, "dtype", bool) != bool
    return compiled(array, rows) if is_a_gather else array[rows]
"""


def _host_arguments(editing: Editing, line: int) -> list[cst.Name]:
    calls = [call for call in editing.file.calls_at(line) if editing.held(call.func).kind == "jitted"]
    names = [each.value for call in calls for each in call.args if isinstance(each.value, cst.Name)]
    return [name for name in names if editing.held(name).kind == "numpy" and editing.held(name).same]


def _uploads(evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of("jax"):
        if _host_arguments(Editing(evidence, evidence.sources, line.path), line.number):
            apply = partial(_upload_once, evidence, line)
            yield Edit("Upload the array once, before the steps", line, Grade.IDENTICAL, apply, stage=Stage.COPIES)


def _upload_once(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    jax = editing.module_name("jax")
    for name in _host_arguments(editing, editing.now(line)):
        anchor, new = constants.before_the_steps(editing, name), editing.new_name(f"{name.value}_on_gpu")
        constants.require_constant(editing, name, anchor, [name])
        comment = "# Uploaded once. JAX would copy a NumPy array in every call."
        editing.insert_before(anchor, f"{comment}\n{new} = {jax}.device_put({name.value})")
        editing.replace(name, new)
    return editing.done()


def _gathers(evidence: Evidence) -> Iterator[Edit]:
    leads = [lead for lead in evidence.leads if _INDEXING in lead.frames]
    editings = {line: Editing(evidence, evidence.sources, line.path) for lead in leads for line in lead.lines}
    if lines := [line for line, editing in editings.items() if _rows_picked_at(editing, line.number)]:
        apply = partial(rewritten_at, evidence, lines, _compile_gathers)
        yield Edit("Pick the rows with one compiled call", lines[0], Grade.IDENTICAL, apply, stage=Stage.LAUNCHES)


def _rows_picked_at(editing: Editing, line: int) -> list[tuple[cst.Subscript, cst.BaseExpression]]:
    """`x[rows]` or `x[rows, ...]`, by an array of numbers."""
    file, found = editing.file, []
    for node in (each for part in file.head_of(file.statement_at(line)) for each in below(part, cst.Subscript)):
        rows, rest = getattr(node.slice[0].slice, "value", None), [file.code(each.slice) for each in node.slice[1:]]
        if rows and rest in ([], ["..."]) and editing.held(node.value).kind in ("jax", ""):
            held = editing.held(rows)
            found += [(node, rows)] if held.shape and not held.is_a_mask and not file.is_stored_to(node) else []
    return found


def _compile_gathers(editing: Editing, lines: list[int]) -> None:
    name, code = editing.new_name("take", "take_rows"), editing.file.code
    if not (picked := dict(each for line in lines for each in _rows_picked_at(editing, line))):
        raise Refusal("another edit has changed those lines")
    for node, rows in picked.items():
        editing.replace(node, f"{name}({code(node.value)}, {code(rows)})")
    editing.insert_after_imports(_TAKE.format(name=name, jax=editing.module_name("jax")))


EDITORS = (
    *(partial(each.offers, SPELLING) for each in (constants, round_trips, reductions, waits, readbacks)),
    _uploads,
    compiling.offers,
    _gathers,
)

"""Edits of programs that use JAX."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits import constants, rare_downloads, readbacks, reductions, round_trips, waits
from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.libraries.jax.edits import compiling, indexing, tracing

SPELLING = Spelling(
    "jax",
    arrays="jax.numpy",
    array_type="jax.Array",
    downloads=frozenset({"numpy.asarray", "numpy.array", "jax.device_get"}),
    uploads=tracing.UPLOADS,
    waits=frozenset({".block_until_ready", "jax.block_until_ready"}),
    summed="{0}.astype(float)",
    sums_in_float32=True,
    in_numpy="NUMPY.asarray({})",
)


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


EDITORS = (
    partial(rare_downloads.offers, SPELLING),
    *(partial(each.offers, SPELLING) for each in (constants, round_trips, reductions, waits, readbacks)),
    _uploads,
    compiling.offers,
    indexing.offers,
)

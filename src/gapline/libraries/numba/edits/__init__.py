"""Edits of programs that use Numba, outside their kernels."""

from functools import partial
from pathlib import Path

from gapline.edits import constants, rare_downloads, reductions, round_trips, waits
from gapline.edits.graphs import from_a_trace
from gapline.edits.spelling import Spelling
from gapline.libraries.numba.edits import host_arrays, launches

SPELLING = Spelling(
    "numba",
    arrays="cupy",
    array_type="cupy.ndarray",
    downloads=frozenset({".copy_to_host"}),
    uploads=frozenset({"numba.cuda.to_device"}),
    allocations=frozenset({"numba.cuda.device_array", "numba.cuda.device_array_like", "numba.cuda.pinned_array"}),
    waits=frozenset({"numba.cuda.synchronize", ".synchronize"}),
)
_GRAPHS = from_a_trace.InPlaceRules(
    SPELLING, Path(__file__).with_name("cuda_graph.py"), fewest_launches=1, on_the_gpu=("numba", "cupy"), most_memory=1
)

EDITORS = (
    partial(rare_downloads.offers, SPELLING),
    *(partial(each.offers, SPELLING) for each in (constants, round_trips, reductions, waits)),
    host_arrays.offers,
    launches.offers,
    partial(from_a_trace.offers, _GRAPHS),
)

"""Edits of programs that use CuPy."""

from functools import partial
from pathlib import Path

from gapline.edits import (
    constants,
    invariants,
    masked_stores,
    rare_downloads,
    readbacks,
    reductions,
    round_trips,
    waits,
)
from gapline.edits.graphs import from_a_trace
from gapline.edits.graphs.enablers import Enabler
from gapline.edits.spelling import Spelling
from gapline.libraries.cupy.edits import fusions

SPELLING = Spelling(
    "cupy",
    arrays="cupy",
    array_type="cupy.ndarray",
    downloads=frozenset({".get", "cupy.asnumpy"}),
    uploads=frozenset({"cupy.asarray", "cupy.array"}),
    allocations=frozenset({"cupyx.empty_pinned"}),
    waits=frozenset({".synchronize", "cupy.cuda.Stream.null.synchronize", "cupy.cuda.runtime.deviceSynchronize"}),
    copied="{0}.copy()",
    summed="{0}.astype(float)",
)
_GRAPHS = from_a_trace.InPlaceRules(
    SPELLING,
    Path(__file__).with_name("cuda_graph.py"),
    fewest_launches=3,
    on_the_gpu=("cupy",),
    enablers=(Enabler(partial(masked_stores.lines, SPELLING), partial(masked_stores.rewritten, SPELLING)),),
    for_products=Path(__file__).with_name("products.py"),
)
EDITORS = (
    partial(rare_downloads.offers, SPELLING),
    *(partial(each.offers, SPELLING) for each in (constants, masked_stores, round_trips, reductions, waits, readbacks)),
    partial(from_a_trace.offers, _GRAPHS),
    fusions.offers,
    partial(invariants.offers, "cupy"),  # after fusing, which makes some of them cost nothing
)

"""What to do about each pattern, in CuPy's terms."""

from gapline.libraries import Advice
from gapline.libraries.cupy import ASSIGNING_BY_A_MASK, COMPILING, LIBRARY
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import pick

_RECOMPILING = "CuPy compiles a kernel for each new source. Make it once, and pass what varies as arguments."


def _assigns(step: StepProfile, match: Match) -> bool:
    calls = step.calls
    using_the_count = calls.next_with(calls.kernel_named(LIBRARY.using_a_count))[match.calls]
    return bool(pick(calls.kernel_named(ASSIGNING_BY_A_MASK), using_the_count, False).mean() > 0.5)


ADVICE = {
    "round_trip": (Advice("Keep the data in a CuPy array between steps, in place of `.get()` and `cp.asarray()`."),),
    "download_to_reduce": (Advice("Reduce the array with CuPy, and read only the result, as in `float(x.max())`."),),
    "readback_in_loop": (
        Advice("{mask} Assign with `cp.copyto(x, value, where=mask)`.", "mask", when=_assigns),
        Advice(
            "{mask} Keep the shape fixed with `cp.where(mask, x, 0)`, where a mask of rows is "
            "`cp.broadcast_to(rows[:, None], x.shape)`. {rows}",
            "mask",
        ),
        Advice(
            "`float()`, `int()`, `if`, `print` and `.get()` all wait for the GPU. Keep the value in a CuPy array "
            "{later}"
        ),
    ),
    "pageable_copy": (
        Advice("{straight} `x.get(out=frames[i])`. {first_use}", "stored"),
        Advice(
            "`cp.asarray` first copies a plain NumPy array into a pinned buffer, on the host. Make the data in an "
            "array from `cupyx.empty_pinned`, which is uploaded as it is. {before_writing}",
            "staged",
        ),
        Advice("Make these small arrays once, before the loop, or pass plain numbers in their place.", "small"),
        Advice(
            "Allocate the host array once with `cupyx.empty_pinned`, and copy with `x.get(out=host, blocking=False)`. "
            "Wait with `cp.cuda.get_current_stream().synchronize()` {before_reading}",
            "download",
        ),
        Advice(
            "Allocate the host array once with `cupyx.empty_pinned`, and copy with `x.set(host, stream)`{same_stream} "
            "{before_writing}"
        ),
    ),
    "alloc_in_loop": (
        Advice(
            "Let CuPy's memory pool serve these arrays: no `set_allocator(None)`, `runtime.malloc` or "
            "`free_all_blocks()` in the loop."
        ),
    ),
    "sync_in_loop": (
        Advice(
            "Call `synchronize()` once, after the loop. A stream keeps its own order, and `stream.wait_event(event)` "
            "orders two streams without stopping the host."
        ),
    ),
    "host_bound": (Advice(_RECOMPILING, "compiling", frames=COMPILING), Advice(_RECOMPILING, "compiling")),
    "launch_bound": (
        Advice(
            "Join the element-wise operations with `cupy.fuse`. CuPy refuses to capture this loop in a graph, as it "
            "calls cuBLAS, cuSPARSE, cuSOLVER or cuRAND. If that is only for dense matrix products, `gapline fix` can.",
            "fusable",
        ),
        Advice(
            "{only}Make a graph: inside `with cp.cuda.Stream(non_blocking=True) as stream:`, as the default stream "
            "cannot be captured, put the launches between `stream.begin_capture()` and `graph = "
            "stream.end_capture()`. Run them with `graph.launch()`, outside that block. {same_memory}, and keep that "
            "stream for the capture alone. A step that makes new arrays of its state must end by copying them into "
            "the old ones, or each launch repeats the first. {outside}{changes}",
            "|piece",
        ),
    ),
    "atomic_contention": (
        Advice("Leave it to CuPy's own reductions, such as `cp.sum`, `cp.bincount` or a `cp.ReductionKernel`.", ".*"),
    ),
    "uncoalesced_access": (
        Advice(
            "Give it arrays that are all contiguous in the same order, as from `cp.ascontiguousarray(a)` outside the "
            "loop, and index a `raw` one by `i` itself.",
            ".*",
        ),
    ),
    "unfused_elementwise": (Advice("Put these operations in one function, and decorate it with `@cupy.fuse`."),),
    "double_precision": (Advice('Make the arrays with `dtype="float32"`, as CuPy\'s default is float64. {accuracy}'),),
    "full_precision": (Advice("Set `CUPY_TF32=1` in the environment. {tf32}"),),
}

"""The host reads a value back from the GPU in every iteration, and so waits for all the work before it.

The read is often hidden: in an `if`, a `print`, a boolean mask, or a library's check of its arguments.

    total += loss.item()     →      total += loss.detach()
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import byte_size, duration
from gapline.patterns.shared import copies
from gapline.patterns.shared.pattern import Advice, Match, Pattern, Switch, Unclaimed
from gapline.simulate.calls import CallKind
from gapline.simulate.graph import Graph
from gapline.steps.origins import Blame
from gapline.steps.processes import SCALAR_BYTES
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, distinct, pick

# The kernels with which CuPy and PyTorch count a mask, and those that then use the count.
_COUNTS_A_MASK = (
    r"cupy_(?:scan|bsum|copy__bool_bool)|DeviceScan|DeviceReduce|DeviceCompactInit|DeviceSelect|write_indices"
)
_USES_A_COUNT = r"getitem_mask|scatter_\w+_mask|cupy_nonzero|DeviceCompactInit|DeviceSelect"
_USES_POSITIONS = r"getitem_mask|scatter_\w+_mask|index_elementwise_kernel|indexing_backward_kernel"
_MOST_CALLS_FOR_POSITIONS = 32
_DISTRIBUTIONS = r"torch/distributions/distribution\.py:(?:Distribution\.)?(?:__init__|_validate_sample)$"
_METRICS = r"torchmetrics/.*:\w*_validation$"
_COMPILED = r"torch/_dynamo/eval_frame\.py:(?:_TorchDynamoContext|OptimizedModule|compile_wrapper)"
_MASK = "A boolean mask, `nonzero` and `unique` wait to learn the size of their result. Keep the shape fixed: "
_TO_SUM = "to sum (for a mean, divide by `mask.sum()`)"
_LATER = "and read it after the loop, or only every so many steps."
UNCHECKED_DISTRIBUTIONS = Switch(
    "`validate_args=False` in `torch.distributions`",
    "Make each distribution with `validate_args=False`.",
    "force(torch.distributions.Distribution, '__init__', validate_args=False)",
)
UNCHECKED_METRICS = Switch(
    "`validate_args=False` in torchmetrics",
    "Make each metric with `validate_args=False`.",
    "torchmetrics.Metric.validate_args = property(lambda metric: False, lambda metric, given: None)",
    module="torchmetrics",
)


class ReadbackInLoop(Pattern):
    name = "readback_in_loop"
    title = "A readback in a loop"
    priority = 30
    gate_count = "downloads"
    advice = (
        Advice(
            "`torch.distributions` checks its arguments on the host. Pass `validate_args=False`, or call "
            "`torch.distributions.Distribution.set_default_validate_args(False)` once.",
            frames=_DISTRIBUTIONS,
            switch=UNCHECKED_DISTRIBUTIONS,
        ),
        Advice(
            "torchmetrics checks its inputs on the host. Make the metric with `validate_args=False`.",
            frames=_METRICS,
            switch=UNCHECKED_METRICS,
        ),
        Advice(
            "`torch.linalg` reads its error flag back. Call the variant that ends in `_ex`, such as "
            "`torch.linalg.solve_ex`, `inv_ex` or `cholesky_ex`, and look at its `info` later.",
            operator="_linalg_check_errors",
        ),
        Advice(
            "`generate` asks after each token whether it is done, which no setting turns off. A larger batch spreads "
            "that wait over more tokens.",
            frames=r"transformers/generation/",
            when=lambda step, match: not step.origins.inside(r"/modeling_\w+\.py:")[0][match.calls].any(),
        ),
        Advice(
            f"{_MASK}`cp.where(mask, x, 0)` {_TO_SUM}, `cp.copyto(x, value, where=mask)` to assign.", "mask", "cupy"
        ),
        Advice(
            f"{_MASK}`torch.where(mask, x, 0)` {_TO_SUM}, `x.masked_fill_(mask, value)` to assign.", "mask", "torch"
        ),
        Advice("Keep the shape fixed, so that the host need not learn how many elements were selected.", "mask"),
        Advice(
            "An `if` or `.item()` on a tensor breaks the compiled graph here, and waits for the GPU. Compute both "
            "sides "
            "and choose with `torch.where`, or drop the test. `torch.compile(fullgraph=True)` then proves that no "
            "break is left.",
            "graph_break",
        ),
        Advice(
            "The loop reads an array one element at a time. Copy all of it once, as with `.tolist()`, or do the loop's "
            "work on the GPU in one call, as with `.sum()`.",
            "elements",
        ),
        Advice(
            "`float()`, `int()`, `if`, `print` and `.get()` all wait for the GPU. Keep the value in a CuPy array "
            f"{_LATER}"
            " A test for convergence can run every 50th iteration.",
            library="cupy",
        ),
        Advice(
            "Indexing a device array and `copy_to_host()` wait for the GPU. Collect the values in a device array "
            "and copy that after the loop, or only every so many steps.",
            library="numba",
        ),
        Advice(
            "`.item()`, `float()`, `if`, `print` and `.cpu()` all wait for the GPU. Keep `value.detach()` on the "
            f"GPU {_LATER}",
            library="torch",
        ),
        Advice(
            f"`float()`, `if`, `print` and `np.asarray()` all wait for the GPU. Keep the value as a JAX array {_LATER}",
            library="jax",
        ),
        Advice(
            f"Keep the value on the GPU {_LATER} If the host needs each one, copy it to pinned memory with "
            "`cudaMemcpyAsync`, and a step later wait for it and use it."
        ),
    )
    assumes: ClassVar = {
        "": "the host does not need the value at once",
        "mask": "the code can do without the count, and its other kernels take as long as now",
        "elements": "one copy serves, and the loop still goes through the elements on the host",
        "graph_break": "the two sides of the break become one graph, whose kernels take as long as now",
        "validation": "the arguments are valid, so that the checks can go",
    }

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        calls = step.calls
        small, scalars = calls.bytes < copies.SMALL_BYTES, calls.bytes <= SCALAR_BYTES
        reads = unclaimed.calls & copies.blocking_downloads(step) & (small | ~calls.pageable)
        if not step.calls.computes.any() and step.repeats(rows := np.flatnonzero(reads & scalars), reads):
            # Each element takes a library two calls, one to index and one to copy, and the first stays.
            waits = self._waits(step, rows, unclaimed)
            yield Match(rows, "elements", waits, np.isin(np.arange(len(calls)), [*rows, *waits]) / 2)
        for frames in (_DISTRIBUTIONS, _METRICS):
            inside, cpu = step.origins.inside(frames)
            if step.repeats(rows := np.flatnonzero(reads & inside)):
                yield Match(rows, "validation", np.flatnonzero(unclaimed.calls & inside & ~reads), cpu)
                reads = reads & ~inside
        counting, using = calls.kernel_named(_COUNTS_A_MASK), calls.kernel_named(_USES_A_COUNT)
        masks = reads & small & pick(using, calls.next_with(step.calls.computes & (using | ~counting)), False)
        for rows in _with_their_backward(step, masks):
            extras = distinct(self._waits(step, rows, unclaimed), _counting(step, rows, unclaimed))
            yield Match(rows, "mask", extras, copies.library_time(step, distinct(rows, extras)))
        for rows in filter(step.repeats, step.sites(reads & ~masks)):
            waits = self._waits(step, rows, unclaimed)
            if step.origins.inside(_COMPILED)[0][rows].mean() > 0.5:
                yield Match(rows, "graph_break", waits, _around_a_break(step, rows))
            else:  # the CPU time around the readback stays, as the value must now be kept on the GPU
                yield Match(rows, "", waits, copies.waiting_time(step, rows))

    def _waits(self, step: StepProfile, rows: Array, unclaimed: Unclaimed) -> Array:
        """Those that end the copies, and those just before them, which are there for their sake."""
        calls = step.calls
        before = calls.previous[rows[step.graph.cpu[rows] < copies.SAME_CALL_NS]]
        spare = (
            unclaimed.calls
            & (calls.kind == CallKind.WAIT)
            & ~pick(calls.kind == CallKind.DOWNLOAD, calls.previous, False)
        )
        return distinct(copies.own_waits(step, rows, unclaimed.calls), before[pick(spare, before, False)])

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        arrays = step.calls.bytes[match.every] >= copies.SMALL_BYTES
        graph.unblock(match.every[arrays])
        copies.remove(graph, match.every[~arrays])

    def blame(self, match: Match, step: StepProfile) -> Blame:
        within, before, _ = copies.blame(step, match.calls, match.every)
        own = within * ~step.origins.borrowed  # the backward pass's readbacks follow from the forward one's
        return Blame(own if own.any() else within, before)

    def describe(self, match: Match, step: StepProfile) -> Text:
        sizes = step.calls.bytes[match.calls]
        size = " to ".join(dict.fromkeys(map(byte_size, (sizes.min(), sizes.max()))))
        waited = step.per_step(match.every, step.in_call_ns) + step.per_step(slice(None), match.cpu * step.graph.cpu)
        return say(
            "The host reads {} back {}, and spends {} on that.", size, step.how_often(match.calls), duration(waited)
        )


def _with_their_backward(step: StepProfile, masks: Array) -> list[Array]:
    """The backward pass counts each mask again, on a thread that has no lines."""
    sites = list(filter(step.repeats, step.sites(masks & ~step.origins.borrowed)))
    if len(sites) == 1:
        return [distinct(sites[0], np.flatnonzero(masks & step.origins.borrowed))]
    return list(filter(step.repeats, step.sites(masks)))


def _around_a_break(step: StepProfile, readbacks: Array) -> Array:
    """The CPU time of leaving one compiled graph and entering the next."""
    launches = step.calls.launches_before
    return np.isin(launches, launches[readbacks]) * step.cpu_share(step.graph.cpu - step.graph.typical.overhead_ns)


def _counting(step: StepProfile, readbacks: Array, unclaimed: Unclaimed) -> Array:
    """The calls on both sides of each readback that only count the mask, or turn it into positions."""
    calls, counting = step.calls, step.calls.kernel_named(_COUNTS_A_MASK)
    since, using = (
        calls.last_with(step.calls.computes & ~counting),
        calls.next_with(calls.kernel_named(_USES_POSITIONS)),
    )
    last_read = calls.last_with(np.isin(np.arange(len(calls)), readbacks))
    leads_to_use = (last_read != NONE) & (using == using[last_read]) & (using != NONE)
    leads_to_use &= (using - last_read < _MOST_CALLS_FOR_POSITIONS) & ~calls.kernel_named(_USES_POSITIONS)
    return np.flatnonzero(((counting & np.isin(since, since[readbacks])) | leads_to_use) & unclaimed.calls)


PATTERN = ReadbackInLoop()

"""Kernels are over before the host can launch the next, so the framework's overhead sets the pace.

for x in sequence:                      with torch.cuda.graph(graph):
    state = cell(x, state)      →           ...the same loop...
                                        graph.replay()
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.patterns.shared.copies import LOADING_LAUNCH_NS
from gapline.patterns.shared.libraries import library_of
from gapline.patterns.shared.pattern import Advice, Family, Match, Pattern, Unclaimed
from gapline.patterns.shared.pauses import own_work
from gapline.simulate.calls import CallKind, last_before
from gapline.simulate.graph import Graph
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NEVER, changes, pick

_SHORTEST_GRAPH = 8
_IDLE_SHARE = 0.05  # of a run of launches, which must find the GPU idle
_LAUNCHES_IN_A_GRAPH_LAUNCH = 2
# The kernels of cuSPARSE, cuBLAS, cuSOLVER and cuRAND.
_CUPY_CANNOT_CAPTURE = r"cusparse|csrmv|csrmm|coomv|cublas|gemm|gemv|nvjet|getrf|potrf|geqr|curand|gen_sequenced"
_OVERWRITES = "Each run of a graph overwrites the last one's outputs, so `clone()` any that you keep."
_SAME_MEMORY = "A graph always uses the same memory, so copy new inputs into the old ones"


def _calls_a_library(step: StepProfile, match: Match) -> bool:
    return bool(step.calls.kernel_named(_CUPY_CANNOT_CAPTURE)[match.calls].any())


def _has_a_graph(step: StepProfile, match: Match) -> bool:
    return bool((step.calls.kind == CallKind.GRAPH).any())


def _is_compiled_with_no_graph(step: StepProfile, match: Match) -> bool:
    return bool(step.calls.kernel_named("^triton_(?:poi|red|per|tem)_").any()) and not _has_a_graph(step, match)


class LaunchBound(Pattern):
    name = "launch_bound"
    title = "Launch-bound"
    priority = 90
    gate_count = "launches"
    family = Family.STARVING
    has_one_caller = False
    advice = (
        Advice(
            'Pass `cache_implementation="static"` to `generate`. It then compiles each step into a CUDA graph, '
            "which makes the first call slow.",
            frames=r"transformers/generation/",
            when=lambda step, match: not _has_a_graph(step, match),
        ),
        Advice(
            'Pass `mode="reduce-overhead"` to `torch.compile`, which runs the compiled code as CUDA graphs. '
            f"{_OVERWRITES}",
            library="torch",
            when=_is_compiled_with_no_graph,
        ),
        Advice(
            "Some of this step runs as a CUDA graph already. Move these launches into it, or use a larger batch.",
            library="torch",
            when=_has_a_graph,
        ),
        Advice(
            'Use a larger batch, or `torch.compile(mode="reduce-overhead")`. Or capture the step with '
            f"`torch.cuda.graph`, and `copy_` new inputs into the captured ones. {_OVERWRITES}",
            library="torch",
        ),
        Advice(
            "Put the whole step in one function under `jax.jit`, and a loop of such steps in `jax.lax.scan`.",
            library="jax",
        ),
        Advice(
            "Join element-wise operations with `cupy.fuse`, or work on larger arrays. CuPy cannot capture this loop in "
            "a graph, as it calls cuBLAS, cuSPARSE, cuSOLVER or cuRAND.",
            library="cupy",
            when=_calls_a_library,
        ),
        Advice(
            "Join the launches with `cupy.fuse`, or work on larger arrays. Or make a graph: inside `with "
            "cp.cuda.Stream(non_blocking=True) as stream:`, as the default stream cannot be captured, put them between "
            "`stream.begin_capture()` and `graph = stream.end_capture()`. Run them with `graph.launch()`, outside that "
            f"block. {_SAME_MEMORY}, and keep that stream for the capture alone.",
            library="cupy",
        ),
        Advice("Move the loop into the kernel, or give each launch more work.", library="numba"),
        Advice(
            "On a stream of your own, as the default stream cannot be captured, put the launches between "
            "`cudaStreamBeginCapture` and `cudaStreamEndCapture`, and run them with `cudaGraphLaunch`. "
            f"{_SAME_MEMORY}. Or give each kernel more work."
        ),
    )
    assumes: ClassVar = {"": "the same launches repeat, so that one graph serves"}

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        """Its extras are the first launch of each run, which becomes one graph."""
        calls, graph = step.calls, step.graph
        # XLA makes a graph of each compiled function by itself, so there a graph is one more launch.
        graphs = calls.kind == CallKind.GRAPH
        captured = graphs & (graphs.any() and library_of(step, np.flatnonzero(graphs)) != "jax")
        launches = calls.enqueues_work & ~graph.blocks & ~calls.pageable & ~captured
        launches &= (graph.cost < LOADING_LAUNCH_NS) & (
            unclaimed.calls | ~calls.are(CallKind.UPLOAD, CallKind.DOWNLOAD)
        )
        breaks = ~(
            launches | calls.are(CallKind.EVENT_RECORD, CallKind.STREAM_WAIT, CallKind.HOST_FUNCTION, CallKind.OTHER)
        )
        breaks |= (own_work(step, unclaimed.cpu) > 0) | ((1 - unclaimed.cpu) * graph.cpu > step.longest_overhead_ns)
        if launches.sum() >= _SHORTEST_GRAPH * (step.instance[-1] - step.instance[0] + 1):
            breaks |= changes(step.instance)
        run = np.cumsum(breaks)
        idle = pick(step.schedule.done, last_before(calls.enqueues_work, calls.stream), NEVER) <= step.schedule.returned
        length, starved = (np.bincount(run, flags) for flags in (launches, launches & idle))
        rows = np.flatnonzero(launches & ((length >= _SHORTEST_GRAPH) & (starved >= _IDLE_SHARE * length))[run])
        if len(rows) >= 2 * _SHORTEST_GRAPH:
            firsts, cpu = rows[changes(run[rows])], np.zeros(len(calls))
            cpu[np.setdiff1d(rows, firsts)] = 1
            yield Match(rows, "", firsts, cpu)

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        rows, firsts, typical = match.calls, match.extras, graph.typical
        graph.cost[rows], graph.queues[rows], graph.latency[rows] = 0, False, typical.latency_ns
        graph.gap[rows] = np.minimum(graph.gap[rows], typical.graph_gap_ns)
        graph.cost[firsts] = _LAUNCHES_IN_A_GRAPH_LAUNCH * typical.launch_ns
        graph.latency[firsts] += graph.cost[firsts]

    def describe(self, match: Match, step: StepProfile) -> Text:
        host, gpu = (values[match.calls].mean() for values in (self.blame(match, step).total, step.graph.duration))
        launches = step.how_often(match.calls, "launch", "launches")
        return say(
            "The host makes {} and takes {} for each, which runs for {} on the GPU.",
            launches,
            duration(host),
            duration(gpu),
        )


PATTERN = LaunchBound()

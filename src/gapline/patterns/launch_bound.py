"""Kernels are over before the host can launch the next, so the framework's overhead sets the pace.

for x in sequence:                      with torch.cuda.graph(graph):
    state = cell(x, state)      →           ...the same loop...
                                        graph.replay()
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, code, say, sentences
from gapline.base.units import duration
from gapline.libraries import Advice, Library, libraries, lightning, pattern_for, torch, transformers
from gapline.libraries.torch import models, operators
from gapline.patterns.shared import servers
from gapline.patterns.shared.busy import SHORTEST_CHAIN
from gapline.patterns.shared.capturing import (
    about_occasional_work,
    about_the_piece,
    about_the_waits,
    about_what_changes,
    inner_loop,
)
from gapline.patterns.shared.copies import LAUNCHES_IN_A_CALL, LONGEST_DISPATCH_NS
from gapline.patterns.shared.libraries import library_of
from gapline.patterns.shared.needs import by_a_library
from gapline.patterns.shared.pattern import Family, Pattern, Unclaimed
from gapline.patterns.shared.pauses import own_work
from gapline.simulate.calls import AROUND_A_CALL_NS, SMALL_BYTES, CallKind
from gapline.simulate.graph import Graph
from gapline.steps.marked import MIXED, PREFILL
from gapline.steps.match import Match
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NONE, Array, changes, distinct, first_after, groups, pick
from gapline.trace.kernel_classes import ELEMENTWISE

_FEWEST_IN_A_GRAPH = 8  # launches. Fewer save less than the graph's own launch and the copying of its inputs
_LEAST_ONTO_AN_IDLE_GPU = 0.05  # of a run of launches
_MOST_GRAPHS = 4  # that anyone would part a step into, where a library's code lies between them
_NEARLY_ALL = 0.9  # of the runs between readbacks. Now and then a stall parts one
_IN_A_GRAPH_ANYWAY = (CallKind.EVENT_RECORD, CallKind.STREAM_WAIT, CallKind.HOST_FUNCTION, CallKind.OTHER)


_CAPTURE = (
    "{only}On a stream of your own, as the default stream cannot be captured, put the launches between "
    "`cudaStreamBeginCapture` and `cudaStreamEndCapture`, and run them with `cudaGraphLaunch`. {same_memory}. "
    "{outside}{changes}"
)


class LaunchBound(Pattern):
    name = "launch_bound"
    title = "Launch-bound"
    priority = 90
    gate_count = "launches"
    family = Family.STARVING
    has_one_caller = False
    promises_nothing = frozenset(
        {"varies", "steered", "uncapturable", "server_has_graphs", "one_call_with_data", "trainer"}
    )
    phrases: ClassVar = {
        "same_memory": "A graph always uses the same memory and the same numbers, so copy new inputs into the old "
        "arrays",
    }
    advice = (
        Advice("Each step is one compiled call already, on new data. Larger batches help.", "one_call_with_data"),
        Advice(
            "No one CUDA graph can serve these steps, as their calls or shapes differ. More work in each "
            "launch, as from larger batches, spreads the cost.",
            "varies",
        ),
        Advice(
            "No one CUDA graph can hold this step, as a library reads values back between its launches. Larger "
            "batches help.",
            "steered",
        ),
        Advice(
            "These launches are outside the server's graphs. Larger batches spread their cost.", "server_has_graphs"
        ),
        Advice("Run these passes as CUDA graphs, one for each batch size. {to_capture}", "server"),
        Advice(_CAPTURE, "piece"),
        Advice(_CAPTURE),
    )
    assumes: ClassVar = {
        "": "later steps make the same launches as the traced ones",
        "piece": "these launches stay the same, and all else in the step stays as it is",
        "one_call": "a hundred steps or so can run with nothing from the host",
        "fusable": "element-wise operations in a row, on arrays of one size, become one kernel",
    }

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        """The extras are the first launch of each run, which becomes one graph or one kernel."""
        capturable = _capturable(step, unclaimed)
        run = _uninterrupted_runs(step, capturable, unclaimed)
        launches = _in_starved_runs(step, capturable, run)
        in_every_step = step.is_a_loop and len(np.unique(step.instance[launches])) == len(step.sample.pid)
        if launches.sum() < _FEWEST_IN_A_GRAPH * (1 if in_every_step else 2):
            return
        form = _form(step, launches, run)
        if form == "compiled":
            launches = launches & _between_compiled_kernels(step, run)
        elif form == "fusable":
            passes = step.calls.flags(step.kernels.call[step.kernels.are(ELEMENTWISE)])
            passes &= step.calls.kernel_named(_library(step, launches).passes)
            run = run + np.cumsum(~passes | _has_another_size(step))
            launches = launches & passes & (np.bincount(run, passes)[run] >= SHORTEST_CHAIN)
        elif not form and _library(step, launches).loop_turn_ns:
            launches = launches & ~_continue_a_compiled_call(step)
        if len(rows := np.flatnonzero(launches)):
            firsts = rows[changes(run[rows])]
            # A pause that only some steps have there is the host's noise, which goes with the host's work.
            dispatch = step.cpu_share(step.cpu_ns - (step.usual_cpu_ns - LONGEST_DISPATCH_NS).clip(min=0))
            saved = (launches & ~step.calls.flags(firsts)) | _among_the_launches(step, rows, firsts)
            yield Match(rows, form, firsts, dispatch * saved)

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        rows, typical = match.calls, graph.typical
        firsts = distinct(match.extras, rows[changes(step.instance[rows])])  # a graph is launched in each step
        graph.remove(np.flatnonzero(_among_the_launches(step, rows, firsts)))
        graph.cost[rows], graph.queues[rows], graph.latency[rows] = 0, False, typical.latency_ns
        graph.gap[rows] = np.minimum(graph.gap[rows], typical.graph_gap_ns)
        graph.cost[firsts] = LAUNCHES_IN_A_CALL * typical.launch_ns
        if match.form == "one_call":
            graph.cost[firsts] = _library(step, step.calls.flags(rows)).loop_turn_ns
        graph.latency[firsts] += graph.cost[firsts]

    def blame(self, match: Match, step: StepProfile) -> Blame:
        """The time before a launch is that launch's, so that a backward pass counts for its forward lines."""
        return Blame(super().blame(match, step).total * step.origins.weight_of_lines, np.zeros(len(step.calls)))

    def fields(self, match: Match, step: StepProfile) -> Mapping[str, object]:
        """A pinning thread calls CUDA while the capture runs, which its default mode forbids."""
        calls = step.calls
        pins = ((calls.kind == CallKind.UPLOAD) & ~calls.pageable).any()
        pinning = 'Beside a loader that pins memory, pass `capture_error_mode="thread_local"`. ' * bool(
            pins and self.library(match, step) == "torch"
        )
        outside = Text() if match.form == "piece" else say("{}{}", about_the_waits(step, match), say(pinning))
        if _after_a_scalers_wait(step).any():
            outside = say("{}End it before `scaler.step()`, which waits for the GPU. ", outside)
        only = about_the_piece(step, match) if match.form == "piece" else Text()
        model = models.graphable_call(step, match) if match.form in ("varies", "steered") else ""
        return {
            "outside": outside,
            "only": only,
            "changes": about_what_changes(step, match),
            "occasional": about_occasional_work(step),
            "model": code(model),
            **servers.options(step),
        }

    def describe(self, match: Match, step: StepProfile) -> Text:
        host = step.ns_per_step(super().blame(match, step).total) / step.per_step(match.calls)
        gpu = step.graph.duration[match.calls].mean()
        said = say(
            "The host makes {} and takes {} for each, which runs for {} on the GPU.",
            step.how_often(match.calls, "launch", "launches"),
            duration(host),
            duration(gpu),
        )
        loop = inner_loop(step, match.calls)
        return sentences(said, loop and say("Most come from the loop at {}.", code(loop)))


def _library(step: StepProfile, launches: Array) -> Library:
    name = library_of(step, np.flatnonzero(launches))
    return libraries().get(name, Library(name, "CUDA"))


def _capturable(step: StepProfile, unclaimed: Unclaimed) -> Array:
    """XLA makes a graph of each compiled function by itself, so there a graph is one more launch."""
    calls, graph = step.calls, step.graph
    graphs = calls.kind == CallKind.GRAPH
    is_captured = graphs & (graphs.any() and not _library(step, graphs).loop_turn_ns)
    has_another_fix = ~unclaimed.calls & calls.are(CallKind.UPLOAD, CallKind.DOWNLOAD)
    left_outside = step.occasional | _after_a_scalers_wait(step)
    holds_the_host = graph.blocks | calls.pageable | (graph.cost >= LONGEST_DISPATCH_NS)
    return calls.enqueues_work & ~(holds_the_host | is_captured | has_another_fix | left_outside)


def _after_a_scalers_wait(step: StepProfile) -> Array:
    """Its update depends on what it read, so no graph can hold that."""
    scaling = step.origins.inside(torch.SCALING_GRADIENTS)[0]
    waits = scaling & (step.calls.kind == CallKind.DOWNLOAD)
    return scaling & np.isin(step.origins.line, step.origins.line[waits])


def _has_another_size(step: StepProfile) -> Array:
    """Than the launch before it, and so starts another expression."""
    calls, kernels = step.calls, step.trace.kernels
    threads = calls.of_kernel(kernels["grid_x"].to_numpy(np.int64) * kernels["block_x"].to_numpy(), 0)
    return threads != pick(threads, calls.last_with(calls.computes), 0)


def _continue_a_compiled_call(step: StepProfile) -> Array:
    """The launches of one program after its first, which no further compiling saves."""
    calls = step.calls
    program = pick(step.trace.ranges["parent"].to_numpy(), calls.column("range_id"), NONE)
    return (program != NONE) & (program == pick(program, calls.last_with(calls.enqueues_work), NONE))


def _uninterrupted_runs(step: StepProfile, capturable: Array, unclaimed: Unclaimed) -> Array:
    """A number for each call, which is the same for launches that one graph could hold."""
    interrupts = ~(capturable | step.calls.are(*_IN_A_GRAPH_ANYWAY))
    claimed_ns = (1 - unclaimed.cpu) * step.cpu_ns
    interrupts |= (own_work(step, unclaimed.cpu) > 0) | (claimed_ns > step.longest_overhead_ns)
    if capturable.sum() >= _FEWEST_IN_A_GRAPH * len(step.sample.pid):  # else a graph must hold several steps
        interrupts |= changes(step.instance)
    return np.cumsum(interrupts)


def _among_the_launches(step: StepProfile, launches: Array, firsts: Array) -> Array:
    """Flags the calls that only keep a run's launches in order, and go with them. JAX makes several for each."""
    calls = step.calls
    flags = calls.flags(launches)
    continues_a_run = pick(flags & ~calls.flags(firsts), first_after(flags, calls.process), False)
    return calls.are(*_IN_A_GRAPH_ANYWAY) & continues_a_run


def _in_starved_runs(step: StepProfile, capturable: Array, run: Array) -> Array:
    """A launch is late only if nothing is queued ahead of its work, in the trace or outside it."""
    graph, schedule = step.graph, step.schedule
    waited_ns = schedule.done - graph.duration - schedule.returned
    onto_an_idle_gpu = waited_ns <= np.minimum(graph.latency - graph.cost + graph.gap, AROUND_A_CALL_NS)
    length, starved = np.bincount(run, capturable), np.bincount(run, capturable & onto_an_idle_gpu)
    return capturable & ((length >= _FEWEST_IN_A_GRAPH) & (starved >= _LEAST_ONTO_AN_IDLE_GPU * length))[run]


def _form(step: StepProfile, launches: Array, run: Array) -> str:
    calls, library = step.calls, _library(step, launches)
    if servers.server_of(step):  # which pads its batches to the sizes of its graphs
        return "server_has_graphs" if step.has_a_graph else "varies" if step.name in (PREFILL, MIXED) else "server"
    if step.origins.inside(transformers.GENERATING)[0][launches].mean() > 0.5 and not step.has_a_graph:
        offloads = ((calls.kind == CallKind.UPLOAD) & (calls.bytes >= SMALL_BYTES)).any()
        return "uncapturable" if offloads or calls.kernel_named(transformers.BITSANDBYTES_KERNELS).any() else "generate"
    if library.not_capturable and calls.kernel_named(library.not_capturable)[launches].any():
        return "fusable"
    is_steered = _is_steered_by_a_library(step)
    if not is_steered and _repeats_between_readbacks(step, launches, run):
        return "piece"
    if not (step.is_uniform or (library.loop_turn_ns and _has_few_shapes(step))):
        return "varies"
    if is_steered:
        return "steered"
    if library.loop_turn_ns and step.per_step(np.flatnonzero(calls.computes)) < 1.5:
        return "one_call_with_data" if _uploads_in_every_step(step) else "one_call"
    if step.has_a_graph:
        return ""
    if calls.kernel_named(pattern_for("compiled"))[launches].any():
        return "compiled"
    return _form_in_pytorch(step, launches, run) if library.name == "torch" else ""


def _form_in_pytorch(step: StepProfile, launches: Array, run: Array) -> str:
    if step.trains and step.origins.inside(lightning.TRAINING)[0][launches].mean() > 0.5:
        return "trainer"
    return "piece" if _asks_a_model_once(step, launches, run) else ""


def _has_few_shapes(step: StepProfile) -> bool:
    """As where an epoch's last batch is smaller. A compiler then keeps a graph for each."""
    counts = step.variants_among(step.calls.computes, step.instance)
    return len(counts) <= _MOST_GRAPHS and counts[0] > sum(counts) / 2


def _uploads_in_every_step(step: StepProfile) -> bool:
    return step.per_step(np.flatnonzero(step.calls.kind == CallKind.UPLOAD)) > 0.5


def _runs_and_readbacks(step: StepProfile, launches: Array, run: Array) -> tuple[float, float]:
    """In a step."""
    rows = np.flatnonzero(launches)
    return step.per_step(rows[changes(run[rows])]), step.per_step(np.flatnonzero(step.calls.kind == CallKind.DOWNLOAD))


def _asks_a_model_once(step: StepProfile, launches: Array, run: Array) -> bool:
    """And reads its answer back. What the host does with that is no part of a graph."""
    runs, readbacks = _runs_and_readbacks(step, launches, run)
    return round(runs) == 1 and readbacks > 0.5 and not step.trains


def _repeats_between_readbacks(step: StepProfile, launches: Array, run: Array) -> bool:
    """As in a search that asks a network at each node. The host may branch on each answer."""
    runs, readbacks = _runs_and_readbacks(step, launches, run)
    if runs <= _MOST_GRAPHS or readbacks < runs / 2:
        return False
    counts = step.variants_among(launches, run)
    return sum(counts[: min(_MOST_GRAPHS, int(runs / FEWEST_ITERATIONS))]) >= _NEARLY_ALL * sum(counts)


def _is_steered_by_a_library(step: StepProfile) -> bool:
    """As an adaptive solver is, whose readbacks are in code that the user cannot change."""
    if step.per_step(np.flatnonzero(operators.waits_inside(step))) >= _MOST_GRAPHS:
        return True
    calls, origins = step.calls, step.origins
    have_a_fix = origins.inside(f"{pattern_for('checking')}|{torch.SCALING_GRADIENTS}")[0]
    within_a_call = pick(origins.line, calls.next_with(calls.computes), NONE) == origins.line
    return step.per_step(np.flatnonzero(by_a_library(step) & within_a_call & ~have_a_fix)) > 0.5


def _between_compiled_kernels(step: StepProfile, run: Array) -> Array:
    """Compiled code also calls cuBLAS and cuDNN. The optimiser and the loop's own code are no part of it."""
    inside = np.zeros(len(step.calls), bool)
    compiled = np.flatnonzero(step.calls.kernel_named(pattern_for("compiled")))
    for rows in groups(compiled, run, np.cumsum(changes(step.calls.thread))):
        inside[rows[0] : rows[-1] + 1] = True
    return inside


PATTERN = LaunchBound()

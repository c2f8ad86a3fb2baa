"""All that is known of one kind of step."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapline.base.units import duration, plural
from gapline.simulate.calls import CallKind, Calls
from gapline.simulate.costs import longest_overhead_ns
from gapline.simulate.graph import Graph, Schedule
from gapline.simulate.sample import calls_in
from gapline.steps.by_line import Accounts
from gapline.steps.kernels import Kernels
from gapline.steps.kind import StepKind
from gapline.steps.occasional import steps_that_add_work
from gapline.steps.origins import Origins, origins_of
from gapline.steps.outliers import NOTICEABLY_LONG, on_a_beat
from gapline.steps.sleeps import sleeps_in
from gapline.steps.true_time import TrueTime
from gapline.store.counters import Launch
from gapline.store.kernels import Kernel
from gapline.trace import notes
from gapline.trace.arrays import NONE, Array, changes, groups, heaviest, numbered
from gapline.trace.bandwidth import Bandwidth
from gapline.trace.kernel_classes import OPTIMISER
from gapline.trace.model import Trace
from gapline.trace.notes import Timing
from gapline.trace.paths import RangePaths
from gapline.trace.places import CodePlaces
from gapline.trace.rates import Rates, rates_of
from trace_tables.schema import LAUNCH_SHAPE


@dataclass(frozen=True, eq=False)
class StepProfile(StepKind):
    """Times are for the mean step with no profiler, unless their names say `recorded`.

    An array has an entry for each of `calls`, which are those of the sample, on each simulated rank of a job. Some of
    the calls are given as their positions there, or as flags.
    """

    calls: Calls
    timing: Timing | None  # the step's time with no profiler, where it was measured or given
    paths: RangePaths
    places: CodePlaces
    pinned: Bandwidth
    ceilings: Mapping[str, float]  # those of the card's rates that were measured
    own_kernels: Sequence[Kernel] = ()  # what the compiled code says of the user's own
    counted: Sequence[Launch] | None = None  # by Nsight Compute, if that was asked for

    @property
    def trace(self) -> Trace:
        return self.calls.trace

    # Its time

    @cached_property
    def time(self) -> TrueTime:
        """Where `step_ns` comes from, and how far the simulation can be trusted."""
        return TrueTime(self, self.calls, self.timing)

    @property
    def step_ns(self) -> float:
        return self.time.step_ns

    @property
    def busy_ns(self) -> float:
        return min(self.recorded_busy_ns, self.step_ns)

    @property
    def idle_ns(self) -> float:
        return self.step_ns - self.busy_ns

    @cached_property
    def time_by_line(self) -> pd.DataFrame:
        """With a `location`, and the columns of `Accounts.by_owner`."""
        table = self._accounts.by_owner(self.origins.line, self.origins.cpu_line, self.places.lines)
        return table.rename(columns={"owner": "location"})

    @cached_property
    def time_by_range(self) -> pd.DataFrame:
        """The same with a `range`, for a trace that has no lines."""
        used, numbers = np.unique(np.concatenate([[NONE], self.call_path, self.cpu_path]), return_inverse=True)
        of_call, of_cpu = np.split(numbers[1:] - 1, 2)
        table = self._accounts.by_owner(of_call, of_cpu[:, None], [self.paths.text(path) for path in used[1:]])
        return table.rename(columns={"owner": "range"})

    @cached_property
    def _accounts(self) -> Accounts:
        first = int(self.sample.overlap and self.sample.size > 1)  # which only fills the queue
        weights = self.sample.weight[: self.sample.size]
        weight = self.weight * (self.instance >= first) * weights.sum() / weights[first:].sum()
        steps_an_instance = self.count / weights.sum()
        to_true_time = self.time.scale * steps_an_instance * self.step_ns / max(self.time.simulated_ns, 1)
        return Accounts(self.graph, self.schedule, weight, self.step_ns, self.busy_ns, to_true_time)

    @property
    def graph(self) -> Graph:
        return self.time.graph

    @cached_property
    def schedule(self) -> Schedule:
        return self.graph.simulate()

    @cached_property
    def in_call_ns(self) -> Array:
        """The host's time in each call, with its wait."""
        return self.schedule.returned - self.schedule.begin

    @cached_property
    def cpu_ns(self) -> Array:
        """The host's time before each call."""
        return self.graph.cpu.clip(min=0)

    def cpu_share(self, ns: Array) -> Array:
        """Some of the CPU time before each call, as a share of it."""
        return (ns / self.cpu_ns.clip(min=1)).clip(0, 1)

    @cached_property
    def usual_cpu_ns(self) -> Array:
        """That before the same call in most steps, which leaves out the moments when the thread had no core."""
        return pd.Series(self.cpu_ns).groupby(self.origins.same).transform("median").to_numpy()

    def after_pauses(self, share: Array) -> Array:
        """The calls before which a share of the CPU time is more than a framework's overhead."""
        return np.flatnonzero(share * self.cpu_ns > self.longest_overhead_ns)

    @cached_property
    def longest_overhead_ns(self) -> int:
        return longest_overhead_ns(self.graph.typical.launch_ns)

    # Its calls

    @property
    def instance(self) -> Array:
        """Which of the sample's steps each call is in."""
        return self.time.simulation.instance

    @cached_property
    def weight(self) -> Array:
        """What each call counts for in the mean step."""
        return self.sample.weight[self.instance] / self.count

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.calls, self.instance)

    def per_step(self, calls: Array | slice, values: Array | int = 1) -> float:
        """What the values of some calls add up to in a step, on a rank that has any."""
        totals = np.bincount(self.calls.process[calls], (self.weight * values)[calls])
        return float(totals.sum() / max(np.count_nonzero(totals), 1))

    def ns_per_step(self, ns: Array) -> float:
        """The same for a time of each call, on the scale of `step_ns` and of the savings."""
        accounts, process = self._accounts, self.calls.process
        totals = np.bincount(process, accounts.weight * accounts.counts * ns)
        # What the simulation lacks of the step is no part of these calls.
        known = min(self.time.simulated_ns / max(self.step_ns, 1), 1) if self.time.distrust else 1
        return float(min(known * accounts.to_true_time * totals.sum() / max(np.count_nonzero(totals), 1), self.step_ns))

    def time_in(self, calls: Array, cpu_share: Array | float = 0) -> str:
        """In words, what the host spends in some calls in a step, with a share of the CPU time before each call."""
        return duration(self.ns_per_step(self.in_call_ns * self.calls.flags(calls) + cpu_share * self.cpu_ns))

    def how_often(self, calls: Array, noun: str = "time", several: str = "") -> str:
        """As in "3 times a step"."""
        count = self.per_step(calls)
        if count < 2 / 3:
            return f"one {noun} in {round(1 / count):,} {self.unit}s"
        amount = plural(round(count), noun, several)
        return ("once" if amount == "1 time" else amount) + self.each

    def repeats(self, calls: Array, between: Array | None = None) -> bool:
        """Whether the calls come back again and again, with kernels, or the flagged calls, in between."""
        progress = np.cumsum(self.calls.computes if between is None else between)[calls]
        process = self.calls.process[calls]
        return bool(len(calls) and np.bincount(process, changes(progress, process)).max() >= self.fewest_repeats)

    @cached_property
    def variants(self) -> int:
        """How many different sets of work the steps have, by their kernels, grids and the sizes of their copies. It
        is 1 if all make the same calls with the same shapes. A graph serves one variant."""
        return len(self.variants_among(self.calls.enqueues_work, self.instance))

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all steps launch the same, but for those that do more now and then."""
        usual = self.calls.computes & ~self._in_a_step_that_does_more
        return not self.is_a_loop or len(self.variants_among(usual, self.instance)) <= 1

    @cached_property
    def work(self) -> Array:
        """A number for each call, which is equal for those with the same kernel and grid, or size of copy."""
        calls, kernels = self.calls, self.trace.kernels
        sizes = (kernels[column].to_numpy() for column in LAUNCH_SHAPE)
        return numbered(calls.identity, calls.bytes, *(calls.of_kernel(size, 0) for size in sizes))

    def variants_among(self, flags: Array, part: Array) -> list[int]:
        """How many parts have each set of work, the commonest first. Each flagged call has the number of its part."""
        parts = groups(np.flatnonzero(flags & (self.calls.process == 0)), part)
        alike = Counter(np.sort(self.work[rows]).tobytes() for rows in parts)  # threads take turns differently in each
        return sorted(alike.values(), reverse=True)

    @cached_property
    def long_steps(self) -> tuple[Array, int]:
        """Of all instances, those that do much more every so many steps, and how many. Else none, and 0. The GPU's
        work shows that more surely than a step's time, which a busy host blurs."""
        beats = (on_a_beat(self.of_instances(each), NOTICEABLY_LONG) for each in ("busy_ns", "step_ns"))
        return next((beat for beat in beats if beat[1] and self.is_a_loop), (np.empty(0, np.int64), 0))

    @cached_property
    def beat(self) -> tuple[int, Array]:
        """How many steps it is from one of those to the next, and which calls are in one."""
        rows, every = self.long_steps
        is_long = np.isin(self.sample.start[: self.sample.size], self.of_instances("start_ns")[rows])
        return every, is_long[self.instance % self.sample.size]

    @cached_property
    def _in_a_step_that_does_more(self) -> Array:
        """Ten steps may hold only one such, which shows no beat."""
        rows = np.flatnonzero(self.calls.computes & (self.calls.process == 0) & ~self.beat[1] & self.is_a_loop)
        adding = steps_that_add_work(self.work[rows], self.instance[rows], self.origins.line[rows])
        return self.beat[1] | np.isin(self.instance % self.sample.size, adding)

    @cached_property
    def occasional(self) -> Array:
        """Flags the calls that only the steps which do more make."""
        same, does_more = self.origins.same, self._in_a_step_that_does_more
        return does_more & ~np.isin(same, same[~does_more]) & ~does_more.all()

    @cached_property
    def sleeps(self) -> Array:
        """The calls before which the host slept until the GPU was done, which JAX does with no CUDA call."""
        return sleeps_in(self.graph, self.origins, self.longest_overhead_ns, self.sample.size)

    @property
    def trains(self) -> bool:
        return bool(self.kernels.are(OPTIMISER).any() or self.kernels.named("[Bb]ackward").any())

    @property
    def has_a_graph(self) -> bool:
        return bool((self.calls.kind == CallKind.GRAPH).any())

    # Who made them

    @cached_property
    def origins(self) -> Origins:
        parts = [(self.calls, self.sample)]
        if self.attributed and len(calls := calls_in(self.trace, [self.attributed])[0]):
            parts.append((calls, self.attributed))
        return origins_of(self.places, *parts)

    @cached_property
    def call_path(self) -> Array:
        """The NVTX ranges of each call."""
        return self.paths.of(self.calls.column("range_id"))

    @cached_property
    def cpu_path(self) -> Array:
        """Those of the CPU time before it."""
        calls, path = self.calls, self.call_path.copy()
        pauses = np.flatnonzero(self.cpu_ns > self.longest_overhead_ns)
        end, pid, tid = calls.start[pauses], calls.column("pid")[pauses], calls.column("tid")[pauses]
        own = self.paths.of(self.paths.holding(pid, tid, end - self.cpu_ns[pauses], end))
        path[pauses] = np.where((own == NONE) & calls.column("range_inferred")[pauses], path[pauses], own)
        return path

    def lines_of(self, calls: Array) -> list[str]:
        """In the order in which they first run."""
        return [self.places.lines[line] for line in pd.unique(self.origins.line[calls]) if line != NONE]

    def sites(self, flags: Array, *keys: Array) -> Iterator[Array]:
        """The flagged calls, a group for each line. With no line, one for each range and function."""
        has_line, path = self.origins.line != NONE, self.call_path
        # A program may give each step's range a name of its own.
        path_recurs = np.bincount(path - NONE, flags)[path - NONE] >= self.fewest_repeats
        by_path = np.where(has_line | ~path_recurs, NONE, path)
        by_function = np.where(has_line, NONE, self.calls.column("name"))
        return groups(np.flatnonzero(flags), self.origins.line, by_path, by_function, *keys)

    # What it ran on

    @cached_property
    def device(self) -> dict[Any, Any]:
        """The row of `trace.devices` for the card that does most of the work."""
        devices, used = self.trace.devices, heaviest(self.calls.of_stream("device"), self.graph.duration + 1)
        return devices.iloc[np.argmax(devices["device"] == used[0][0])].to_dict()

    @cached_property
    def rates(self) -> Rates | None:
        return rates_of(self.device, self.ceilings)

    @property
    def has_tf32(self) -> bool:
        return bool(self.rates and self.rates.tf32)

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """How the process had set its libraries up, where the capture noted that."""
        return notes.settings(self.trace.marks, self.pid)

    def setting(self, library: str, name: str) -> Any:
        facts = self.settings.get(library)
        return facts.get(name) if isinstance(facts, dict) else None

    @property
    def rank(self) -> int:
        """That of `pid`."""
        return int(self.calls.column("rank")[0])

"""What a pattern may ask about the steps that it searches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapline.base.units import plural
from gapline.matching.kernels import Kernels
from gapline.matching.libraries import Libraries
from gapline.matching.origins import Origins
from gapline.simulate.calls import Calls, Kind
from gapline.simulate.costs import longest_overhead_ns
from gapline.simulate.graph import Graph, Schedule
from gapline.trace.arrays import NONE, Array, changes, groups, heaviest, pick
from gapline.trace.paths import Paths
from gapline.trace.places import Places
from gapline.trace.rates import Rates, rates_of


class Bandwidth(NamedTuple):
    """Of a copy from and to pinned memory, in bytes a second."""

    upload: float
    download: float
    source: str  # given, trace or assumed


@dataclass(frozen=True, eq=False)
class Loop:
    """The steady steps of one loop, on each simulated rank of a job. A benchmark's range, or a program with no loop,
    counts as one too."""

    graph: Graph  # as it would be with no profiler
    step: Array  # for each call
    per_step: Array  # what each call counts for in the mean step
    unit: str  # as in "3 times a step"; empty where there is only the one
    fewest: int  # how often a call must come back to be part of a pattern
    paths: Paths
    origins: Origins
    places: Places
    pinned: Bandwidth
    ceilings: Mapping[str, float]  # those of the card's rates that were measured
    settings: Mapping[str, Any]
    ranks: pd.DataFrame | None  # where there are collectives, `time_by_rank` of one step as recorded

    @property
    def calls(self) -> Calls:
        return self.graph.calls

    @cached_property
    def schedule(self) -> Schedule:
        return self.graph.simulate()

    @cached_property
    def spent(self) -> Array:
        """The host's time in each call, with its wait."""
        return self.schedule.returned - self.schedule.begin

    @cached_property
    def computes(self) -> Array:
        return self.calls.are(Kind.KERNEL, Kind.GRAPH)

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.calls, self.step)

    @cached_property
    def device(self) -> dict[Any, Any]:
        """The row of `trace.devices` for the card that does most of the work."""
        devices, used = self.calls.trace.devices, heaviest(self.calls.of_stream("device"), self.graph.duration + 1)
        return devices.iloc[np.argmax(devices["device"] == used[0][0])].to_dict()

    @cached_property
    def rates(self) -> Rates | None:
        return rates_of(self.device, self.ceilings)

    def setting(self, library: str, name: str) -> Any:
        """As the capture noted it, or None."""
        facts = self.settings.get(library)
        return facts.get(name) if isinstance(facts, dict) else None

    @cached_property
    def pause_ns(self) -> int:
        return longest_overhead_ns(self.graph.typical.launch_ns)

    @cached_property
    def path(self) -> Array:
        """The NVTX ranges of each call."""
        return self.paths.of(self.calls.column("range_id"))

    @cached_property
    def cpu_path(self) -> Array:
        """Those of the CPU time before it."""
        calls, path, long = self.calls, self.path.copy(), np.flatnonzero(self.graph.cpu > self.pause_ns)
        start, thread = calls.start[long], (calls.column("pid")[long], calls.column("tid")[long])
        own = self.paths.of(self.paths.holding(*thread, start - self.graph.cpu[long], start))
        path[long] = np.where((own == NONE) & calls.column("range_inferred")[long], path[long], own)
        return path

    def mean(self, calls: Array | slice, values: Array | int = 1) -> float:
        """What some calls add up to in a step, on a rank that has any. `values` has an entry for each call of the
        loop."""
        totals = np.bincount(self.calls.process[calls], (self.per_step * values)[calls])
        return float(totals.sum() / max(np.count_nonzero(totals), 1))

    def cpu_share(self, ns: Array) -> Array:
        """Some of the CPU time before each call, as a share of it."""
        return (ns / self.graph.cpu.clip(min=1)).clip(0, 1)

    def times(self, calls: Array, noun: str = "time", several: str = "") -> str:
        """How many of the calls a step makes, as in "3 times a step"."""
        count = self.mean(calls)
        if count < 2 / 3:
            return f"one {noun} in {round(1 / count):,} {self.unit.removeprefix(' a ')}s"
        amount = plural(round(count), noun, several)
        return ("once" if amount == "1 time" else amount) + self.unit

    def repeats(self, calls: Array, between: Array | None = None) -> bool:
        """Whether the calls come back again and again, with kernels, or the flagged calls, in between."""
        progress = np.cumsum(self.computes if between is None else between)[calls]
        process = self.calls.process[calls]
        return bool(len(calls) and np.bincount(process, changes(progress, process)).max() >= self.fewest)

    def sites(self, flags: Array, *keys: Array) -> Iterator[Array]:
        """The flagged calls, a group for each line. With no line, one for each range and function."""
        known = self.origins.line != NONE
        # A program may give each step's range a name of its own.
        recurs = np.bincount(self.path - NONE, flags)[self.path - NONE] >= self.fewest
        place = (
            self.origins.line,
            np.where(known | ~recurs, NONE, self.path),
            np.where(known, NONE, self.calls.column("name")),
        )
        return groups(np.flatnonzero(flags), *place, *keys)

    def inside(self, frames: str) -> tuple[Array, Array]:
        """Whether each call was made inside some frames, and what share of the CPU time before it went there."""
        within, before = self.places.inside(frames), self.origins.cpu_frame
        return pick(within, self.origins.frame, False), pick(within, before.ravel(), False).reshape(before.shape).mean(
            1
        )

    def share_inside(self, frames: str, within: Array, before: Array) -> float:
        calls, cpu = self.inside(frames)
        return float((within * calls + before * cpu).sum() / max((within + before).sum(), 1))

    def lines_of(self, within: Array, before: Array, samples: Array | bool = True) -> list[tuple[str, float]]:
        """The lines that hold some time in and before each call, with their shares, the largest first."""
        shares = self._heaviest(self.origins.line, self.origins.cpu_line, within, before[:, None] * samples)
        return [(self.places.lines[line], share) for line, share in shares if line != NONE]

    def frames_of(self, within: Array, before: Array, samples: Array | bool = True) -> list[tuple[int, float]]:
        return self._heaviest(self.origins.frame, self.origins.cpu_frame, within, before[:, None] * samples)

    def operators_of(self, within: Array) -> list[tuple[str, int]]:
        """The operator that holds most of some time, and those around it, outermost first, each with its row."""
        operators, found = self.calls.trace.operators, []
        rows = np.flatnonzero(within)
        if len(rows) and len(operators):
            name = pick(operators["name"].cat.codes.to_numpy(), self.origins.operator[rows], NONE)
            row = self.origins.operator[rows[np.argmax(name == heaviest(name, within[rows])[0][0])]]
            while row != NONE:
                found.append((operators["name"].iloc[row], row))
                row = operators["parent"].iloc[row]
        return found[::-1]

    def library_of(self, calls: Array) -> str:
        return self._libraries.around(calls)

    @cached_property
    def _libraries(self) -> Libraries:
        return Libraries(self.calls)

    def _heaviest(self, at: Array, sampled: Array, within: Array, before: Array) -> list[tuple[int, float]]:
        values = np.append(at, sampled)
        weights = np.append(within, np.broadcast_to(before / sampled.shape[1], sampled.shape))
        return heaviest(values[weights > 0], weights[weights > 0]) if (weights > 0).any() else []

"""The GPU's own work in a step, kernel by kernel. Copies to and from the host vary with that, and are left out."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from gapline.compare.sampled import Amount, SampledSteps
from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array, groups, union

WHOLE_GRAPH = "(whole graph)"
FEWEST_REPEATS = 3

_OTHER_WORK = {CallKind.GRAPH: WHOLE_GRAPH, CallKind.DEVICE_COPY: "(copy on the GPU)", CallKind.MEMSET: "(memset)"}
_MOST_ROUNDS = 12  # so that a round holds enough launches to even out their jitter
_LAUNCH = {
    "block": ["block_x", "block_y", "block_z"],
    "grid": ["grid_x", "grid_y", "grid_z"],
    "registers": ["registers"],
    "shared_bytes": ["shared_bytes"],
}
_ABI_TAG = re.compile(r"\[abi:[^\]]*\]")  # Numba numbers these in the order of compilation


@dataclass(frozen=True)
class KernelRuns:
    """One kernel's launches. They are cut into rounds, which are whole steps if it runs in several."""

    name: str
    calls: Array  # that launched them
    count: Amount
    rounds_ns: Array  # the mean launch of each round
    mean_ns: float
    repeats: bool  # whether the rounds are whole steps
    scatter: float  # the mean's relative standard error
    full_name: str = ""
    launch: dict[str, str] = field(default_factory=dict)  # what all its launches have in common, of _LAUNCH
    collective: bool = False  # its time is then mostly that of waiting for its peers' hosts

    @property
    def launch_ns(self) -> float:
        return float(np.median(self.rounds_ns) if self.repeats else np.mean(self.rounds_ns))

    @property
    def total_ns(self) -> float:
        return self.count.mean * self.launch_ns


def gpu_ns(step: StepProfile, calls: Array) -> Array:
    return step.calls.gpu_end[calls] - step.calls.gpu_start[calls]


def _other_work(step: StepProfile) -> Array:
    """The calls that keep the GPU busy with no kernel to show for it."""
    return np.flatnonzero(step.calls.are(*_OTHER_WORK) & ~step.calls.flags(step.kernels.call))


def busy_in_each(step: StepProfile, sampled: SampledSteps) -> Array:
    """Only work on other streams runs beside a kernel, whatever its recorded end says."""
    kernels, others, calls = step.kernels, _other_work(step), step.calls
    call, ns = np.append(kernels.call, others), np.append(kernels.ns, gpu_ns(step, others))
    start = np.append(kernels.column("start_ns"), calls.gpu_start[others])
    end = np.append(kernels.column("end_ns"), calls.gpu_end[others])
    stream = np.append(kernels.column("stream"), calls.of_stream("stream")[others])

    def covered_ns(*keys: Array) -> int:
        merged = (union(start[own], end[own]) for own in groups(np.arange(len(call)), calls.process[call], *keys))
        return max(sum(int((ends - starts).sum()) for starts, ends in merged), 1)

    return sampled.totals(call, ns) * covered_ns() / covered_ns(stream)


def kernel_runs(step: StepProfile, sampled: SampledSteps) -> dict[str, KernelRuns]:
    kernels, others, found = step.kernels, _other_work(step), {}
    names, shapes = kernels.column("name"), {part: kernels.column(part) for parts in _LAUNCH.values() for part in parts}
    collectives = set(step.trace.kernels["full_name"].iloc[step.trace.collectives["kernel"].to_numpy()])
    keys, key = np.unique([_ABI_TAG.sub("", name) for name in kernels.full_names], return_inverse=True)
    key, in_time = key[kernels.name], np.argsort(kernels.column("start_ns"), kind="stable")
    for own in groups(in_time[sampled.kept[kernels.call[in_time]]], key):
        full_name, launch = kernels.full_names[kernels.name[own[0]]], _shared_by_all(shapes, own)
        runs = _runs(names[own[0]], kernels.call[own], kernels.ns[own], sampled)
        found[str(keys[key[own[0]]])] = replace(
            runs, full_name=full_name, launch=launch, collective=full_name in collectives
        )
    for own in groups(others[sampled.kept[others]], step.calls.kind):
        name = _OTHER_WORK[CallKind(step.calls.kind[own[0]])]
        found[name] = _runs(name, own, gpu_ns(step, own), sampled)
    return found


def _runs(name: str, calls: Array, ns: Array, sampled: SampledSteps) -> KernelRuns:
    ns, (steps, turn) = ns.clip(min=1), np.unique(sampled.of_call[calls], return_inverse=True)
    repeats = len(steps) >= FEWEST_REPEATS
    turn, turns = (turn, len(steps)) if repeats else (np.arange(len(calls)), len(calls))
    means, rounds = np.bincount(turn, ns) / np.bincount(turn), turn * min(turns, _MOST_ROUNDS) // turns
    scatter = float(means.std() / np.sqrt(max(turns - 1, 1)) / means.mean())
    rounds_ns = np.bincount(rounds, ns) / np.bincount(rounds)
    return KernelRuns(name, calls, sampled.amount(calls), rounds_ns, float(ns.mean()), repeats, scatter)


def _shared_by_all(shapes: dict[str, Array], launches: Array) -> dict[str, str]:
    found = {}
    for name, parts in _LAUNCH.items():
        sizes = np.array([shapes[part][launches] for part in parts])
        if (sizes == sizes[:, :1]).all() and sizes.min() >= 0:
            found[name] = re.sub(r"(x1)+$", "", "x".join(map(str, sizes[:, 0])))
    return found

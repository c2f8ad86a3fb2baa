"""The host takes so long between launches that the GPU runs out of work: it loads data, compiles, or runs your code.

DataLoader(data)     →      DataLoader(data, num_workers=8)
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.libraries import cudnn, cupy, jax, numba, torch, triton
from gapline.patterns.shared import servers
from gapline.patterns.shared.compiling import compiling_in, in_cudnn
from gapline.patterns.shared.pattern import Advice, Family, Match, Pattern, Unclaimed
from gapline.patterns.shared.pauses import own_work
from gapline.simulate.calls import CallKind
from gapline.simulate.graph import Graph
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NONE, Array, groups, heaviest, pick
from gapline.trace.kernel_classes import ATTENTION
from gapline.trace.notes import SLOWED, notes

_ON_ONE_LINE = 0.8  # of the time in pauses at one place. With less, they span several lines, as loading a batch does
_USUAL_CORES, _FEWEST_WORKERS = 8, 2
_WAITS_FOR_WORKERS = ("workers", "unknown_workers", "all_cores")
_TAKING_A_BATCH_NS = 500_000  # from a worker, through shared memory
_SPARE_WORKERS = 2  # times as many as would just keep up, since each runs slower beside the others


def _plans_attention(step: StepProfile, match: Match) -> bool:
    attends = step.calls.flags(step.kernels.call[step.kernels.are(ATTENTION) & step.kernels.named(cudnn.KERNELS)])
    return _share_of(match, step, np.isin(step.calls.launches_before, step.calls.launches_before[attends])) > 0.5


def _in_cudnn(step: StepProfile, match: Match) -> bool:
    return _share_of(match, step, in_cudnn(step)) > 0.5


def _searches(step: StepProfile, match: Match) -> bool:
    timed = (step.calls.kind[match.extras] == CallKind.WAIT).any()
    return bool(timed and step.calls.kernel_named(cudnn.KERNELS).any())


def _is_in_few_steps(step: StepProfile, match: Match) -> bool:
    weights = step.sample.weight
    return bool(weights[np.unique(step.instance[match.calls])].sum() < weights.sum() / FEWEST_ITERATIONS)


def _share_of(match: Match, step: StepProfile, calls: Array) -> float:
    ns = match.cpu * step.cpu_ns
    return float(ns[calls].sum() / max(ns.sum(), 1))


_TRITON = (
    "Triton compiles a kernel for each value of a `tl.constexpr` argument, and tunes it for each new key. Pass sizes "
    "that vary as ordinary arguments, and round those that must be constants with `triton.next_power_of_2`."
)
_NUMBA = "Numba compiles a kernel each time that `@cuda.jit` runs. Define it once, and pass what varies as arguments."
_CUPY = "CuPy compiles a kernel for each new source. Make it once, and pass what varies as arguments."
_JAX = (
    "JAX compiles for each new function and each new shape. Call `jax.jit` once, outside the loop, and pad arrays to "
    "one shape. `JAX_EXPLAIN_CACHE_MISSES=1` says what is new."
)
_DYNAMO = (
    "`torch.compile` compiles for each new size or Python number. Pass `dynamic=True`, and numbers that vary as "
    "tensors. `TORCH_LOGS=recompiles` says what is new."
)


class HostBound(Pattern):
    name = "host_bound"
    title = "The GPU waits for host code"
    titles: ClassVar = {
        "loader": "The GPU waits for a DataLoader with no workers",
        **dict.fromkeys(_WAITS_FOR_WORKERS, "The GPU waits for the DataLoader's workers"),
        "compiling": "Compiling or planning again in the loop",
        "first": "Compiling and loading code for a first pass",
        "server": "The GPU waits for the server's own code",
    }
    priority = 80
    family = Family.STARVING
    promises_nothing = frozenset({"server", "first", "all_cores"})
    advice = (
        Advice(
            "Make the `DataLoader` with `num_workers={workers}`. Each worker gets a copy of the dataset: seed any "
            "generator that it holds in a `worker_init_fn`, and let an `IterableDataset` share out its samples by "
            "`get_worker_info()`. Workers start anew in each epoch, so this pays only if one takes over a second.",
            "loader",
        ),
        Advice("Raise the `DataLoader`'s `num_workers` to {workers}, if that many cores are free.", "workers"),
        Advice("Raise the `DataLoader`'s `num_workers`, up to the number of free cores.", "unknown_workers"),
        Advice(
            "The workers have all the cores, so only cheaper samples help, as by augmenting on the GPU.", "all_cores"
        ),
        Advice("Later passes do not pay for this. Warm the program up, and record several.", "first"),
        Advice(_DYNAMO, "compiling", frames=torch.COMPILING),
        Advice(_TRITON, "compiling", frames=triton.COMPILING),
        Advice(_NUMBA, "compiling", frames=numba.COMPILING),
        Advice(_CUPY, "compiling", frames=cupy.COMPILING),
        Advice(_JAX, "compiling", frames=jax.COMPILING),
        Advice(
            "cuDNN times its algorithms for each new shape. Set `torch.backends.cudnn.benchmark = False`.",
            "compiling",
            "torch",
            when=_searches,
        ),
        Advice(
            "cuDNN builds an attention kernel for each new length. Call `torch.backends.cuda.enable_cudnn_sdp(False)` "
            "once, and PyTorch takes one that serves all lengths.",
            "compiling",
            "torch",
            when=_plans_attention,
        ),
        Advice(
            "cuDNN makes a plan for each new shape. Pad the inputs to a few fixed ones.", "compiling", when=_in_cudnn
        ),
        Advice(_NUMBA, "compiling", "numba"),
        Advice(_CUPY, "compiling", "cupy"),
        Advice(_JAX, "compiling", "jax"),
        Advice(_DYNAMO, "compiling", when=lambda step, _: bool(step.calls.kernel_named(torch.INDUCTOR_KERNELS).any())),
        Advice("Make each kernel once, before the loop, for any size, or pad the inputs to a few sizes.", "compiling"),
        Advice("The server schedules ahead already, so only a larger batch spreads this over more tokens.", "server"),
        Advice(servers.SCHEDULE_AHEAD, when=lambda step, _: bool(servers.server_of(step))),
        Advice("Only some steps do this. Do it less often, or in the background.", when=_is_in_few_steps),
        Advice("The progress bar is drawn too often. Raise its `mininterval`.", frames=r"^tqdm/"),
        Advice(
            "Do this work beforehand, in another process or on the GPU. If it loads data, give the `DataLoader` more "
            "workers.",
            library="torch",
            when=lambda step, _: bool((step.origins.cpu_frame == NONE).all()),
        ),
        Advice(
            "Do this work beforehand, in another thread or on the GPU. If it waits for a file or another process, "
            "queue GPU work before it."
        ),
    )
    assumes: ClassVar = {
        "": "all of this host work can go, so it is an upper bound",
        "loader": "that many cores are free",
        "workers": "each worker is as quick as now",
        "compiling": "the kernels then take as long as now",
        "slowed": "all of this host work can go. **It may be far too high:** line marks slowed a hot loop of pure "
        "Python here many times over, as they do on Python 3.11 or while another thread is on a line of yours",
    }

    def is_an_upper_bound(self, match: Match) -> bool:
        return match.form not in ("loader", "workers", "compiling")

    def reserves(self, step: StepProfile) -> Array:
        return compiling_in(step).calls

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        cpu = unclaimed.cpu
        for match in (_compiling(step, cpu), _loading(step, cpu)):
            if step.repeats(match.calls, step.calls.enqueues_work):
                cpu = (cpu - match.claims).clip(min=0)
                yield match
        work = own_work(step, cpu)
        form = "server" if servers.server_of(step) and servers.schedules_ahead(step) else ""
        for rows in _by_place(step, work):
            if step.repeats(rows, step.calls.enqueues_work):
                share = step.cpu_share(work * step.calls.flags(rows))
                yield Match(rows, form or "slowed" * _slowed(step, rows), cpu=share)

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        graph.remove(match.extras)

    def caused_by_settings(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        was, now = torch.loader_workers(before), torch.loader_workers(after)
        return 1 - now / was if was and now is not None and 0 <= now < was else 0

    def blame(self, match: Match, step: StepProfile) -> Blame:
        moments = match.moments if np.ndim(match.moments) else _before_the_next_call(step)
        return Blame(step.in_call_ns * step.calls.flags(match.extras), _share(match) * step.cpu_ns, moments)

    def fields(self, match: Match, step: StepProfile) -> Mapping[str, object]:
        return {"workers": _workers_needed(step, _share(match)), **servers.options(step)}

    def describe(self, match: Match, step: StepProfile) -> Text:
        spent = duration(step.ns_per_step(self.blame(match, step).total))
        said = {
            "loader": "The `DataLoader` makes its batches in this process, which takes {1}{2}.",
            **dict.fromkeys(_WAITS_FOR_WORKERS, "The host waits {1}{2} for a batch."),
            **dict.fromkeys(("compiling", "first"), "The host spends {1}{2} on making code or a plan for the GPU."),
        }
        otherwise = "The host pauses {0}, for {1} in all, with too little work queued."
        return say(said.get(match.form, otherwise), step.how_often(match.calls), spent, step.each)


def _compiling(step: StepProfile, unclaimed: Array) -> Match:
    compiling = compiling_in(step)
    share = np.minimum(compiling.cpu, unclaimed)
    form = "first" if step.is_a_loop and step.count == 1 else "compiling"
    return Match(_after_pauses(step, share), form, np.flatnonzero(compiling.calls), share)


def _loading(step: StepProfile, unclaimed: Array) -> Match:
    in_its_frames = pick(step.places.inside(torch.DATA_LOADER), step.origins.cpu_frame, False)
    moments = in_its_frames | _in_range(step, torch.LOADER_RANGE)[:, None]
    share = np.minimum(moments.mean(axis=1), unclaimed)
    saved = _saved_by_workers(step, share) if share.any() else 0
    if not _workers_now(step):
        form = "loader"
    elif not torch.loader_workers(step.settings):
        form, saved = "unknown_workers", 1
    elif _workers_needed(step, share) == _workers_now(step):
        form, saved = "all_cores", 1
    else:
        form = "workers"
    claimed = np.where(share > 0.5, unclaimed, share)  # the rest of such a pause is the loop's own overhead
    return Match(_after_pauses(step, share), form, cpu=share * saved, claimed_cpu=claimed, moments=moments)


def _share(match: Match) -> Array | float:
    """Of the CPU time before each call, which went on this work."""
    return np.minimum(match.claims, np.mean(match.moments, axis=1)) if np.ndim(match.moments) else match.claims


def _before_the_next_call(step: StepProfile) -> Array:
    """The moments of each pause, less a brief end on the line that it ends at, which only passes that call on."""
    there = step.origins.cpu_line == step.origins.line[:, None]
    return ~there | (there.mean(axis=1, keepdims=True) > 1 - _ON_ONE_LINE)


def _after_pauses(step: StepProfile, share: Array) -> Array:
    return np.flatnonzero(share * step.cpu_ns > step.longest_overhead_ns)


def _in_range(step: StepProfile, name: str) -> Array:
    """Of the CPU time before each call."""
    used = np.unique(step.cpu_path)
    return np.isin(step.cpu_path, [path for path in used if name in step.paths.text(path)])


def _batch_ns(step: StepProfile, share: Array | float) -> tuple[float, float]:
    """The host's time on loading in a step, and the time in which one process makes a step's batches."""
    loading_ns, workers = max(step.per_step(slice(None), share * step.cpu_ns), 1), _workers_now(step)
    return loading_ns, workers * step.step_ns if workers else loading_ns


def _workers_now(step: StepProfile) -> int:
    """One, where the trace shows only that there are some."""
    waits = step.origins.inside(torch.LOADER_WORKERS)[1].any() or _in_range(step, torch.WORKERS_RANGE).any()
    return torch.loader_workers(step.settings) or int(waits)


def _workers_needed(step: StepProfile, share: Array | float) -> int:
    """To keep up with the GPU alone, so that they still do once the step's other fixes are made."""
    cores = step.settings.get("cpus")
    most = min(cores - 1, 2 * _USUAL_CORES) if type(cores) is int else _USUAL_CORES
    wanted = math.ceil(_SPARE_WORKERS * _batch_ns(step, share)[1] / max(step.busy_ns, 1))
    return max(min(wanted, most), _workers_now(step), _FEWEST_WORKERS)


def _saved_by_workers(step: StepProfile, share: Array) -> float:
    """The share of the loading that goes. The host still takes each batch, and may have to wait for it."""
    loading_ns, making_ns = _batch_ns(step, share)
    waiting_ns = making_ns / _workers_needed(step, share) - (step.step_ns - loading_ns)
    return max(1 - max(_TAKING_A_BATCH_NS, waiting_ns) / loading_ns, 0)


def _by_place(step: StepProfile, work: Array) -> Iterator[Array]:
    """The pauses of each line, or with no line, of each range."""
    line, sampled = np.full(len(work), NONE), np.sort(step.origins.cpu_line, axis=1)
    for rows in groups(np.flatnonzero(work), step.calls.identity):
        middle = sampled[rows, sampled.shape[1] // 2]
        each_on_one_line = (sampled[rows] == middle[:, None]).mean() > _ON_ONE_LINE
        line[rows] = middle if each_on_one_line else heaviest(sampled[rows].ravel(), np.ones(sampled[rows].size))[0][0]
    return groups(np.flatnonzero(work), line, np.where(line == NONE, step.cpu_path, NONE))


def _slowed(step: StepProfile, rows: Array) -> bool:
    """Whether the line marks said that they were slowing the program's own code."""
    said = notes(step.trace.marks)
    times, ends = said["time_ns"][said["name"] == SLOWED].to_numpy(), step.calls.start[rows]
    return bool((np.searchsorted(times, ends) > np.searchsorted(times, ends - step.graph.cpu[rows])).any())


PATTERN = HostBound()

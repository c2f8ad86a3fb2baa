"""The program's own code takes so long between launches that the GPU runs out of work.

DataLoader(data, num_workers=0)     →      DataLoader(data, num_workers=8, persistent_workers=True)
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.patterns.shared.pattern import Advice, Family, Match, Pattern, Switch, Unclaimed
from gapline.patterns.shared.pauses import own_work
from gapline.simulate.graph import Graph
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, groups, heaviest
from gapline.trace.notes import SLOWED, notes

_ON_ONE_LINE = 0.8
_LOADER = r"torch/utils/data/dataloader\.py:"
_WORKERS = rf"{_LOADER}_MultiProcessingDataLoaderIter\.|{_LOADER}_(?:try_)?get_data$"
_USUAL_WORKERS = 8


def _workers(settings: Mapping[str, Any]) -> int | None:
    """A trace may be anyone's, so its settings may have any shape."""
    with suppress(LookupError, TypeError, ValueError):
        return max(int(loader["num_workers"]) for loader in settings["torch"]["data_loaders"])
    return None


def more_workers(step: StepProfile) -> Switch | None:
    now = _workers(step.settings) or 0
    workers = min(max(_USUAL_WORKERS, 2 * now), step.settings.get("cpus", _USUAL_WORKERS))
    arguments = f"num_workers={workers}, persistent_workers=True"
    switch = Switch(
        f"`num_workers={workers}`",
        f"Make the `DataLoader` with `{arguments}`.",
        f"force(torch.utils.data.DataLoader, '__init__', {arguments})",
        "each worker draws its own random numbers, and reads an `IterableDataset` whole unless that shares itself out",
    )
    return switch if workers > now else None


class HostBound(Pattern):
    name = "host_bound"
    title = "The GPU waits for host code"
    priority = 80
    family = Family.STARVING
    upper_bound = True
    advice = (
        Advice(
            "The `DataLoader`'s workers do not keep up. Raise `num_workers`, up to the number of free cores, or make "
            "each sample cheaper, as by augmenting on the GPU.",
            frames=_WORKERS,
            switch=more_workers,
        ),
        Advice(
            "The `DataLoader` makes its batches in this process. Give it workers: "
            "`num_workers=8, persistent_workers=True`. An `IterableDataset` must then share out its samples by "
            "`get_worker_info()`, or each worker yields them all.",
            frames=_LOADER,
            switch=more_workers,
        ),
        Advice(
            "`torch.compile` keeps compiling again. `TORCH_LOGS=recompiles` says why. Pass `dynamic=True` for sizes "
            "that vary, and pass numbers that vary as tensors.",
            frames=r"torch/_dynamo/convert_frame\.py:",
        ),
        Advice(
            "JAX keeps compiling again. `JAX_EXPLAIN_CACHE_MISSES=1` says why. Call `jax.jit` once, outside the loop, "
            "and pad arrays to a few fixed shapes.",
            frames=r"jax/_src/(?:compiler|interpreters/partial_eval)\.py:",
        ),
        Advice("The progress bar is drawn too often. Raise its `mininterval`, or turn it off.", frames=r"^tqdm/"),
        Advice(
            "Do this work beforehand, in another process or on the GPU. If it loads data, give the `DataLoader` more "
            "workers.",
            library="torch",
            when=lambda step, match: bool((step.origins.cpu_frame == NONE).all()),
        ),
        Advice(
            "Do this work beforehand, in another thread or on the GPU. If it waits for a file or another process, "
            "queue GPU work before it."
        ),
    )
    assumes: ClassVar = {
        "": "all of this host work can go, so it is an upper bound",
        "slowed": "all of this host work can go. **It may be far too high:** line marks slowed a hot loop of pure "
        "Python "
        "here many times over, as they do on Python 3.11 or while another thread is on a line of yours",
    }

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        work = own_work(step, unclaimed.cpu)
        line, sampled = np.full(len(work), NONE), np.sort(step.origins.cpu_line, axis=1)
        for rows in groups(np.flatnonzero(work), step.calls.column("name"), step.calls.kernel):
            # Pauses that each span several lines, as loading a batch does, are one cause.
            middle = sampled[rows, sampled.shape[1] // 2]
            on_one_line = (sampled[rows] == middle[:, None]).mean() > _ON_ONE_LINE
            line[rows] = middle if on_one_line else heaviest(sampled[rows].ravel(), np.ones(sampled[rows].size))[0][0]
        for rows in groups(np.flatnonzero(work), line, np.where(line == NONE, step.cpu_path, NONE)):
            if step.repeats(rows, step.calls.enqueues_work):
                own = np.isin(np.arange(len(work)), rows)
                yield Match(rows, "slowed" if _slowed(step, rows) else "", cpu=step.cpu_share(work * own))

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        """The CPU time was all."""

    def caused_by_settings(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        was, now = _workers(before), _workers(after)
        return 1 - now / was if was and now is not None and 0 <= now < was else 0

    def blame(self, match: Match, step: StepProfile) -> Blame:
        return Blame(np.zeros(len(step.calls)), match.cpu * step.graph.cpu)

    def describe(self, match: Match, step: StepProfile) -> Text:
        spent = duration(step.per_step(match.calls, match.cpu * step.graph.cpu))
        return say(
            "The host pauses {}, for {} in all, with too little work queued.", step.how_often(match.calls), spent
        )


def _slowed(step: StepProfile, rows: Array) -> bool:
    """Whether the line marks said that they were slowing the program's own code."""
    said = notes(step.trace.marks)
    times, ends = said["time_ns"][said["name"] == SLOWED].to_numpy(), step.calls.start[rows]
    return bool((np.searchsorted(times, ends) > np.searchsorted(times, ends - step.graph.cpu[rows])).any())


PATTERN = HostBound()

"""The GPU's own work, kernel by kernel. Copies to and from the host vary with it, and are left out."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapline.trace.arrays import Array, among, codes, groups, heaviest, pick
from gapline.trace.model import Trace

WHOLE_GRAPH, DEVICE_COPY, MEMSET = "(whole graph)", "(copy on the GPU)", "(memset)"
FEWEST_REPEATS = 3

_MOST_ROUNDS = 12
_SHAPE = [f"{part}_{axis}" for part in ("block", "grid") for axis in "xyz"]
_LAUNCH = [*_SHAPE, "registers", "shared_bytes"]
_ABI_TAG = re.compile(r"\[abi:[^\]]*\]")  # Numba numbers these in the order of compilation


@dataclass(frozen=True)
class Work:
    """One kernel's launches. They are cut into rounds, which are whole instances if the range repeats."""

    name: str
    count: float  # in one instance
    count_error: float
    launches: int  # in all of them
    rounds_ns: Array  # the mean launch of each round
    mean_ns: float  # of all its launches
    repeats: bool  # whether the rounds are whole instances
    scatter: float  # the mean's relative standard error, if other launches had been caught
    launch: dict[str, str]  # the block, grid, registers and shared memory, where all its launches agree
    location: str

    @property
    def launch_ns(self) -> float:
        return float(np.median(self.rounds_ns) if self.repeats else np.mean(self.rounds_ns))

    @property
    def collective(self) -> bool:
        """Its time is then mostly that of waiting for its peers' hosts."""
        return self.name.startswith("nccl")

    @property
    def total_ns(self) -> float:
        return self.count * self.launch_ns


def sampling_error(values: Array) -> float:
    """The standard error of their mean."""
    return float(values.std() / np.sqrt(max(len(values) - 1, 1)))


def operations(trace: Trace) -> pd.DataFrame:
    """In order of time. `key` tells kernels apart, and is the same in another run of the program."""
    kernels, copies = trace.kernels, trace.memcpys
    keys = np.array([_ABI_TAG.sub("", name) for name in kernels["full_name"].cat.categories], object)
    others = {
        WHOLE_GRAPH: trace.graphs,
        DEVICE_COPY: copies[among(copies["direction"], "DtoD")],
        MEMSET: trace.memsets,
    }
    shared = ["start_ns", "end_ns", "duration_ns", "call", "stream", "location"]
    parts = [
        kernels[[*shared, "name", *_LAUNCH]].assign(key=pick(keys, codes(kernels["full_name"]), "")),
        *(table[shared].assign(key=key, name=key, **dict.fromkeys(_LAUNCH, -1)) for key, table in others.items()),
    ]
    text = ["key", "name", "location"]
    every = pd.concat([part.astype(dict.fromkeys(text, object)) for part in parts])
    return every.astype(dict.fromkeys(text, "category")).sort_values("start_ns", kind="stable", ignore_index=True)


def works_of(launches: pd.DataFrame, instances: Array) -> dict[str, Work]:
    """`launches` are the rows of `operations` that belong to these instances of one range."""
    if launches.empty:
        return {}
    key, name, location = (codes(launches[column]) for column in ("key", "name", "location"))
    durations, shapes = launches["duration_ns"].to_numpy().clip(min=1), launches[_LAUNCH].to_numpy()
    instance, found = launches["instance"].to_numpy(), {}
    for rows in groups(np.arange(len(launches)), key):
        seen, turn = np.unique(instance[rows], return_inverse=True)
        repeats = len(seen) >= FEWEST_REPEATS
        turn, turns = (turn, len(seen)) if repeats else (np.arange(len(rows)), len(rows))
        means = np.bincount(turn, durations[rows]) / np.bincount(turn)
        rounds = turn * min(turns, _MOST_ROUNDS) // turns
        found[launches["key"].cat.categories[key[rows[0]]]] = Work(
            launches["name"].cat.categories[name[rows[0]]],
            len(rows) / len(instances),
            sampling_error(np.bincount(np.searchsorted(instances, instance[rows]), minlength=len(instances))),
            len(rows),
            np.bincount(rounds, durations[rows]) / np.bincount(rounds),
            float(durations[rows].mean()),
            repeats,
            sampling_error(means) / means.mean(),
            _launch(shapes[rows]),
            launches["location"].cat.categories[heaviest(location[rows], durations[rows])[0][0]],
        )
    return found


def _launch(shapes: Array) -> dict[str, str]:
    """What all the launches have in common."""
    first, same = shapes[0], (shapes == shapes[0]).all(axis=0) & (shapes[0] >= 0)
    parts = {"block": slice(0, 3), "grid": slice(3, 6), "registers": slice(6, 7), "shared_bytes": slice(7, 8)}
    return {name: re.sub(r"(x1)+$", "", "x".join(map(str, first[at]))) for name, at in parts.items() if same[at].all()}

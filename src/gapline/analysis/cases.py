"""What one call of each of a workload's cases does on the GPU. Each call is a run of a range with the case's label."""

import numpy as np
import pandas as pd

from gapline.steps.benchmarks import named_runs
from gapline.trace.arrays import NONE, interval_at
from gapline.trace.model import Trace


class TracedCases:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._runs = trace, named_runs(trace)

    def main_kernels(self) -> pd.DataFrame:
        """For each case, a launch of the kernel that takes most of its time."""
        kernels = self._within(self._trace.kernels)
        kernels["kernels_a_call"] = kernels.groupby("run")["label"].transform("size")
        kernels["total_ns"] = kernels.groupby(["label", "full_name"], observed=True)["duration_ns"].transform("sum")
        longest_first = kernels.sort_values("total_ns", ascending=False, kind="stable")
        return longest_first.drop_duplicates("label").set_index("label")

    def typical_window(self, label: str) -> tuple[int, int]:
        """The start and end of a case's call of median length."""
        own = self._runs[self._runs["name"] == label]
        middle = own.iloc[np.argsort((own["end"] - own["start"]).to_numpy(), kind="stable")[(len(own) - 1) // 2]]
        return int(middle["start"]), int(middle["end"])

    def _within(self, events: pd.DataFrame) -> pd.DataFrame:
        """Those that began during a run, with its number as `run` and its name as `label`."""
        run = interval_at(self._runs["start"].to_numpy(), self._runs["end"].to_numpy(), events["start_ns"].to_numpy())
        inside = run != NONE
        return events[inside].assign(run=run[inside], label=self._runs["name"].to_numpy()[run[inside]])

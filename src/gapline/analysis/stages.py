"""The stages of a pipeline: ranks that pass their work on with sends and receives, and the bubbles of each."""

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.trace.arrays import NONE, among, by_key, covered, pick, union
from gapline.trace.ranks import work_of

_POINT_TO_POINT = ("send_recv", "send", "recv")


def bubbles_by_stage(diagnosis: Diagnosis) -> pd.DataFrame | None:
    """For each rank, over the time in which all are at work: `computing_ns`, and the rest of `wall_ns` as `passing_ns`
    in sends and receives and `idle_ns`. None unless those are most of the job's communication."""
    trace, table = diagnosis.trace, diagnosis.trace.collectives
    passes_on = among(table["name"], *_POINT_TO_POINT) & (table["transfer_ns"] == NONE).to_numpy()
    took = (table["end_ns"] - table["start_ns"]).to_numpy()
    if table["rank"][passes_on].nunique() < 2 or took[passes_on].sum() < took.sum() / 2:
        return None
    work = work_of(trace)
    work = work[work["start_ns"].between(*diagnosis.span) & work["rank"].isin(table["rank"][passes_on])]
    start, end, row = (work[name].to_numpy() for name in ("start_ns", "end_ns", "collective"))
    edges = work.groupby("rank").agg(first=("start_ns", "min"), last=("end_ns", "max"))
    window = np.array([edges["first"].max()]), np.array([edges["last"].min()])
    if len(edges) < 2 or (wall := int((window[1] - window[0])[0])) <= 0:
        return None
    rows = []
    for rank, own in by_key(work["rank"].to_numpy()):
        computes, passes = own[row[own] == NONE], own[(row[own] == NONE) | pick(passes_on, row[own], False)]
        computing, either = (int(covered(union(start[each], end[each]), *window)[0]) for each in (computes, passes))
        rows.append((rank, computing, either - computing, wall - either, wall))
    return pd.DataFrame(rows, columns=["rank", "computing_ns", "passing_ns", "idle_ns", "wall_ns"])

"""Whether two traces of a job hold the ranks that a comparison needs."""

from gapline.base.errors import GaplineError
from gapline.compare.sides import Side
from gapline.patterns.shared.ranks import ranks_named
from gapline.store.trace_folders import is_a_job
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace, meta_of


def require_the_same_ranks(old: Side, new: Side, before: Trace, after: Trace) -> None:
    """With a late rank's trace gone, its lateness would pass for mended. Jobs that each say they are whole may differ
    in size, and one rank's file may be compared with that same rank's."""
    for side, trace in ((new, after), (old, before)):
        health = trace.health.set_index("check")["message"]
        if "different_runs" in health or ("missing_ranks" in health and side.trace and is_a_job(side.trace)):
            raise GaplineError(
                f"{side.name} is not one whole job. {health.get('different_runs') or health['missing_ranks']} "
                "Give the folder a trace of every rank from one run, or name one rank's file on both sides."
            )
    was, now = _ranks(before), _ranks(after)
    if max(len(was), len(now), 1) > 1 or (was and now):
        for side, trace, lacking, other in ((new, after, was - now, old), (old, before, now - was, new)):
            if lacking and not _is_whole(trace):
                raise GaplineError(
                    f"{side.name} lacks {ranks_named(sorted(lacking))}, which {other.name} has. "
                    "Compare the same ranks on both sides."
                )


def _ranks(trace: Trace) -> set[int]:
    return {*trace.calls["rank"].unique().tolist(), *trace.kernels["rank"].unique().tolist()} - {NONE}


def _is_whole(trace: Trace) -> bool:
    """A trace with no ranks is of a program with one process."""
    states_its_size = "world_size" in meta_of(trace)
    return bool(not _ranks(trace) or (states_its_size and not (trace.health["check"] == "missing_ranks").any()))

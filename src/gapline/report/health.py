"""What a trace or its diagnosis lacks, in a few messages however many processes it has."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.units import duration, plural
from gapline.steps.outliers import ATTRIBUTED
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.notes import ALL_SLOWED, notes

_MOST_ALIKE = 2
_ALL_SLOWED = (
    "Line marks slowed all Python code, in libraries too, as they do on Python 3.11. Host times and the savings that "
    "depend on them are too high. Record with Python 3.12 or later for truer figures."
)


def health_messages(trace: Trace, severity: str) -> list[str]:
    """Every check is heard, so that one that many processes fail hides no other."""
    said = []
    health = trace.health[trace.health["check"] != "no_gpu_data"]  # the headline says that
    rows = health[health["severity"] == severity].to_dict("records")
    for _, group in groupby(rows, key=lambda row: row["check"]):
        alike = [row["message"] for row in group]
        said += alike[:_MOST_ALIKE]
        if len(alike) > _MOST_ALIKE:
            said[-1] += f" (And {len(alike) - _MOST_ALIKE:,} more like it.)"
    noted = notes(trace.marks)["name"]
    if severity == "warning" and len(trace.devices) and (noted == ALL_SLOWED).any():
        said.append(_ALL_SLOWED)
    return said


def doubts(diagnosis: Diagnosis) -> Iterator[str]:
    """Warnings of options that do not fit the trace."""
    steps, (begin, end) = diagnosis.trace.steps, diagnosis.span
    cut = steps[(steps["start_ns"] < end) & (steps["end_ns"] > begin)]
    if len(cut) and (diagnosis.steps["kind"] == ATTRIBUTED).all():
        slowed = " Its steps were slowed to record their frames." * bool((cut["kind"] == ATTRIBUTED).any())
        yield (
            f"The part that --from and --to name cuts into a loop, but holds no whole traced step.{slowed} It is read "
            "as one piece with no loop, and says little of a step. Widen it, or leave those options out."
        )
    given, kinds = diagnosis.givens.step_ns, diagnosis.kinds
    if kinds and given and not isinstance(given, Mapping):
        step = next((step for step in kinds if step.time.source == "given"), None)
        if step is None or step.time.distrust == "timed":
            used, step = step is not None, step or kinds[0]
            yield (
                f"--step-ms gives {duration(given)}, which does not fit the trace. There a {step.unit or 'run'} takes "
                f"{duration(step.recorded_ns)}, and the GPU is busy for {duration(step.recorded_busy_ns)} of that. "
                + ("The figures below rest on it, so check it." if used else "It is not used.")
            )


def left_out_by_isolating(trace: Trace) -> list[str]:
    """A warning if the GPU was given work outside all ranges, where no experiment covers it."""
    work = (trace.kernels, trace.memcpys, trace.memsets, trace.graphs)
    outside = sum(int((table["range_id"] == NONE).sum()) for table in work)
    if not outside:
        return []
    share = f"{outside:,} of {plural(sum(map(len, work)), 'GPU operation')}"
    return [f"Work outside all NVTX ranges was not diagnosed: {share}. Run without --isolate to include it."]

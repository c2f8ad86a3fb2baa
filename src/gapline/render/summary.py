"""A diagnosis in a few lines for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gapline.analysis.breakdown import time_by_range
from gapline.analysis.diagnosis import Diagnosis
from gapline.base.text import shorten, terminal
from gapline.base.units import duration, percent, plural
from gapline.render.advice import TITLES
from gapline.render.health import health_messages
from gapline.trace.model import Trace
from gapline.trace.paths import Paths
from gapline.trace.source_lines import SourceLines

_MOST_FINDINGS, _MOST_RANGES = 5, 8


def summary(trace: Trace, diagnosis: Diagnosis, source: Path, left_out: Sequence[str] = ()) -> str:
    said = [f"warning: {message}" for message in (*health_messages(trace, "warning"), *left_out)]
    if len(devices := trace.devices):
        window = (devices["end_ns"] - devices["start_ns"]).sum()
        idle = f"GPU idle {percent(devices['idle_ns'].sum() / max(window, 1))} of {duration(window / len(devices))}"
        said.append(f"{idle}; {plural(len(diagnosis.findings), 'finding')}")
    else:
        said += _longest_ranges(trace)
    lines = SourceLines(trace, source)
    for (rank, finding), *repeats in _by_line(diagnosis)[:_MOST_FINDINGS]:
        bound = "up to " if finding["pattern"] == "host_bound" else ""
        saving = f"saves {bound}{duration(finding['saving_ns'])}" if finding["trusted"] else "no figure"
        where = f" in {shorten(finding['range'])}" if finding["range"] else ""
        said.append(f"{rank}. {TITLES[finding['pattern']]}{where} ({finding['count']:,} times): {saving}")
        if repeats:
            said[-1] += f"; the same line in {plural(len(repeats), 'more range')}"
        if finding["location"]:
            said.append(f"   {finding['location']}  {shorten(lines.text(finding['location']), 100)}".rstrip())
    return "\n".join(map(terminal, said))


def _by_line(diagnosis: Diagnosis) -> list[list[tuple[int, dict[Any, Any]]]]:
    """Findings with their ranks. One line may be a finding in several ranges, as in a warm-up, but needs one fix."""
    same = defaultdict(list)
    for rank, finding in enumerate(diagnosis.findings.to_dict("records"), 1):
        place = (finding["pattern"], finding["location"]) if finding["location"] else rank
        same[place].append((rank, finding))
    return list(same.values())


def _longest_ranges(trace: Trace) -> Iterator[str]:
    paths = Paths(trace)
    for path, count, total in time_by_range(trace, paths).nlargest(_MOST_RANGES, "duration_ns").itertuples():
        yield f"  {shorten(paths.text(path))}: {duration(total)} in {plural(count, 'instance')}"

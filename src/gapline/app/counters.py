"""The second run of `gapline run --counters`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.capture import ncu
from gapline.capture.probe.ranks import rank
from gapline.capture.turns import Version
from gapline.store.counters import COUNTERS, Launch, encode

if TYPE_CHECKING:
    from gapline.trace.model import Trace

_SPARE_S = 300


def count(program: Version, began: float, say: Callable[[str], None], trace: "Trace", out: Path) -> list[Launch]:
    """Leaves the counters of the trace's longest kernels in `out`, or says why there are none. `began` is when the
    first run did, as the second must get as far."""
    from gapline.analysis.counters import of_longest, wanted

    try:
        if ((own := rank()) and own.size > 1) or len(trace.collectives):
            raise GaplineError("the other ranks would be left waiting. Count a run of one process.")
        if trace.kernels.empty:
            raise GaplineError("the trace has no kernels.")
        say(f"running the program again, under {ncu.program()}, until its longest kernels have been counted.")
        every = ncu.of_command(program, *wanted(trace), seconds=2 * (time.monotonic() - began) + _SPARE_S)
        if not (launches := [launch for _, launch in of_longest(trace.kernels, every)]):
            raise GaplineError("the second run did not launch those kernels with the same grids.")
    except GaplineError as error:
        say(f"there are no counters: {error}")
        return []
    files.write(out / COUNTERS, encode(launches))
    return launches

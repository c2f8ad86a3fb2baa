"""The second run of `gapline run --counters`."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.capture import jobs, ncu, probe
from gapline.capture.probe.kernels import FOLDER
from gapline.capture.probe.ranks import rank
from gapline.capture.probing import Probing
from gapline.capture.turns import Version
from gapline.store.counters import COUNTERS, Launch, encode
from trace_tables.scratch import private_folder

if TYPE_CHECKING:
    from gapline.trace.model import Trace

_SPARE_S = 300


def count(
    program: Version, probed: Probing, began: float, say: Callable[[str], None], trace: "Trace", out: Path
) -> list[Launch]:
    """Leaves the counters of the trace's longest kernels in `out`, or says why there are none. `began` is when the
    first run did, as the second must get as far."""
    try:
        if ((own := rank()) and own.size > 1) or len(trace.collectives):
            raise GaplineError("the other ranks would be left waiting. Count a run of one process.")
        if trace.kernels.empty:
            raise GaplineError("the trace has no kernels.")
        say(f"running the program again, under {ncu.program()}, until its longest kernels have been counted.")
        with private_folder() as folder:
            _run_again(program, probed, trace, folder, 2 * (time.monotonic() - began) + _SPARE_S)
            launches = _of_the_trace(trace, ncu.launches_in(folder, _locating(probed)))
        if not launches:
            raise GaplineError("the second run did not launch those kernels with the same grids.")
    except GaplineError as error:
        say(f"there are no counters: {error}")
        return []
    files.write(out / COUNTERS, encode(launches))
    return launches


def _run_again(program: Version, probed: Probing, trace: "Trace", folder: Path, seconds: float) -> None:
    """The probe gives the user's kernels lines, and if it found the step, has ncu count a steady one."""
    from gapline.analysis.counters import wanted

    names, skipped, counted = wanted(trace)
    line = probed.steps.heard["found"]["line"] if probed.steps and "found" in probed.steps.heard else None
    filters = ["--kernel-name-base=mangled", f"--kernel-name=regex:{names}", f"--launch-count={counted}", "--kill=yes"]
    filters += ["--profile-from-start=off"] if line or probed.window.profiler_api else []
    filters += [] if line else [f"--launch-skip={skipped}"]
    orders = replace(
        probed.orders, lines=False, steps=0 if line else None, step_line=line, address="", counting=str(folder)
    )
    try:
        with Path(os.devnull).open("wb") as nowhere, program.sandbox() as sandbox, jobs.gpu_lock():
            command = [*ncu.words(folder, *filters, by_line=True), *probed.command]
            jobs.timed(command, probe.environment(orders), nowhere, seconds, sandbox, [folder])
    except subprocess.TimeoutExpired:
        raise GaplineError(f"the program had not launched those kernels again after {seconds:.0f} s.") from None


def _locating(probed: Probing) -> ncu.Locate:
    from gapline.edits.sources import Sources
    from gapline.kernels.launch import noted_in
    from gapline.kernels.locate import Locator
    from gapline.kernels.names import identity
    from gapline.kernels.ptx.code import CompiledLine

    noted = {identity(each.entry, False): each for each in noted_in(probed.folder / FOLDER)}
    locator = cache(lambda kernel: Locator(Sources(Path(probed.orders.root)), noted[kernel]))

    def locate(kernel: str, file: str, line: int) -> str:
        return locator(key).location([CompiledLine(file, line)]) if (key := identity(kernel, False)) in noted else ""

    return locate


def _of_the_trace(trace: "Trace", launches: Sequence[Launch]) -> list[Launch]:
    """One for each kernel and shape that the trace has too."""
    from gapline.analysis.counters import counted_like
    from gapline.kernels.inspection import SHAPE

    shapes = trace.kernels[["full_name", *SHAPE]].drop_duplicates().itertuples(index=False)
    return list(dict.fromkeys(filter(None, (counted_like(name, tuple(shape), launches) for name, *shape in shapes))))

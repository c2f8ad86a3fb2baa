"""What `try` and `fix` share: a diagnosis of a run in a scratch place, with the edits that it gives reason for."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.analysis.long_traces import Whole
from gapline.app import recorded
from gapline.app.kernels import judge_own
from gapline.app.run import source_root
from gapline.base import files
from gapline.base.errors import GaplineError
from gapline.base.locations import file_of
from gapline.base.progress import tell
from gapline.capture.launch import require_runnable
from gapline.capture.probe.ranks import rank
from gapline.capture.probe.steps import observer
from gapline.capture.sandbox import Isolation, require_confinement
from gapline.capture.turns import Version
from gapline.edits.evidence import Evidence, Observed
from gapline.edits.model import Edit
from gapline.edits.sources import Sources
from gapline.experiments.offers import evidence_of, offers
from trace_tables.scratch import private_folder

# Or each copy of a JAX program would take three quarters of the GPU's memory.
_SHARING_A_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class RunsToAdd:
    source: Path | None
    step_line: str | None
    steps: int | None  # to trace, if the user has asked for a number
    network: bool

    @contextmanager
    def of(self, verb: str, *commands: Sequence[str]) -> Iterator[list[Version]]:
        """Refuses before anything has run. The runs share what they compile, so that only the first pays for it."""
        if (own := rank()) and own.size > 1:
            raise GaplineError(
                f"gapline {verb} starts the whole job several times. Put it before the launcher, on one node."
            )
        for command in commands:
            require_runnable(command)
        require_confinement(Isolation(self.network))
        variables = {name: value for name, value in _SHARING_A_GPU.items() if name not in os.environ}
        with private_folder() as caches:
            isolation = Isolation(self.network, caches)
            yield [
                Version(each, self.source or source_root(each), self.step_line, {}, variables, isolation)
                for each in commands
            ]


@dataclass(frozen=True)
class Diagnosed:
    diagnosis: Diagnosis
    whole: Whole | None
    evidence: Evidence
    edits: list[Edit]  # none, unless its steps were observed
    load_s: float
    failure: str  # of the program, as its steps were observed. It goes on from "the program"


def diagnosed(
    program: Version,
    sources: Sources,
    steps: int | None,
    work: Path,
    *,
    again: bool = False,
    passed_over: Sequence[str] = (),
) -> Diagnosed:
    """Leaves the traces in `work`. `program` has the sources' changes. Done `again`, it is quiet and keeps nothing."""
    began, say = time.monotonic(), (lambda _: None) if again else tell
    recording = recorded.in_scratch(program, steps, work, say, passed_over=passed_over, observe=True, kept=not again)
    with recording as captured:
        load_s, probed = time.monotonic() - began, captured.probed
        trace, whole = captured.read()
        if not passed_over and (line := captured.loop_with_no_work(trace)):
            say(recorded.looking_on(line))
            return diagnosed(program, sources, steps, work, again=again, passed_over=[line])
        kernels = judge_own(trace, probed, work, say, sources.changed)
        seen = probed.folder / observer.FILE
        observed = msgspec.json.decode(seen.read_bytes(), type=Observed) if seen.exists() else Observed()
        loop = probed.steps.heard.get("timed", {}).get("line", "") if probed.steps else ""
    diagnosis = diagnose(trace, source=_as_it_ran(sources, observed, work), kernels=kernels)
    evidence = evidence_of(diagnosis, sources, _of_own_files(observed, sources), loop)
    edits = offers(diagnosis, sources, evidence) if observed.steps else []
    return Diagnosed(diagnosis, whole, evidence, edits, load_s, captured.later_failure)


def _as_it_ran(sources: Sources, observed: Observed, work: Path) -> Path:
    """A folder with the text that the trace's lines belong to."""
    if not sources.changed:
        return sources.root
    for path in {*sources.changed, *map(file_of, observed.lines)}:
        if sources.exists(path):
            files.write(work / "sources" / path, sources.read(path))
    return work / "sources"


def _of_own_files(observed: Observed, sources: Sources) -> Observed:
    """Not of one that an edit has added."""

    def own(facts: dict[str, Any]) -> dict[str, Any]:
        return {line: each for line, each in facts.items() if sources.original(file_of(line)) is not None}

    return msgspec.structs.replace(observed, lines=own(observed.lines), functions=own(observed.functions))

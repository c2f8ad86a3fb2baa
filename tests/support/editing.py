"""Observes a small program with the real probe, edits it, and runs both versions whole."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gapline.capture.probe.steps import observer
from gapline.edits.evidence import Evidence, Lead, LineFacts, Observed
from gapline.edits.model import Refusal
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.offers import from_libraries
from support.forked import in_a_fork, observe, run

_IN_A_TRACE = {
    "launch_bound": LineFacts(launches=3),
    "product": LineFacts(0, 3, frozenset({"product"})),
    "readback_in_loop": LineFacts(0, 3, frozenset({"waits"})),
    "pageable_copy": LineFacts(0, 3, frozenset({"host"})),
}


@dataclass
class Program:
    """In its source, `# step` ends the loop's line, and `# PATTERN` each line of a finding."""

    folder: Path
    source: str
    library: str = "torch"
    frames: str = ""
    observed: bool = True
    step_ns: float = 1e9

    def __post_init__(self):
        self.source = textwrap.dedent(self.source).lstrip("\n")
        (self.folder / "main.py").write_text(self.source)

    def evidence(self, **overruled):
        marked = {}
        for number, line in enumerate(self.source.splitlines(), 1):
            for word in line.partition("  # ")[2].split():
                marked.setdefault(word, []).append(SourceLine("main.py", number))
        (loop,), observed = marked.pop("step"), Observed()
        if self.observed:
            in_a_fork(observe, self.folder, loop.number, library=self.library)
            observed = msgspec.json.decode((self.folder / observer.FILE).read_bytes(), type=Observed)
        leads = [Lead(pattern, "", self.library, tuple(lines), self.frames, 1e6) for pattern, lines in marked.items()]
        traced = {str(line): facts for pattern, facts in _IN_A_TRACE.items() for line in marked.get(pattern, ())}
        observed = msgspec.structs.replace(observed, **{"memory": 0} | overruled)  # others may share the GPU
        return Evidence(Sources(self.folder), leads, str(loop), self.step_ns, observed, traced)

    def edited(self, title, **overruled):
        """The sources after the one edit whose title starts so. Raises its refusal."""
        evidence = self.evidence(**overruled)
        edits = [edit for edit in from_libraries(evidence) if edit.title.startswith(title)]
        if not edits:
            raise Refusal("it is not offered")
        return edits[0].apply(evidence.sources)

    def printed(self, sources=None, **variables):
        for path, content in sources.changed.items() if sources else ():
            (self.folder / path).write_bytes(content)
        return in_a_fork(run, self.folder, variables, library=self.library)

    @property
    def replays(self):
        return (self.folder / "replays").stat().st_size if (self.folder / "replays").exists() else 0

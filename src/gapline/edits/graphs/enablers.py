"""Small edits that go with a graph, as it could not hold their lines otherwise. Alone they may gain nothing."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from gapline.edits.evidence import Evidence
from gapline.edits.model import Grade
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources

_REMOVED = frozenset({"host", "uploads", "waits"})


class Enabler(NamedTuple):
    lines: Callable[[Evidence], list[SourceLine]]  # that then neither wait for the GPU, nor copy to or from it
    rewritten: Callable[[Evidence, Sources], Sources] = lambda _, sources: sources
    grade: Callable[[Evidence], Grade] = lambda _: Grade.ROUNDING
    helper: Path | None = None  # a part of the added file that it needs
    note: str = ""


def as_if_made(enablers: Sequence[Enabler], evidence: Evidence) -> Evidence:
    """What would have been observed then, at their lines and the ones that lead to them."""
    gone = {line for each in enablers for line in each.lines(evidence)}
    observed, left = evidence.observed, defaultdict[str, set[str]](set)
    for location, facts in observed.lines.items() if gone else ():
        if facts.itself & _REMOVED and (line := SourceLine.parse(location)) not in gone:
            editing = Editing(evidence, evidence.sources, line.path)
            function = editing.file.function_of(editing.file.statement_at(line.number))
            for each in (location, *editing.function_facts(function).callers):
                left[each] |= facts.itself
    lines = {
        location: structs.replace(facts, does=facts.does - (_REMOVED - left[location]))
        for location, facts in observed.lines.items()
    }
    return replace(evidence, observed=structs.replace(observed, lines=lines)) if gone else evidence

"""Finds the lines that take the same from the host in every step. `uploaded_once.py` lets a graph hold those."""

from gapline.edits.evidence import Evidence
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.libraries.torch.edits import factories, list_indices

_MAY_HOLD_A_BATCH = ("host tensor", "pinned", "numpy", "collection")


def lines(evidence: Evidence) -> list[SourceLine]:
    """But for those that an edit of the source frees of their upload."""
    rewritten = {*factories.lines(evidence), *list_indices.lines(evidence)}
    found = [line for line in only_doing(evidence, "constant") if line not in rewritten]
    return [line for line in found if not _may_read_the_batch(evidence, line)]


def only_doing(evidence: Evidence, word: str) -> list[SourceLine]:
    """The lines that do it themselves, and need nothing else of the host."""
    own = ((location, facts.itself) for location, facts in evidence.observed.lines.items())
    return [SourceLine.parse(line) for line, does in own if word in does and not does & {"new data", "reads back"}]


def _may_read_the_batch(evidence: Evidence, line: SourceLine) -> bool:
    """Its labels are the same for many steps where the data is sorted."""
    editing = Editing(evidence, evidence.sources, line.path)
    file, statement = editing.file, editing.file.statement_at(line.number)
    names = file.variables_in(*file.head_of(statement))
    rebound = {name.value for name in names if file.is_bound_here(name)}  # so that its kind then is not known
    read = [name for name in names if file.is_read_here(name) and not editing.held(name).same]
    is_new = any(name.value in rebound or editing.held(name).kind in _MAY_HOLD_A_BATCH for name in read)
    return is_new and "new data" in editing.facts(file.function_of(statement) or file.module).does

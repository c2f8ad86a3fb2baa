"""What a library tells the graph's edit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.enablers import Enabler
from gapline.edits.rewriting import Editing
from gapline.edits.spelling import Spelling


class GraphForm(NamedTuple):
    statements: list[Any]
    decorator: str = "cuda_graph"
    comment: str = "One CUDA graph launches all this, as Python could not keep the GPU busy."
    worth: float = 1  # the launches that it saves, for each of its statements' own
    helper: Path | None = None  # a part of the added file that only this form needs
    put_before: tuple[Any, ...] = ()  # those of its statements that only this form cannot hold


@dataclass(frozen=True)
class GraphRules:
    spelling: Spelling
    helper: Path  # its part of the file that the patch adds
    fewest_launches: int  # in a step, which take as long as a replay with its checks
    on_the_gpu: tuple[str, ...]  # the words of its `kind_of`, an array's first
    on_the_host: tuple[str, ...] = ()  # and of arrays there, a pinned one's last, if its graphs copy arguments in
    uploading: str = ""  # the code that puts an array or a number, {0}, on a device, {1}, with no wait
    device_of: tuple[str, ...] = ()  # and that which gives the device of an array, and of a model
    most_memory: float = 0.4  # of the GPU's, as a graph keeps a step's memory for itself, beside what evaluation takes
    copied: str = "{0}.copy()"
    in_place: tuple[str, ...] = ()  # attributes that the helper follows by itself
    setting_up: tuple[str, ...] = ()  # methods that launch nothing, and change the same on the host in every step
    gives_a_result: bool = False  # even where none is read, so that there is one to compare
    enablers: tuple[Enabler, ...] = ()

    def require_a_fit_program(self, evidence: Evidence) -> None:
        """Raises a `Refusal`."""

    def obstacles(self, editing: Editing, statement: Any) -> Iterator[str]:
        """Beyond those of every library."""
        return iter(())

    def harmless_calls(self, editing: Editing, statement: Any, earlier: list[Any]) -> list[Any]:
        """Those that change only what the statement, or one that is `earlier` in the same graph, has made."""
        return []

    def belonging(self, editing: Editing, statements: list[Any], working: list[Any]) -> list[Any]:
        """Statements that launch nothing, but must be in the same graph as the `working` ones."""
        return []

    def must_stay(self, editing: Editing, statement: Any) -> bool:
        return False

    def forms(self, editing: Editing, statements: list[Any]) -> Iterator[GraphForm]:
        """The ways in which they, or a run of them, can become a function with a graph."""
        yield GraphForm(statements)

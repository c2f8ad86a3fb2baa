"""What edits go by: a diagnosis's findings, and what the probe saw of a few steps, which a trace alone lacks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct, field

from gapline.edits.sources import SourceLine, Sources


class LineFacts(Struct, frozen=True):
    """Over all observed steps, with what the line calls. Only PyTorch's operations are counted."""

    visits: int = 0
    launches: int = 0
    # waits, host (it computes or copies there), uploads (a list), download, autograd, backward, optimizer,
    # varies (from step to step), sometimes (it works in only some), sparse (a product that waits), product (dense),
    # cublas (or its like, in a trace). Why PyTorch needs the host: constant (it takes the same from there in each
    # step), new data, reads back, checks (a distribution's arguments). And keeps (a tensor, in a layer's attribute)
    does: frozenset[str] = frozenset()
    itself: frozenset[str] = frozenset()  # what of that is not done by another function of the user's
    gpu_ns: float = 0  # in a trace
    passes: int = 0  # and how many of its launches there are element-wise kernels over large arrays


class Held(Struct, frozen=True):
    """By a variable."""

    kind: str  # int, float, collection, numpy, or a word of a library's `kind_of`
    same: bool  # in every step
    shape: tuple[int, ...] = ()  # of an array
    is_a_mask: bool = False  # or, among the `values`, a bool
    leaves: str = ""  # of a tree of arrays: a word of a library's `leaves_of`
    dtype: str = ""
    needs_a_gradient: bool = False
    is_foreign: bool = False  # `jax.jit` cannot take it
    is_none: bool = False  # among the `values`

    @property
    def is_a_number(self) -> bool:
        return self.kind in ("int", "float")


class FunctionFacts(Struct, frozen=True):
    in_library_call: bool = False  # as a model's forward is, where a compiler may take it over
    package: str = ""
    callers: tuple[str, ...] = ()  # the user's lines in the step that lead to it
    variables: dict[str, Held] = field(default_factory=dict)  # with attributes, as `self.model`


class LoaderFacts(Struct, frozen=True):
    line: str  # that made it
    workers: int
    pinned: bool
    persistent: bool
    iterable: bool
    batches: int
    in_use: bool
    own_generator: bool
    functions: tuple[str, ...]  # of the user's dataset, transforms and collation
    open_file: bool = False  # that the dataset reads from


class OptimizerFacts(Struct, frozen=True):
    line: str
    name: str
    unfused: bool  # and it can be fused


class Observed(Struct, frozen=True):
    """As capture/probe/steps/observer.py writes it. A function is known by its first line, and a module by line 0."""

    steps: int = 0
    outer: tuple[str, ...] = ()  # the user's lines that are running as a step begins, outermost first
    lines: dict[str, LineFacts] = field(default_factory=dict)
    functions: dict[str, FunctionFacts] = field(default_factory=dict)
    # With JAX, what each line reads, and as `x =` what it stores. Further kinds are `text` and `foreign array`, and an
    # array of the host's counts as the same if its shape is
    values: dict[str, dict[str, Held]] = field(default_factory=dict)
    loaders: tuple[LoaderFacts, ...] = ()
    optimizers: tuple[OptimizerFacts, ...] = ()
    cores: int = 0
    memory: float = 0  # the share of the GPU's that is in use
    host_bytes: int = 0
    ranks: int = 1
    installed: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    cudnn_benchmark: bool = False


@dataclass(frozen=True)
class Lead:
    """A finding, as far as an edit needs it."""

    pattern: str
    form: str  # which kind of it
    library: str
    lines: tuple[SourceLine, ...]  # its main one first
    frames: str  # the library's under that line, as `file:function`, one a line
    saving_ns: float


@dataclass(frozen=True)
class Evidence:
    """Its lines are those of `sources.unchanged()`."""

    sources: Sources
    leads: Sequence[Lead]
    loop: str = ""  # the line of the step's loop, with @ in front if it is a library's
    step_ns: float = 0
    observed: Observed = Observed()  # noqa: RUF009
    # In one step of the trace, and without what a line calls.
    traced: Mapping[str, LineFacts] = dataclasses.field(default_factory=dict)

    def leads_of(self, library: str, *patterns: str) -> list[Lead]:
        return [lead for lead in self.leads if lead.library == library and lead.pattern in (patterns or [lead.pattern])]

    def lines_of(self, library: str, *patterns: str) -> list[SourceLine]:
        return list(dict.fromkeys(line for lead in self.leads_of(library, *patterns) for line in lead.lines))

    def lines_that(self, does: str) -> list[SourceLine]:
        return [SourceLine.parse(line) for line, facts in self.observed.lines.items() if does in facts.does]

    @property
    def own_loop(self) -> SourceLine | None:
        return SourceLine.parse(self.loop) if self.loop and not self.loop.startswith("@") else None

    @property
    def paths(self) -> list[str]:
        """The files that the step is known to run in, the program's own first."""
        lines = [*self.observed.outer, *self.observed.functions, *(line for lead in self.leads for line in lead.lines)]
        return list(dict.fromkeys(SourceLine.parse(str(line)).path for line in lines))

    def functions(self) -> Iterator[tuple[SourceLine, FunctionFacts]]:
        return ((SourceLine.parse(line), facts) for line, facts in self.observed.functions.items())

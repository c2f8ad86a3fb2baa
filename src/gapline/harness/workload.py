"""What a workload script declares. Nothing here measures."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from gapline.base.errors import GaplineError
from gapline.base.labels import ROLES

PRECISIONS = ("fp32", "fp16")

Function = Callable[..., Any]
Declared = TypeVar("Declared", bound=Function)
Amount = float | Callable[..., float] | None


@dataclass(frozen=True, eq=False)
class Variant:
    function: Function
    role: str
    sweep: dict[str, list[Any]]
    on_host: bool
    reference: Function
    fixes: str | None

    @property
    def name(self) -> str:
        return self.function.__name__

    def configurations(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.sweep.values()):
            yield dict(zip(self.sweep, values, strict=True))


class Workload:
    """One problem, and the ways to solve it.

    Every function given here asks for what it needs by the names of its parameters: an entry of the
    inputs, a parameter of `inputs`, or an axis of its own sweep.

    Args:
        inputs: Takes a NumPy generator `rng` and the problem's parameters, each with a default, and returns a
            dict of NumPy arrays. The one named `out` is where variants leave their result.
        reference: Computes the right result from the inputs, which it gets as float64.
        bytes: The fewest bytes that one call must move through memory, or a function that gives them.
        flops: The floating-point operations of one call, or a function that gives them.
        tolerance: The largest error of any element, as a share of its reference's size plus the typical size.
        precision: Which of the GPU's arithmetic ceilings applies, "fp32" or "fp16".
    """

    def __init__(
        self,
        inputs: Callable[..., Mapping[str, Any]],
        reference: Function,
        *,
        bytes: Amount = None,
        flops: Amount = None,
        tolerance: float = 1e-5,
        precision: str = "fp32",
    ) -> None:
        if precision not in PRECISIONS:
            raise GaplineError(f"The precision {precision!r} is unknown. Use one of: {', '.join(PRECISIONS)}.")
        parameters = [p for p in inspect.signature(inputs).parameters.values() if p.name != "rng"]
        if required := [p.name for p in parameters if p.default is p.empty]:
            raise GaplineError(f"Give the parameter {required[0]!r} of {inputs.__name__}() a default.")
        self._inputs = inputs
        self._reference = reference
        self._amounts = {"bytes": bytes, "flops": flops}
        self._tolerance = tolerance
        self._precision = precision
        self._defaults = {p.name: p.default for p in parameters}
        self._variants: dict[str, Variant] = {}

    def variant(
        self,
        role: str,
        *,
        sweep: Mapping[str, Iterable[Any]] | None = None,
        on_host: bool = False,
        reference: Function | None = None,
        fixes: Function | None = None,
    ) -> Callable[[Declared], Declared]:
        """Declares the decorated function as one way to solve the problem.

        The function writes its result to `out`, or returns it. If it has set-up that must not be timed, it
        does that and returns a function of no arguments, which is then what is timed.

        Args:
            role: cpu, library, plain, tuned, antipattern or fixed.
            sweep: Axes and their values; every combination is measured. `block` is the block shape. An
                axis that is a parameter of `inputs` changes the problem.
            on_host: Pass NumPy arrays, as the role cpu always does. Otherwise they are CuPy arrays.
            reference: This variant's own reference, where it solves a problem of its own.
            fixes: The antipattern variant of which this is the fixed version. It shares that one's reference.
        """
        if role not in ROLES:
            raise GaplineError(f"The role {role!r} is unknown. Use one of: {', '.join(ROLES)}.")
        axes = {axis: list(values) for axis, values in (sweep or {}).items()}
        if empty := [axis for axis, values in axes.items() if not values]:
            raise GaplineError(f"The sweep axis {empty[0]!r} has no values.")
        slow = self._variants.get(fixes.__name__) if fixes else None
        if fixes and not slow:
            raise GaplineError(f"fixes={fixes.__name__} must name a variant that is declared before it.")

        def declare(function: Declared) -> Declared:
            if function.__name__ in self._variants:
                raise GaplineError(f"Two variants are named {function.__name__!r}. Rename one.")
            self._variants[function.__name__] = Variant(
                function=function,
                role=role,
                sweep=axes,
                on_host=on_host or role == "cpu",
                reference=reference or (slow.reference if slow else self._reference),
                fixes=slow.name if slow else None,
            )
            return function

        return declare

    def main(self) -> None:
        """Checks and times every variant, prints a table, and exits."""
        from gapline.harness.standalone import run_script

        sys.exit(run_script())

"""What shows that some work comes only every so many steps: a `%` in the code, and a step that is far too long."""

import dis
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from ..sources import Paths
from .hooks import stack_of

LONG_STEP, _LEAST_EXTRA_NS = 2, 30e6  # in usual steps, and beyond what a busy host's scheduler adds
_QUICK_STEP = 0.8


def named_periods(paths: Paths, codes: Iterable[CodeType] = ()) -> set[int]:
    """In the user's functions that are running on this thread, and in these."""
    own = [frame for frame in stack_of(sys._getframe()) if not paths.of(frame).startswith("@")]
    return set(_divisors({*codes, *(frame.f_code for frame in own)}, own))


def long_steps(durations: Iterable[int], usual_ns: float) -> Iterator[tuple[int, float]]:
    """With what each adds. One that only waits for what earlier ones queued, or for a loader, adds nothing."""
    ahead_ns = 0.0
    for step, ns in enumerate(durations):
        extra_ns = ns - usual_ns - ahead_ns
        if not _QUICK_STEP * usual_ns < ns < usual_ns:  # or the error of the usual step would add up
            ahead_ns = max(-extra_ns, 0)
        if extra_ns > max(_LEAST_EXTRA_NS, LONG_STEP * usual_ns):
            yield step, extra_ns


def _divisors(codes: Iterable[CodeType], frames: list[FrameType]) -> Iterator[int]:
    """Each k of a `step % k`, where it is a number, or a name or an attribute that a running frame can tell."""
    names = {name: value for frame in frames for name, value in (frame.f_globals | dict(frame.f_locals)).items()}
    for code in codes:
        value = None
        for instruction in dis.get_instructions(code):
            operand = instruction.argval[-1] if "FAST_LOAD_FAST" in instruction.opname else instruction.argval
            if instruction.argrepr == "%" and type(value) is int and value > 1:
                yield value
            if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                value = operand
            elif instruction.opname == "LOAD_ATTR":
                value = getattr(value, "__dict__", {}).get(operand)
            else:
                value = names.get(operand) if "LOAD" in instruction.opname and isinstance(operand, str) else None

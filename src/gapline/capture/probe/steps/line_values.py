"""What each line reads and stores. A name may hold a loader's tensor in one line, and JAX's array in the next."""

import ast
import linecache
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any

from .. import libraries

_MOST_VISITS = 16  # of a line in a step


class LineValues:
    def __init__(self, kind_of: Callable[[Any], str | None]) -> None:
        self._kind_of = kind_of
        self._visits = Counter[tuple[str, int]]()
        self._running: dict[int, tuple[str, int]] = {}  # the line of each frame
        self._seen: dict[tuple[str, str], dict[int, dict[str, Any]]] = defaultdict(dict)  # step by step

    def note(self, frame: FrameType, location: str | None, step: int) -> None:
        """As a line begins, or with no location as the frame returns."""
        name = frame.f_code.co_name
        if name.startswith("<") and name != "<module>":  # a lambda's names may hide those of its line
            return
        if ended := self._running.pop(id(frame), None):
            self._note_paths(frame, *ended, step, stored=True)
        if location and self._visits[location, step] < _MOST_VISITS:
            self._visits[location, step] += 1
            self._running[id(frame)] = location, frame.f_lineno
            self._note_paths(frame, location, frame.f_lineno, step, stored=False)

    def _note_paths(self, frame: FrameType, location: str, line: int, step: int, stored: bool) -> None:
        """A statement of several lines comes back to its first, so the first read counts, and the last store."""
        for code, path in _paths_in(frame.f_code.co_filename)[line, stored].items():
            if stored or step not in self._seen[location, code]:
                with suppress(Exception):
                    self._seen[location, code + " =" * stored][step] = self._describe(_value_of(path, frame))

    def _describe(self, value: Any) -> dict[str, Any]:
        is_foreign, kind = libraries.ask_each("is_foreign", value), self._kind_of(value) or ""
        if is_foreign and (hasattr(type(value), "__array__") or hasattr(type(value), "__array_interface__")):
            kind = "foreign array"
        kind = "text" if type(value) is str else kind
        form = value if kind in ("int", "float", "text") else None
        if kind in ("numpy", "foreign array"):
            form = str(getattr(value, "shape", None))
        leaves = libraries.ask_each("leaves_of", value) or ""
        signs = {"is_foreign": is_foreign, "is_a_mask": type(value) is bool, "is_none": value is None}
        dtype = str(value.dtype) if kind == "numpy" else ""
        return {"kind": kind, "leaves": leaves, "form": form, "dtype": dtype} | signs

    def facts(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for (location, code), by_step in self._seen.items():
            if seen := list(by_step.values()):
                forms, telling = {each.pop("form") for each in seen}, max(reversed(seen), key=_weight)
                usual = 2 if telling["kind"] in ("numpy", "foreign array") else 1  # an epoch's last batch is smaller
                found[location][code] = telling | {"same": None not in forms and len(forms) <= usual}
        return found


def _weight(facts: dict[str, Any]) -> tuple[bool, ...]:
    """A sum may have just been set to 0 again, and an array of 64 bits may be too wide for JAX."""
    kind = facts["kind"]
    return facts["is_foreign"], kind not in ("", "int", "float"), kind == "float", facts["dtype"].endswith("int64")


@cache
def _paths_in(filename: str) -> dict[tuple[int, bool], dict[str, ast.expr]]:
    """By their line, whether they are stored to, and their code."""
    found: dict[tuple[int, bool], dict[str, ast.expr]] = defaultdict(dict)
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(filename)))):
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                found[node.lineno, isinstance(node.ctx, ast.Store)][ast.unparse(node)] = node
    return found


def _value_of(path: ast.expr, frame: FrameType) -> Any:
    """It runs none of the program's code, such as a property."""
    match path:
        case ast.Name(id=name):
            return (frame.f_locals if name in frame.f_locals else frame.f_globals)[name]
        case ast.Attribute(value=owner, attr=name):
            return vars(_value_of(owner, frame))[name]
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            if type(items := _value_of(owner, frame)) in (dict, list, tuple):
                return items[key]
    raise LookupError

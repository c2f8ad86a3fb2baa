"""Python stacks, from the calls that JAX traced. It names a file by its last part alone, as in `$array.py:293 f`."""

import re
import sys
from typing import Any

import numpy as np

from trace_tables import frames
from trace_tables.arrays import NONE, Array
from trace_tables.columns import Labels, Table
from trace_tables.events import Events
from trace_tables.frames import CallTree, Frame

_FRAME = re.compile(r"\$(?P<file>.*):(?P<line>\d{1,9}) (?P<function>.*)")
# The files through which a program enters JAX, Flax, Optax, Equinox and NumPy. All that they call is theirs too.
_OF_JAX = """
    api array array_constructors array_creation array_methods compiler config core custom_derivatives dispatch dtypes
    einsum indexing lax lax_numpy linalg loops partial_eval pjit profiler pxla random reductions stages
    tensor_contractions traceback_util tree tree_util ufunc_api ufuncs
"""
_OF_OTHERS = "__init__ _jit _module _update compilation fromnumeric graph module numeric std struct variablelib"
_STANDARD = {*_OF_OTHERS.split(), *sys.stdlib_module_names}


def add(events: Events, calls: list[dict[str, Any]]) -> None:
    spans: Table = {name: np.array([call[name] for call in calls], np.int64) for name in ("start", "end", "thread")}
    frames.add_stacks(events, spans | {"name": Labels.of(call["name"] for call in calls)}, _frames)


def _frames(calls: Table, parents: Array, tree: CallTree) -> Array:
    named = list(map(_frame, calls["name"].names))
    rows, in_library = [NONE] * (len(parents) + 1), [False] * (len(parents) + 1)  # the last stands for no parent
    for row, (parent, code) in enumerate(zip(parents.tolist(), calls["name"].codes.tolist(), strict=True)):
        frame = named[code]._replace(own=False) if in_library[parent] else named[code]
        # A built-in function or the standard library, as in a thread or a `with`, may well call the user's code.
        in_library[row] = in_library[parent] or frame.file.startswith("jax/")
        rows[row] = tree.child(rows[parent], frame)
    return np.array(rows[:-1], np.int32)


def _frame(text: str) -> Frame:
    if not (match := _FRAME.fullmatch(text)):
        return Frame("", NONE, text[1:], own=False, exact=False)
    file, module = match["file"], match["file"].removesuffix(".py")
    of_jax = module in _OF_JAX.split()
    own = not (of_jax or module in _STANDARD or file.startswith("<frozen"))
    return Frame(f"jax/_src/{file}" if of_jax else file, int(match["line"]), match["function"], own, exact=False)

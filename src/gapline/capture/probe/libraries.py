"""The probe's way to each library's own part, which lies in libraries/NAME/ and is loaded by its path.

In `inside.py`, each function is optional and gets the library's module first:

- `settings(library)`: a function for each fact about how it is set up
- `kind_of(library, value)`: a word for one of its objects, such as `tensor`
- `leaves_of(library, value)`: a word for what a tree of arrays holds
- `is_foreign(library, value)`: whether its compiler cannot take that as an argument
- `parts_of(library, value)`: by name, what one of its objects holds of a program's results
- `numbers_of(library, value, few)`: a flat array, its type's precision, and what turns a NumPy array into one like it.
  One of no more than `few` numbers is on the host
- `nudge(library, value, share)`: changes an array in place by about that share, as rounding does
- `repeat(library, run)`: makes its random numbers those of every other run
- `observe(library, observer)`: tells the observer what the program makes with it
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .imports import after_import

_FOLDER = Path(__file__).resolve().parents[2] / "libraries"


@cache
def load(library: str, part: str = "inside") -> ModuleType:
    path = _FOLDER / library / f"{part}.py"
    module = ModuleType(f"{__name__}_{library}_{part}")
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


@cache
def _names() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob("*/inside.py"))


def imported(function: str) -> Iterator[tuple[str, Callable[..., Any]]]:
    """That function of each library that the program has imported."""
    for name in _names():
        if name in sys.modules and hasattr(load(name), function):
            yield name, partial(getattr(load(name), function), sys.modules[name])


def ask_each(function: str, *arguments: Any) -> Any:
    """The first answer that is not None."""
    return next((answer for _, each in imported(function) if (answer := each(*arguments)) is not None), None)


def on_import(function: str, *arguments: Any) -> None:
    for name in _names():
        if hasattr(load(name), function):
            after_import(name, lambda library, name=name: getattr(load(name), function)(library, *arguments))  # type: ignore[misc]

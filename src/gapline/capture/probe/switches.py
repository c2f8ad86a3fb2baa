"""Switches a library's setting on from outside, by running a few lines as soon as the library has been imported."""

import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def force(owner: Any, name: str, **forced: Any) -> None:
    """The function gets these arguments, whatever the program passes."""
    import inspect

    function = getattr(owner, name)
    signature = inspect.signature(function)

    @wraps(function)
    def forcing(*arguments: Any, **named: Any) -> Any:
        bound = signature.bind(*arguments, **named)
        bound.arguments.update(forced)
        return function(*bound.args, **bound.kwargs)

    setattr(owner, name, forcing)


def ignore(owner: Any, *names: str) -> None:
    """Calls of these functions do nothing. An older release of the library may lack some."""
    for name in names:
        if hasattr(owner, name):
            setattr(owner, name, lambda *arguments, **named: None)


class AfterImport:
    """For sys.meta_path. Importing the library here and now would come before the variables that the program sets."""

    def __init__(self, switches: Sequence[Sequence[str]]) -> None:
        self._switches = switches  # the name of a module, and the code that gets it under that name

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not (codes := [code for module, code in self._switches if module == name]):
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if (spec := next(filter(None, found), None)) and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_switch(module: ModuleType) -> None:
                execute(module)
                for code in codes:
                    exec(compile(code, "<gapline try>", "exec"), {name: module, "force": force, "ignore": ignore})

            spec.loader.exec_module = execute_and_switch  # type: ignore[method-assign]
        return spec

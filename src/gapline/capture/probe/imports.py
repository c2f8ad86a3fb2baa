"""Runs a function on a library as soon as the program has imported it."""

import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_changes: dict[str, list[Callable[[Any], object]]] = defaultdict(list)


def after_import(name: str, change: Callable[[Any], object]) -> None:
    """Importing the library here and now would come before the variables that the program sets."""
    if name in sys.modules:
        change(sys.modules[name])
        return
    _changes[name].append(change)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _AfterImport:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _changes:
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                for change in _changes.pop(name, ()):
                    change(sys.modules[name])

            loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec


_FINDER = _AfterImport()

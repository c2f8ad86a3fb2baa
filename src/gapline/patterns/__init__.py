"""The patterns. Each module here holds one, as `PATTERN`, and nothing else has to know of it."""

import pkgutil
from functools import cache
from importlib import import_module

from gapline.patterns.shared.pattern import Family, Pattern


@cache
def patterns() -> dict[str, Pattern]:
    """By name, in the order in which they claim calls."""
    modules = (module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)
    found = [import_module(f"{__name__}.{name}").PATTERN for name in modules]
    return {pattern.name: pattern for pattern in sorted(found, key=lambda pattern: (pattern.priority, pattern.name))}


def names_in(family: Family) -> list[str]:
    return [name for name, pattern in patterns().items() if pattern.family == family]

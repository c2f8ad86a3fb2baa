"""How configurations and cases are named in ranges, recordings and reports."""

from collections.abc import Mapping
from typing import Any

ROLES = ("cpu", "library", "plain", "tuned", "antipattern", "fixed")


def value_label(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(value_label, value))
    return str(getattr(value, "__name__", value))


def config_label(axes: Mapping[str, Any]) -> str:
    return " ".join(f"{axis}={value_label(value)}" for axis, value in axes.items())


def case_label(variant: str, config: str) -> str:
    return f"{variant}[{config}]" if config else variant


def label_of(case: Mapping[str, Any]) -> str:
    """Of a case as a recording has it."""
    return case_label(case["variant"], config_label(case["axes"]))

"""A comparison as the data of `--format json`."""

from dataclasses import is_dataclass
from typing import Any

import numpy as np

from gapline.base.prose import Text
from gapline.compare.result import Diff

FORMAT = 1


def _plain(value: Any) -> Any:
    if isinstance(value, Text):
        return str(value)
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return round(value) if value.is_integer() or abs(value) >= 1e4 else round(value, 4)
    return value


def as_data(diff: Diff) -> dict[str, Any]:
    return {"format": FORMAT, "passed": diff.passed, **_plain(diff)}

"""Small operations on categorical columns, beside those on NumPy columns that the parsers share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from trace_tables.arrays import (
    NEVER,
    NONE,
    Array,
    by_key,
    changes,
    covered,
    distinct,
    groups,
    heaviest,
    latest,
    pick,
    typical,
    union,
)

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "NEVER",
    "NONE",
    "Array",
    "among",
    "by_key",
    "changes",
    "codes",
    "covered",
    "distinct",
    "groups",
    "heaviest",
    "latest",
    "matches",
    "numbered",
    "pick",
    "typical",
    "union",
]


def numbered(*keys: Array) -> Array:
    """A number from 0 for each row, which is equal for rows that agree in every key."""
    order = np.lexsort(keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(changes(*(key[order] for key in keys))) - 1
    return numbers


def codes(column: pd.Series) -> Array:
    return column.array.codes  # type: ignore[attr-defined]


def among(column: pd.Series, *names: str) -> Array:
    return pick(np.asarray(column.cat.categories.isin(names)), codes(column), False)


def matches(column: pd.Series, pattern: str) -> Array:
    return pick(np.asarray(column.cat.categories.str.contains(pattern), bool), codes(column), False)

"""Sums of products of named integers: enough algebra to see that an index is only used as a part of the global one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

Term = tuple[str, ...]  # its factors, in order


class Polynomial:
    def __init__(self, terms: Mapping[Term, int]) -> None:
        self.terms = {term: times for term, times in terms.items() if times}

    @staticmethod
    def of(value: int | str) -> Polynomial:
        return Polynomial({(value,): 1} if isinstance(value, str) else {(): value})

    @staticmethod
    def total(parts: Iterable[tuple[Term, int]]) -> Polynomial:
        terms: Counter[Term] = Counter()
        for term, times in parts:
            terms[tuple(sorted(term))] += times
        return Polynomial(terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return self.total([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * self.of(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return self.total((a + b, m * n) for a, m in self.terms.items() for b, n in other.terms.items())

    @property
    def names(self) -> set[str]:
        return {name for term in self.terms for name in term}

    def __str__(self) -> str:
        return str(sorted(self.terms.items()))

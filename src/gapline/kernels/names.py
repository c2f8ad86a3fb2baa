"""Tells whether two tools mean the same kernel, though each spells its name in its own way."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TypeVar

_Thing = TypeVar("_Thing")


@cache
def _demangler() -> "ctypes._NamedFuncPointer":
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return demangle


def demangled(name: str) -> str:
    """A name that is not mangled, or too long for the library, stays as it is."""
    return (_demangler()(name.encode(), None, None, None) or name.encode()).decode() if name.startswith("_Z") else name


@lru_cache(maxsize=1 << 14)
def identity(name: str, exactly: bool = True) -> tuple[str, ...]:
    """The words and numbers of its function and template arguments, which tell one instance from another.

    Parameters count only where nothing else can differ, since nsys writes those of a template as T1, T2 and so on.
    Numba's tag counts only `exactly`: it changes with the compiler's options, and with what was compiled before.
    """
    text = re.sub(r"<unnamed>|\(anonymous namespace\)|^void ", "", demangled(name))
    text = re.sub(r"\[abi:[^]]*\]", lambda tag: tag[0].replace("abi:", "") * exactly, text)
    text = re.sub(r"\((?:[\w: ]|<[^()]*>)+\)(?=-?\d)", "", text)  # a cast, as in (int)3
    text = re.sub(r"\[lambda|\{lambda", "lambda", re.sub(r"\(instance (\d+)\)", r"#\1", text))
    function, parameters = _parted(text)
    words = _words(function)
    return words if "<" in function else (*words, *sorted(_words(parameters)))


def named_like(name: str, things: Sequence[_Thing], name_of: Callable[[_Thing], str]) -> list[_Thing]:
    """Those that are surely this kernel, or else those that are but for Numba's tag."""
    for exactly in (True, False):
        if found := [each for each in things if identity(name_of(each), exactly) == identity(name, exactly)]:
            return found
    return []


def _parted(text: str) -> tuple[str, str]:
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(")") else ():
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            return text[:at], text[at:]
    return text, ""


def _words(text: str) -> tuple[str, ...]:
    spelt = {"true": "1", "false": "0"}
    found = (re.sub(r"^(-?\d+)[ul]+$", r"\1", word) for word in re.findall(r"-?\w+", text) if word != "const")
    return tuple(spelt.get(word, word) for word in found)

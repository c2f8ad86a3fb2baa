"""What a page calls things. Users' names and places are cut to a length that it can hold."""

import re

from gapline.base.prose import Text, code, join, say
from gapline.base.text import shorten
from trace_tables.paths import SEPARATOR

CAUSES = {
    "wait": "coming back from a wait",
    "copy": "a blocking copy",
    "alloc": "allocation",
    "launch": "launch overhead",
    "queued": "the gap between kernels",
    "dependency": "waiting for another stream or device",
    "load": "compilation or module load",
    "profiler": "the profiler itself",
    "api": "other CUDA calls",
    "host": "host code",
    "unified_memory": "unified-memory faults",
    "other_ranks": "waiting for other ranks",
    "other_process": "time in which the GPU runs another process",
    "edges": "the time before the first work or after the last",
    "unknown": "work whose launch is not in the trace",
}

_LONGEST_PATH = 64


def name(text: str, width: int = 80) -> Text:
    return code(shorten(text, width), text)


def range_name(path: str) -> Text:
    """A long path loses its middle, as its ends say most."""
    parts = [shorten(part, _LONGEST_PATH - 16) for part in path.split(SEPARATOR)]
    dropped = 0
    while len(parts) - dropped > 2 and len(SEPARATOR.join([parts[0], *parts[1 + dropped :]])) > _LONGEST_PATH:
        dropped += 1
    return code(SEPARATOR.join([parts[0], *["…"][:dropped], *parts[1 + dropped :]]), path)


def place(location: str, path: str) -> Text:
    """At a line or, with none, in a range."""
    if location:
        return say("at {}", name(location))
    return say("in {}", range_name(path)) if path.strip() else Text()


def with_code(text: str) -> Text:
    """For words that may be a user's own, and so are no template. Their backticks are the only markup."""
    return join((code(part) if index % 2 else part for index, part in enumerate(re.split(r"`+([^`]+)`+", text))), "")


def machine(gpu: str) -> str:
    return gpu or "a machine with no GPU"


def in_a_sentence(title: str) -> str:
    return title[:1].lower() + title[1:]

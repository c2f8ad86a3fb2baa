"""Finds absolute paths in text. It needs no NumPy, so that a trace is scrubbed with little to load."""

import re
from functools import lru_cache

# A model's layers are often named like paths, as `/encoder/layer.0/MatMul`. So a path begins as a machine's folders do,
# or ends as a file's name does.
_ROOTS = r"home|Users|root|mnt|media|tmp|var|opt|usr|srv|nfs|gpfs|lustre|p?scratch\w*|work\w*|data\w*|projects?"
_PART = r"""[^\s/\\'"`:;,<>|()\[\]{}=]+"""
_PATH = re.compile(
    rf"(?:(?<=file://)|(?<![\w.~/)\]>*-]))(?:(?:[A-Za-z]:[/\\]+Users[/\\]+[^/\\\n]+(?=[/\\])|[A-Za-z]:(?=[/\\]\w)|\\(?=\\\w)|/(?:{_ROOTS})(?=/))"
    rf"(?:[/\\]+{_PART})+|(?:/{_PART}){{2,}}\.[a-z]\w{{0,10}}\b(?!/))"
)
HOME = re.compile(r".*/(?:home|Users)/[^/]+")


def without_paths(text: str) -> str:
    """Each absolute path in it becomes its last part."""
    return "\n".join(map(_in_line, text.split("\n"))) if "/" in text or "\\" in text else text


@lru_cache(1 << 14)  # Python's stacks share most of their lines
def _in_line(line: str) -> str:
    return _PATH.sub(lambda path: last_part(path[0]), line)


def last_part(path: str) -> str:
    path = path.replace("\\", "/").rstrip("/")
    return "~" if HOME.fullmatch(path) else path.rpartition("/")[2]

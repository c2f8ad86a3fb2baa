"""From what XLA's profiler writes for `jax.profiler.trace` to the tidy tables."""

import re

NAMES = r".*\.xplane\.pb(\.gz|\.xz)?"

# Both of its files soon name a plane: the protocol buffer in a plane's second field, and the JSON as a process.
_PLANE = rb"(?:/device:[A-Z]+:\d|/host:[A-Za-z_]|Task Environment)"
_XPLANE = re.compile(rb"\n[\x80-\xff]{0,4}[\0-\x7f](?:\x08[\x80-\xff]{0,9}[\0-\x7f])?\x12[\0-\x7f]" + _PLANE)
_JSON = re.compile(rb'"args": *\{"name": *"(?:[\w.-]+ )?' + _PLANE)


def recognises(opening: bytes) -> bool:
    return bool(_XPLANE.match(opening) or (opening.startswith(b"{") and _JSON.search(opening)))

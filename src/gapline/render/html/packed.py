"""The explorer's data as the page's script reads it: one line of JSON and then its columns, compressed, in base64.

A column holds the differences between its values, with the sign in the lowest bit. Their first bytes come first, then
their second bytes, and so on for as many as the largest needs. That makes a million events about 3 MB.
"""

import base64
import zlib

import msgspec
import numpy as np

from gapline.report.explorer.model import Explorer
from gapline.report.timeline.model import KINDS
from gapline.trace.arrays import Array


def packed(explorer: Explorer) -> str:
    planes = bytearray()

    def column(values: Array) -> dict[str, int]:
        at = len(planes)
        if (values != values[0]).any():
            steps: Array = np.diff(values.astype(np.int64), prepend=values[0])
            steps = ((steps << 1) ^ (steps >> 63)).astype("<u8")
            needed = (int(steps.max()).bit_length() + 7) // 8
            planes.extend(steps.view(np.uint8).reshape(-1, 8)[:, :needed].T.tobytes())
        return {"length": len(values), "first": int(values[0]), "at": at, "bytes": (len(planes) - at) // len(values)}

    data = {
        "kinds": list(KINDS.items()),
        "timeline": {key: getattr(explorer.timeline, key) for key in ("groups", "duration_ns", "strings", "frames")},
        "leftOut": explorer.left_out,
        "firstShown": explorer.first_shown,
        "findings": explorer.findings,
        "whatIf": [kind.what_if for kind in explorer.kinds],
    }
    head = msgspec.json.encode(data, enc_hook=column)
    return base64.b64encode(zlib.compress(head + b"\n" + planes, 1)).decode()

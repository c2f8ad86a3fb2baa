"""From the JSON that torch.profiler writes, by way of its library Kineto, to the tidy tables."""

import re

NAMES = r".*\.pt\.trace\.json(\.gz|\.xz)?"

_CATEGORIES = rb"cpu_op|operator|user_annotation|python_function|cuda_runtime|cuda_driver|runtime|kernel"
_SIGNS = rb'"(?:schemaVersion|deviceProperties|distributedInfo)"|"cat": *"(?i:%b)"' % _CATEGORIES


def recognises(opening: bytes) -> bool:
    return opening.lstrip()[:1] in (b"{", b"[") and bool(re.search(_SIGNS, opening))

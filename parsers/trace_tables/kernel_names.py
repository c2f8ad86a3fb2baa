"""A kernel's short name, for the profilers that give only its signature."""

import re
from functools import lru_cache

# Far beyond any real signature, so that a made-up one takes no time.
_LONGEST, _DEEPEST = 10_000, 50


@lru_cache(4096)
def short_name(signature: str) -> str:
    """The function's own name, as nsys gives it: `gemm` for `void cutlass::gemm<float>(Params)`."""
    name = re.sub(r"\(anonymous namespace\)|\[[^][]*\]|\.kd$", "", signature[:_LONGEST])
    for _ in range(_DEEPEST):
        name, found = re.subn(r"<[^<>]*>", "", name)
        if not found:
            break
    words = re.split(r"[(<]", name)[0].replace("::", " ").split()
    return words[-1] if words and ("(" in signature or "::" in signature) else name.strip() or signature

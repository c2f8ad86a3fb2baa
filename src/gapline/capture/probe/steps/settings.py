"""What the program's libraries are set to, so that no advice names what is in use already. It imports none of them."""

import os
import platform
import sys
from contextlib import suppress
from typing import Any

from .. import libraries

_LIBRARIES = "cupy flax jax lightning numba numpy pytorch_lightning timm torch torchmetrics transformers triton"
_BREAKS = ("graph_break", "unimplemented")  # the second is one in a loop, which leaves the function uncompiled


def compilations() -> dict[str, int]:
    """Dynamo's counts so far, if it has compiled anything."""
    with suppress(Exception):
        counters = sys.modules["torch._dynamo.utils"].counters
        if versions := sys.modules["torch._dynamo.convert_frame"].FRAME_COMPILE_COUNTER.values():
            return {
                "graphs": counters.get("stats", {}).get("unique_graphs", 0),
                "graph_breaks": sum(sum(counters.get(kind, {}).values()) for kind in _BREAKS),
                "recompiles": sum(count - 1 for count in versions),
            }
    return {}


def settings(earlier_compilations: dict[str, int]) -> dict[str, Any]:
    """Numbers, flags and the names of library classes only. A fact that cannot be read is left out."""
    modules = sys.modules
    facts: dict[str, Any] = {
        "python": platform.python_version(),
        "cpus": len(os.sched_getaffinity(0)),
        "versions": {
            name: str(getattr(modules[name], "__version__", "")) for name in _LIBRARIES.split() if name in modules
        },
    }
    if now := compilations():
        steady = {f"steady_{name}": count - earlier_compilations.get(name, 0) for name, count in now.items()}
        facts["dynamo"] = now | steady
    for library, readers in libraries.imported("settings"):
        for name, read in readers().items():
            with suppress(Exception):
                facts[library] = facts.get(library, {}) | {name: read()}
    return facts

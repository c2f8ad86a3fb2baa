"""What a thread of the host did. XLA records its own scopes, the program's annotations and CUDA's calls all alike."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trace_tables.arrays import NEVER, NONE
from xla_tidy.profile import TracedSpan

Row = dict[str, Any]

# Where Python enters JAX's runtime. These become operators.
_ENTRY = re.compile(r"PjitFunction\(.*|JaxCompiledFunction\(.*|DevicePut\w*|np\.asarray\(jax\.Array\)")
# The runtime's other scopes that can lie outside an entry.
_RUNTIME = re.compile(
    r"(?:\[\d+\] )?[A-Z]\w+::[A-Z~].*|Wait for \w+ holds|PJRT_.*|shard_args|batched_\w+|ExecuteReplicated\.__call__"
    r"|trace_to_\w*jaxpr\w*|lower_\w+_computation|compile_or_get_cached|Memory(?:De)?[aA]llocation"
)
_COMPILING = re.compile(r"backend_compile\w*")
_PROFILER = ("BUFFER_FLUSH", "ACTIVITY_BUFFER_REQUEST", "INSTRUMENTATION", "RESOURCE")
_MARK = "gapline-mark/"
_CUDA_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]\w+")


def is_python(activity: TracedSpan) -> bool:
    """Whether it is a call of Python's, or one that Python made."""
    return activity.name.startswith(("$", _MARK)) or "step_num" in activity.stats or bool(_ENTRY.match(activity.name))


def correlation(activity: TracedSpan) -> int:
    stated = activity.stats.get("correlation_id", "")
    return int(stated) % (1 << 31) if re.fullmatch(r"[0-9]{1,10}", stated) else NONE


def rows(activities: list[TracedSpan], work: Mapping[int, Row]) -> Iterator[tuple[str, Row]]:
    """Each row with the name of its table. `work` has what ran on the GPU, by its correlation id."""
    runs_python, in_runtime_until, in_entry_until = any(map(is_python, activities)), NEVER, NEVER
    for activity in sorted(activities, key=lambda each: (each.start, -each.end)):
        name, row = activity.name, {"start": activity.start, "end": activity.end, "name": activity.name}
        if correlation(activity) != NONE or _CUDA_CALL.fullmatch(name):
            yield from _calls(activity, work.get(correlation(activity)))
        elif name.startswith("$"):
            yield "python", row
        elif name in _PROFILER or _COMPILING.fullmatch(name):
            yield "overhead", row | {"name": "Profiler" if name in _PROFILER else "JIT compilation"}
        elif _ENTRY.fullmatch(name) and activity.start >= in_entry_until:
            in_entry_until = activity.end
            yield "operators", row
        elif _RUNTIME.fullmatch(name) or "_src" in activity.stats:
            in_runtime_until = max(in_runtime_until, activity.end)
        elif "step_num" in activity.stats:  # under the name that torch.profiler gives a step
            yield "ranges", row | {"name": f"ProfilerStep#{activity.stats['step_num']}", "closed": True}
        elif name.startswith(_MARK) or (runs_python and activity.start >= max(in_runtime_until, in_entry_until)):
            yield "ranges", row | {"closed": True}


def _calls(activity: TracedSpan, work: Row | None) -> Iterator[tuple[str, Row]]:
    """XLA names a call for its work, so it gets the name of the driver's function that does such work."""
    if activity.name.startswith("Memcpy"):
        name = f"cuMemcpy{work.get('direction', '') if work else ''}Async"
    elif activity.name.startswith("Memset"):
        name = "cuMemsetAsync"
    elif work and work.get("full_name") == activity.name:
        name = "cuLaunchKernel"
    else:  # as in "cuGraphLaunch (CudaGraph:18)"
        name = named[0] if (named := _CUDA_CALL.match(activity.name)) else "cuLaunchKernel"
    yield "calls", {"start": activity.start, "end": activity.end, "name": name, "correlation": correlation(activity)}
    if work and work.get("is_awaited"):
        span = {"start": activity.end, "end": max(activity.end, work["end"])}
        yield "calls", span | {"name": "cuStreamSynchronize", "correlation": NONE}

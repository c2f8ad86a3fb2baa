"""What a call of CUDA or HIP does, told by its name."""

import re

_SUFFIXES = re.compile(r"(?:_v\d+|_ptsz|_ptds)+$")
_PREFIX = re.compile("^(?:cu(?:da)?|hip(?:Ext|Hcc|Drv)?(?:Module(?=Launch))?)")

# The first that matches the name, less its prefix, wins.
_KINDS = {
    "wait": r"(Device|Thread|[A-Za-z]*Ctx|Stream|Event)Synchronize$",
    "graph_launch": r"GraphLaunch$",
    "launch": r"Launch($|Kernel|Cooperative|Grid)",
    "host_function": r"(LaunchHostFunc|StreamAddCallback)",
    "copy": r"Memcpy",
    "memset": r"Memset",
    "event_record": r"(EventRecord|[A-Za-z]*CtxRecordEvent)",
    "stream_wait": r"(StreamWait(Event|Value)|[A-Za-z]*CtxWaitEvent|WaitExternalSemaphores)",
    "alloc": r"(Malloc|MemAlloc(?!ation)|(Mem)?Host(Alloc|Malloc|Register)|Mem(Create|Map|SetAccess|AddressReserve)$"
    r"|(Mipmapped)?Array(3D)?Create)",
    "free": r"(Free|MemFree|(Mem)?Host(Free|Unregister)|Mem(Release|Unmap|AddressFree|PoolTrimTo)$"
    r"|(Mipmapped)?ArrayDestroy)",
    "load": r"((Module|Library)(Load|Unload)|Link[A-Z]|FuncLoad|Graph(Instantiate|Upload)|Init$|InitDevice"
    r"|CtxCreate|DevicePrimaryCtxRetain)",
    "query": r".*(Query|Get[A-Z]|IsCapturing|Occupancy|PeekAt|ElapsedTime|CanAccess)",
}
_OVERHEADS = {
    "load": r"JIT|Compil|(Module|Function) Load|^dlopen",
    "queue_full": r"Command Buffer Full",
    "other": r"^(Unknown|Undefined|Unrecognized|dlclose|\(unnamed\)|)$",
}


def overhead_kind(name: str) -> str:
    """For the time that CUPTI reports apart from the calls."""
    return next((kind for kind, pattern in _OVERHEADS.items() if re.search(pattern, name, re.IGNORECASE)), "profiler")


def bare(name: str) -> str:
    """The name as it is written in a program: cudaMemcpy for cudaMemcpy_ptds_v7000."""
    return _SUFFIXES.sub("", name)


def kind(name: str) -> str:
    action = _PREFIX.sub("", name)
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, action)), "other")


def waits_for(name: str) -> str:
    return "stream" if "Stream" in name else "event" if "Event" in name else "device"


def capture_step(name: str) -> int:
    """1 for a call that begins a stream capture, -1 for one that ends it."""
    return ("StreamBeginCapture" in name) - ("StreamEndCapture" in name)

"""The tables and columns of NVIDIA's export that are read, and so the only ones that a scrubbed export keeps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A table of the export. It may be absent, but where it has rows it must have the needed columns."""

    table: str
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.needed + self.optional


def _source(table: str, needed: str, optional: str = "") -> Source:
    return Source(table, tuple(needed.split()), tuple(optional.split()))


NEWEST_MAJOR = 3  # of the schema's version, which nsys raises when it changes what a table or a column means

_ON_GPU = "start end deviceId streamId correlationId globalPid"

STRINGS = _source("StringIds", "id value")
KERNELS = _source(
    "CUPTI_ACTIVITY_KIND_KERNEL",
    f"{_ON_GPU} demangledName shortName gridX gridY gridZ blockX blockY blockZ",
    "registersPerThread staticSharedMemory dynamicSharedMemory",
)
MEMCPYS = _source("CUPTI_ACTIVITY_KIND_MEMCPY", f"{_ON_GPU} bytes copyKind", "srcKind dstKind")
MEMSETS = _source("CUPTI_ACTIVITY_KIND_MEMSET", f"{_ON_GPU} bytes")
GRAPHS = _source("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", _ON_GPU, "graphId")
CALLS = _source("CUPTI_ACTIVITY_KIND_RUNTIME", "start end globalTid correlationId nameId", "returnValue")
WAITS = _source("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "", "start contextId streamId correlationId globalPid eventId")
EVENT_RECORDS = _source("CUPTI_ACTIVITY_KIND_CUDA_EVENT", "", "contextId streamId correlationId globalPid eventId")
NVTX = _source("NVTX_EVENTS", "start end eventType globalTid", "domainId textId text")
OVERHEADS = (
    _source("PROFILER_OVERHEAD", "", "start end globalTid nameId"),
    _source("CUPTI_ACTIVITY_KIND_OVERHEAD", "", "start end globalTid nameId"),
)
SESSION = _source("ANALYSIS_DETAILS", "", "duration")
DIAGNOSTICS = _source("DIAGNOSTIC_EVENT", "", "globalPid severity text")
SESSION_START = _source("TARGET_INFO_SESSION_START_TIME", "", "utcEpochNs")
SYSTEM = _source("TARGET_INFO_SYSTEM_ENV", "", "name value")
EXPORTERS = (_source("META_DATA_EXPORT", "", "name value"), _source("EXPORT_META_DATA", "", "name value"))
ORDINALS = _source("TARGET_INFO_CUDA_DEVICE", "", "pid cudaId gpuId")
STREAMS = _source("TARGET_INFO_CUDA_STREAM", "", "processId streamId flag priority")
CONTEXTS = _source("TARGET_INFO_CUDA_CONTEXT_INFO", "", "processId contextId deviceId nullStreamId")
NULL_STREAMS = _source("TARGET_INFO_CUDA_NULL_STREAM", "", "processId contextId deviceId streamId")

# A column of `devices`: its name in TARGET_INFO_GPU, and in the TARGET_INFO_CUDA_GPU of exports up to early 2021.
GPU_FACTS = {
    "sm_count": ("smCount", "numMultiprocessors"),
    "compute_major": ("computeMajor", "computeCapabilityMajor"),
    "compute_minor": ("computeMinor", "computeCapabilityMinor"),
    "memory_bytes": ("totalMemory", "globalMemorySize"),
    "memory_bytes_per_s": ("memoryBandwidth", "globalMemoryBandwidth"),
    "l2_bytes": ("l2CacheSize", "l2CacheSize"),
    "clock_hz": ("clockRate", "coreClockRate"),
    "copy_engines": ("asyncEngines", "numMemcpyEngines"),
    "warp_size": ("threadsPerWarp", "numThreadsPerWarp"),
    "max_warps_per_sm": ("maxWarpsPerSm", "maxWarpsPerMultiprocessor"),
    "max_blocks_per_sm": ("maxBlocksPerSm", "maxBlocksPerMultiprocessor"),
    "max_threads_per_block": ("maxThreadsPerBlock", "maxThreadsPerBlock"),
    "registers_per_sm": ("maxRegistersPerSm", "maxRegistersPerMultiprocessor"),
    "shared_bytes_per_sm": ("maxShmemPerSm", "maxSharedMemoryPerMultiprocessor"),
}
GPUS = Source("TARGET_INFO_GPU", (), ("id", "cuDevice", "name", *(new for new, _ in GPU_FACTS.values())))
OLD_GPUS = Source("TARGET_INFO_CUDA_GPU", (), ("deviceId", "name", *(old for _, old in GPU_FACTS.values())))

OPERATIONS = (KERNELS, MEMCPYS, MEMSETS, GRAPHS)
EVENTS = (*OPERATIONS, CALLS, WAITS, EVENT_RECORDS, NVTX, *OVERHEADS)
STRING_IDS = ("demangledName", "shortName", "nameId", "textId")

# NVTX_EVENTS.eventType. The later numbers are the same events imported from an NVTXT file.
NVTX_MARKS = (34, 65)
NVTX_RANGES = (59, 60, 70, 71)
NVTX_DOMAIN = 75

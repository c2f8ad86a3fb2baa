"""The kernels in which ranks communicate."""

import re

import numpy as np

from trace_tables.arrays import Array
from trace_tables.columns import Labels, Table, select

# By the function and its namespaces: NCCL's and RCCL's, the all-reduces of PyTorch's symmetric memory and of the
# servers, alone or fused with what follows, and the dispatch and combine of expert parallelism.
_KERNEL = re.compile(
    r"(?<![a-z])(?:(?:n|r|ms)ccl\w*Kernel|(?:multimem|one_?[sS]hot|two_?[sS]hot)_?(?:[aA]ll_?[rRgG]|reduce)|cross_device_reduce"
    r"|allreduce_(?:fusion|prototype)|quickreduce::|(?:deep_ep|mori|pplx)::[\w:]*(?i:dispatch(?!_layout)|combine|notify)"
    r"|moeA2A(?:Dispatch|Combine))"
)
# The first that the name holds, less its underscores, is the operation.
_OPERATIONS = {
    "allreduce|crossdevicereduce|quickreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall|dispatch|combine|notify": "all_to_all",
    "sendrecv": "send_recv",
    "broadcast": "broadcast",
    "reduce": "reduce",
}


def is_collective(kernel_name: str) -> bool:
    return bool(_KERNEL.search(_function(kernel_name)))


def find(kernels: Table) -> Table:
    """A row for each such kernel, matched with no other rank's yet."""
    operations = kernels["full_name"].renamed(
        lambda name: _operation(_function(name), "unknown") if is_collective(name) else ""
    )
    stated = kernels.pop("collective_name", None)
    if stated is not None:
        codes = np.where(stated.among(""), operations.codes, stated.codes.astype(np.int32) + len(operations.names))
        operations = Labels(codes, [*operations.names, *(_operation(name, name) for name in stated.names)])
    rows: Array = np.flatnonzero(~operations.among(""))
    table = select({name: kernels[name] for name in ("start", "end", "group", "sequence") if name in kernels}, rows)
    return table | {"collective": np.arange(len(rows)), "kernel": rows, "name": operations[rows]}


def _function(full_name: str) -> str:
    """Its arguments may be of any type."""
    return re.split(r"[<(]", re.sub(r"\(anonymous namespace\)::|<unnamed>::", "", full_name[:500]), maxsplit=1)[0]


def _operation(name: str, default: str) -> str:
    letters = name.replace("_", "").lower()
    return next((word for pattern, word in _OPERATIONS.items() if re.search(pattern, letters)), default)

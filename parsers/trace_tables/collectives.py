"""The kernels in which ranks communicate."""

import re

import numpy as np

from trace_tables.arrays import Array
from trace_tables.columns import Labels, Table, select

# NCCL's and RCCL's kernels, then those of PyTorch's symmetric memory and of vLLM.
_KERNEL = re.compile(r"(n|r|ms)ccl\w*Kernel|(multimem|one_shot|two_shot)_(all_|reduce)|cross_device_reduce")
# The first that the name holds, less its underscores, is the operation.
_OPERATIONS = {
    "allreduce|crossdevicereduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
    "broadcast": "broadcast",
    "reduce": "reduce",
}


def is_collective(kernel_name: str) -> bool:
    return bool(_KERNEL.match(kernel_name))


def find(kernels: Table) -> Table:
    """A row for each such kernel, matched with no other rank's yet."""
    operations = kernels["name"].renamed(lambda name: _operation(name, "unknown") if is_collective(name) else "")
    stated = kernels.pop("collective_name", None)
    if stated is not None:
        codes = np.where(stated.among(""), operations.codes, stated.codes.astype(np.int32) + len(operations.names))
        operations = Labels(codes, [*operations.names, *(_operation(name, name) for name in stated.names)])
    rows: Array = np.flatnonzero(~operations.among(""))
    table = select({name: kernels[name] for name in ("start", "end", "group", "sequence") if name in kernels}, rows)
    return table | {"collective": np.arange(len(rows)), "kernel": rows, "name": operations[rows]}


def _operation(name: str, default: str) -> str:
    letters = name.replace("_", "").lower()
    return next((word for pattern, word in _OPERATIONS.items() if re.search(pattern, letters)), default)

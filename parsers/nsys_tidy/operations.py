"""What ran on the GPU: kernels, copies, memsets and whole graphs."""

import re

import numpy as np

from nsys_tidy import ids
from nsys_tidy.bulk import Loader
from nsys_tidy.devices import Gpus
from trace_tables.arrays import NONE, Array, factorize
from trace_tables.columns import Labels, Table

_DIRECTIONS = {
    "HtoD": (1, 3, 11),
    "DtoH": (2, 4, 12),
    "DtoD": (5, 6, 7, 8, 13),
    "HtoH": (9,),
    "PtoP": (10,),
}
_MIGRATIONS = (11, 12, 13)
_MEMORY_KINDS = {"pageable": (0,), "pinned": (1,), "device": (2, 5), "array": (3,), "managed": (4, 6)}
_ABI_TAG = re.compile(r"\[abi:[^\]]*\]")


def describe(name: str, table: Table, loader: Loader, gpus: Gpus) -> Table:
    """Turns the numbers in a table of `schema.OPERATIONS` into names, words and physical devices."""
    table["pid"] = ids.pid(table.pop("globalPid"))
    table["device"] = gpus.physical(table["pid"], table.pop("deviceId"))
    table["stream"], table["correlation"] = table.pop("streamId"), table.pop("correlationId")
    if name == "kernels":
        _describe_kernels(table, loader)
    elif name == "memcpys":
        _describe_copies(table)
    elif name == "graphs":
        table["graph"] = table.pop("graphId")
    return table


def _describe_kernels(table: Table, loader: Loader) -> None:
    table["name"] = loader.labels(table.pop("shortName"), lambda name: _ABI_TAG.sub("", name) or name).canonical()
    table["full_name"] = loader.labels(table.pop("demangledName")).canonical()
    for axis in "XYZ":
        table[f"grid_{axis.lower()}"] = table.pop(f"grid{axis}")
        table[f"block_{axis.lower()}"] = table.pop(f"block{axis}")
    table["registers"] = table.pop("registersPerThread")
    static, dynamic = table.pop("staticSharedMemory"), table.pop("dynamicSharedMemory")
    table["shared_bytes"] = np.where((static < 0) | (dynamic < 0), NONE, static + dynamic)


def _describe_copies(table: Table) -> None:
    kinds = table.pop("copyKind")
    table["direction"] = _decode(kinds, _DIRECTIONS)
    table["src_kind"] = _decode(table.pop("srcKind"), _MEMORY_KINDS)
    table["dst_kind"] = _decode(table.pop("dstKind"), _MEMORY_KINDS)
    table["unified"] = np.isin(kinds, _MIGRATIONS)
    table["correlation"][table["unified"]] = NONE


def _decode(numbers: Array, meanings: dict[str, tuple[int, ...]]) -> Labels:
    names = {number: name for name, group in meanings.items() for number in group}
    codes, found = factorize(numbers)
    return Labels(codes, [names.get(number, "unknown") for number in found])

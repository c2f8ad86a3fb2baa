"""NumPy columns as Arrow arrays, by way of their buffers: pyarrow's own conversions import pandas."""

import numpy as np
import pyarrow as pa

from trace_tables.arrays import Array
from trace_tables.columns import Labels, Table, is_constant

_CHUNK_ROWS = 1 << 16


def to_arrow(table: Table) -> pa.Table:
    return pa.Table.from_arrays([_chunked(column) for column in table.values()], list(table))


def from_arrow(column: pa.ChunkedArray) -> Array | Labels:
    """For a column with no nulls."""
    values = column.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return Labels(np.from_dlpack(values.indices), values.dictionary.to_pylist())
    if pa.types.is_boolean(values.type):
        return np.from_dlpack(values.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(values)


def _chunked(column: Array | Labels) -> pa.Array | pa.ChunkedArray:
    """A constant column is one short chunk, again and again."""
    if isinstance(column, Labels) or not is_constant(column):
        return _column(column)
    chunk, (whole, rest) = _column(column[:_CHUNK_ROWS]), divmod(len(column), _CHUNK_ROWS)
    return pa.chunked_array([*[chunk] * whole, chunk[:rest]])


def _column(column: Array | Labels) -> pa.Array:
    if isinstance(column, Labels):
        column = column.canonical()
        return pa.DictionaryArray.from_arrays(_column(column.codes), _strings(column), safe=False)
    if column.dtype == bool:
        return _array(pa.bool_(), len(column), np.packbits(column, bitorder="little"))
    return _array(pa.from_numpy_dtype(column.dtype), len(column), np.ascontiguousarray(column))


def _strings(column: Labels) -> pa.Array:
    encoded = [name.encode() for name in column.names]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    if offsets[-1] >> 31:
        return _array(pa.large_string(), len(encoded), offsets, b"".join(encoded))
    return _array(pa.string(), len(encoded), offsets.astype(np.int32), b"".join(encoded))


def _array(kind: pa.DataType, length: int, *buffers: Array | bytes) -> pa.Array:
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)], null_count=0)

"""NumPy columns as Arrow arrays, by way of their buffers: pyarrow's own conversions import pandas."""

import numpy as np
import pyarrow as pa

from trace_tables.arrays import Array
from trace_tables.columns import Labels, Table, is_constant

_CHUNK_ROWS = 1 << 16


def to_arrow(table: Table, in_parts: bool = False) -> pa.Table:
    """The parts of one table must agree in their types, so their text has codes of one width."""
    columns = (_text(each, in_parts) if isinstance(each, Labels) else _chunked(each) for each in table.values())
    return pa.Table.from_arrays(list(columns), list(table))


def from_arrow(column: pa.ChunkedArray) -> Array | Labels:
    """For a column with no nulls."""
    values = column.combine_chunks()
    if pa.types.is_dictionary(values.type):
        return Labels(np.from_dlpack(values.indices), values.dictionary.to_pylist())
    if pa.types.is_boolean(values.type):
        return np.from_dlpack(values.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(values)


def _text(column: Labels, wide: bool) -> pa.Array:
    column = column.canonical()
    codes = column.codes.astype(np.int32) if wide else column.codes
    return pa.DictionaryArray.from_arrays(_column(codes), _strings(column), safe=False)


def _chunked(column: Array) -> pa.Array | pa.ChunkedArray:
    """A constant column is one short chunk, again and again."""
    if not is_constant(column):
        return _column(column)
    chunk, (whole, rest) = _column(column[:_CHUNK_ROWS]), divmod(len(column), _CHUNK_ROWS)
    return pa.chunked_array([*[chunk] * whole, chunk[:rest]])


def _column(column: Array) -> pa.Array:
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

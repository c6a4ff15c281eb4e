"""Arrow's batches as rows, with or without pandas."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from topicserve_core.corpus.source import Row

# For a time with nanoseconds, or a date outside the years 1 to 9999.
_UNREPRESENTABLE = (ValueError, OverflowError)


def arrow_rows(batch: pa.RecordBatch) -> Iterator[Row]:
    """A date or time that Python has no type for becomes text."""
    names = batch.schema.names
    for cells in zip(*map(_values, batch.columns), strict=True):
        yield dict(zip(names, cells, strict=True))


def _values(array: pa.Array) -> list[Any]:
    try:
        return list(array.to_pylist())
    except _UNREPRESENTABLE:
        return list(map(_value, array))


def _value(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except _UNREPRESENTABLE:
        if isinstance(scalar, pa.StructScalar):
            return {name: _value(field) for name, field in scalar.items()}
        if isinstance(scalar, pa.ListScalar):
            return _values(scalar.values)
        if isinstance(scalar, pa.DictionaryScalar):
            return _value(scalar.value)
        text = scalar.cast(pa.string()).as_py()
        return text.replace(" ", "T") if text[:1].isdigit() else text  # As `isoformat` has it.

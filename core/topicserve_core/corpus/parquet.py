"""Parquet."""

from collections.abc import Collection, Iterator
from typing import IO

import pyarrow
from pyarrow.parquet import ParquetFile

from topicserve_core.corpus.arrow import arrow_rows
from topicserve_core.corpus.columns import guess_columns
from topicserve_core.corpus.limits import MAX_COLUMNS, MAX_ROW_LENGTH, TOO_WIDE
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.errors import InvalidInput

_MAX_BATCH_ROWS = 1_024
_MAX_BATCH_BYTES = 250_000_000


def parquet_rows(file: IO[bytes], source: Source, *, whole: bool) -> Rows:
    """Unless rows are wanted `whole`, unused columns (embeddings, say) stay on the disk."""
    try:
        table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        if len(names) > MAX_COLUMNS:
            raise InvalidInput(f"{source.name} {TOO_WIDE}")
        used = {name for role in guess_columns(names, source.options) for name in role}
        batches = _batches(table, set(names) if whole or not used else used, source)
        rows = (row for batch in batches for row in arrow_rows(batch))
        for number, row in enumerate(rows, start=1):
            yield f"row {number}", dict.fromkeys(names) | row
    except pyarrow.ArrowException as error:
        raise InvalidInput(f"Cannot read {source.name} as Parquet: {error}") from None


def _batches(
    table: ParquetFile, columns: Collection[str], source: Source
) -> Iterator[pyarrow.RecordBatch]:
    def check(size: int, rows: int) -> None:
        if size > MAX_ROW_LENGTH * rows:
            raise InvalidInput(
                f"{source.name} has a row of over {MAX_ROW_LENGTH:,} bytes. "
                "Split it into shorter documents."
            )

    paths = enumerate(table.reader.column_paths)
    leaves = [leaf for leaf, path in paths if path[0] in columns]
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        chunks = list(map(group.column, leaves))
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
        check(size, max(group.num_rows, 1))
        # A repeated value is stored once, so each row may be as large as its whole row group.
        rows = min(_MAX_BATCH_BYTES // (size + 1) + 1, _MAX_BATCH_ROWS)
        for batch in table.iter_batches(rows, [number], list(columns), use_threads=False):
            check(batch.get_total_buffer_size(), len(batch))
            yield batch

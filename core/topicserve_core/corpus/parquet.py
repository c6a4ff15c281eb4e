"""Parquet."""

from typing import IO

import pyarrow
from pyarrow.parquet import ParquetFile

from topicserve_core.corpus.columns import guess_columns
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.errors import InvalidInput

_BATCH_SIZE = 1_024


def parquet_rows(file: IO[bytes], source: Source, *, whole: bool) -> Rows:
    """Unless rows are wanted `whole`, unused columns (embeddings, say) stay on the disk."""
    try:
        table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        used = {name for role in guess_columns(names, source.options) for name in role}
        columns = None if whole or not used else list(used)
        batches = table.iter_batches(_BATCH_SIZE, columns=columns, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            yield f"row {number}", dict.fromkeys(names) | row
    except pyarrow.ArrowException as error:
        raise InvalidInput(f"Cannot read {source.name} as Parquet: {error}") from None

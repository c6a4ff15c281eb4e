"""Dataframes, lists and other objects in memory."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from topicserve_core.corpus.document import Document
from topicserve_core.corpus.options import ReadOptions
from topicserve_core.corpus.reader import read_corpus, to_entries
from topicserve_core.corpus.source import Note, Rows, Source, no_note
from topicserve_core.corpus.values import is_missing, row_maker
from topicserve_core.errors import InvalidInput, quoted

# A dataframe, an iterable of texts or of mappings, a mapping of columns, a path or a list of Paths.
Data = Any


def read_data(data: Data, options: ReadOptions, note: Note = no_note) -> Iterator[Document]:
    """One document for each row or item, in order, by the rules for files."""
    if isinstance(data, str) and not _exists(data):
        raise InvalidInput(f"There is no file {quoted(data)}. If that is a text, put it in a list.")
    paths = (
        [data] if isinstance(data, PathLike) else [Path(data)] if isinstance(data, str) else data
    )
    if isinstance(paths, list | tuple) and paths and all(isinstance(p, PathLike) for p in paths):
        return read_corpus(list(map(Path, paths)), options, note)
    source = Source("the data", options, note)
    return (entry.document for entry in to_entries(_rows(data, source), source))


def _exists(name: str) -> bool:
    try:
        return bool(name) and Path(name).exists()
    except OSError:  # Too long to be a name.
        return False


def _rows(data: Data, source: Source) -> Rows:
    for number, item in enumerate(_items(data), start=1):
        place = f"row {number}"
        if isinstance(item, Mapping):
            yield place, {str(name): value for name, value in item.items()}
        elif isinstance(item, Document):
            yield place, {name: getattr(item, name) for name in Document.__slots__}
        elif isinstance(item, str) or is_missing(item):
            yield place, {"text": item}
        else:
            found = type(item).__name__
            raise source.error(place, f'expected a text or {{"text": ...}}, but found {found}.')


def _items(data: Data) -> Iterable[Any]:
    if hasattr(data, "itertuples"):  # pandas
        if any(name is not None and name not in data.columns for name in data.index.names):
            data = data.reset_index()  # A named index is a column, often the ids.
        return map(row_maker(list(data.columns)), data.itertuples(index=False, name=None))
    if hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__"):  # Arrow, Polars, DuckDB
        from pyarrow import RecordBatchReader

        from topicserve_core.corpus.arrow import arrow_rows

        batches = RecordBatchReader.from_stream(data)
        return (row for batch in batches for row in arrow_rows(batch))
    if not isinstance(data, Mapping):
        if not isinstance(data, Iterable):
            raise InvalidInput(
                f"Expected a dataframe, a list or a path, not {type(data).__name__}."
            )
        return data
    if any(isinstance(value, str) for value in data.values()):  # One document.
        return [data]
    if len(set(map(len, data.values()))) > 1:
        raise InvalidInput("The data has columns of different lengths.")
    return map(row_maker(list(data)), zip(*data.values(), strict=True))

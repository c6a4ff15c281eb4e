"""Makes documents of rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from sys import getsizeof
from typing import Any, NamedTuple

from topicserve_core.corpus import limits
from topicserve_core.corpus.columns import Columns, choose_columns, describe, missed_body
from topicserve_core.corpus.document import Document, clean_names
from topicserve_core.corpus.files import STANDARD_INPUT, file_rows
from topicserve_core.corpus.labels import label_splitter
from topicserve_core.corpus.options import NONE, ReadOptions
from topicserve_core.corpus.people import author_splitter
from topicserve_core.corpus.source import Note, Row, Rows, Source, no_note
from topicserve_core.corpus.values import Repeated, as_names, as_text
from topicserve_core.errors import InvalidInput, quoted
from topicserve_core.io.spool import Spool, first_batch

# When only the text is read, the columns are chosen from this many rows.
_SAMPLE_ROWS = 256
_SAMPLE_BYTES = 50_000_000
# How a column separates names is inferred from this many distinct cells.
_SAMPLE_CELLS = 50_000
_SAMPLE_CHARS = 5_000_000
# What Scopus writes in an empty cell, and what would then become a topic.
_NO_ABSTRACT = "[No abstract available]"
_Placed = tuple[str, Row]
_Split = Callable[[str], list[str]]
Paths = Path | Sequence[Path]


class Entry(NamedTuple):
    """A document with the row that it came from, and the columns of its file."""

    document: Document
    row: Row
    columns: Columns


def read_corpus(
    paths: Paths, options: ReadOptions | None = None, note: Note = no_note
) -> Iterator[Document]:
    """One document for each row that is not empty, in order. `-` is standard input.

    `note` is told what was chosen and what was found. With `options.text_only()`, a file streams.
    Otherwise each is spooled first, since a column's cells tell how to split one another.
    """
    return (entry[0] for entry in read_entries(paths, options, note, whole=False))


def read_entries(
    paths: Paths, options: ReadOptions | None = None, note: Note = no_note, *, whole: bool = True
) -> Iterator[Entry]:
    paths = as_paths(paths)
    for path in paths:
        name = "standard input" if path == STANDARD_INPUT else str(path)
        source = Source(name, options or ReadOptions(), note)
        prefix = f"{name}:" if len(paths) > 1 else ""
        yield from to_entries(file_rows(path, source, whole=whole), source, prefix)


def as_paths(paths: Paths) -> list[Path]:
    return [paths] if isinstance(paths, Path) else list(paths)


def to_entries(rows: Rows, source: Source, id_prefix: str = "") -> Iterator[Entry]:
    def size(placed: _Placed) -> int:
        try:
            return _size(placed[1])
        except RecursionError:
            raise source.error(placed[0], f"it {limits.TOO_DEEP}") from None

    rows = _not_too_wide(rows, source)
    sample: Sequence[_Placed]
    if source.options == source.options.text_only():
        sample = first_batch(islice(rows, _SAMPLE_ROWS), size, _SAMPLE_BYTES)
    else:
        sample = Spool(rows, size)
    if not sample:
        raise InvalidInput(f"{source.name} has no documents.")
    layout = _Layout(sample, source)
    count = 0
    textless: Counter[str] = Counter()
    for count, (place, row) in enumerate(chain(sample, rows), start=1):
        name = ""
        try:
            columns = layout.columns_of(tuple(row))
            identity = text = ""
            for name in columns.id:
                identity = as_text(row[name])
                _check_names([identity], 1)
            for name in columns.text:
                part = as_text(row[name]).removeprefix(_NO_ABSTRACT)
                text = f"{text}\n{part}" if text and part else text or part
            if len(text) > limits.MAX_ROW_LENGTH:
                raise ValueError(limits.TOO_LONG)
            labels: tuple[str, ...] = ()
            authors: tuple[str, ...] = ()
            for name in columns.labels:
                labels = clean_names([*labels, *_names(row[name], layout.split_labels)])
                _check_names(labels, limits.MAX_LABELS)
            for name in columns.authors:
                authors = clean_names([*authors, *_names(row[name], layout.split_authors)])
                _check_names(authors, limits.MAX_AUTHORS)
        except ValueError as error:
            raise source.error(place, f"{quoted(name) if name else 'it'} {error}") from None
        except RecursionError:
            raise source.error(place, f"it {limits.TOO_DEEP}") from None
        if not text:
            textless[next(iter(textless), place)] += 1
        document = Document(identity or f"{id_prefix}row-{count}", text, labels, authors)
        yield Entry(document, row, layout.columns)
    empty = "".join(f", {n:,} with no text (first at {place})" for place, n in textless.items())
    source.say(f"{count:,} document{'s' * (count > 1)}{empty}.")


class _Layout:
    """A source's columns, and how their cells are split."""

    def __init__(self, sample: Sequence[_Placed], source: Source) -> None:
        self._source = source
        shapes = dict.fromkeys(tuple(row) for _, row in sample)
        self._names = dict.fromkeys(chain.from_iterable(shapes))
        self.columns = choose_columns(shapes, source)
        source.say(describe(self.columns, self._names, source.options))
        if longer := missed_body(self.columns, [row for _, row in sample[:100]], source.options):
            source.say(f"{quoted(longer)} has more text, and is not used (see --text-column).")
        self._beside_text = {n for s in shapes if self.columns.spelled_as(s).text for n in s}
        self.columns_of = lru_cache(maxsize=256)(self._columns_of)
        options = source.options
        self.split_labels = self._splitter(sample, 2, options.label_separator, label_splitter)
        self.split_authors = self._splitter(sample, 3, options.author_separator, author_splitter)

    def _columns_of(self, shape: tuple[str, ...]) -> Columns:
        if any(name not in self._names for name in shape):  # A field that the sample lacked.
            known = [name for role in self.columns for name in role]
            columns = choose_columns([known, shape], self._source)
            text = columns.text if set(columns.text) > set(self.columns.text) else self.columns.text
            wider = self.columns._replace(id=self.columns.id or columns.id, text=text)
            if wider != self.columns:
                self.columns = wider
                self._source.say(describe(self.columns, shape, self._source.options))
                self.columns_of.cache_clear()
        columns = self.columns.spelled_as(shape)
        # A missing field is an empty one, unless the text may be under another name.
        if not columns.text and (odd := [n for n in shape if n not in self._beside_text]):
            raise ValueError(
                f"has no {quoted(self.columns.text[-1])}, but has {quoted(odd[0])}. "
                "Give --text-column once for each field that holds text."
            )
        return columns

    def _splitter(
        self,
        sample: Sequence[_Placed],
        role: int,
        separator: str | None,
        make_splitter: Callable[[str, Collection[str]], _Split],
    ) -> _Split:
        if not self.columns[role] or (separator is not None and separator.lower() in ("", NONE)):
            return lambda cell: [cell]
        if separator:
            return lambda cell: cell.split(separator)
        spelled_as = lru_cache(self.columns.spelled_as)
        values = (row[name] for _, row in sample for name in spelled_as(tuple(row))[role])
        texts: set[str] = set()
        length = 0
        for text in chain.from_iterable(map(_cells, values)):
            if isinstance(text, str) and text not in texts:
                texts.add(text)
                if (length := length + len(text)) >= _SAMPLE_CHARS or len(texts) >= _SAMPLE_CELLS:
                    break
        cells = set()
        for text in texts:
            with suppress(ValueError):  # It is refused later, where its row is known.
                if isinstance(cell := as_names(text), str) and cell:
                    cells.add(cell)
        return make_splitter(self.columns[role][0], cells)


def _not_too_wide(rows: Rows, source: Source) -> Rows:
    for place, row in rows:
        if len(row) > limits.MAX_COLUMNS or sum(map(len, row)) > limits.MAX_HEADER_LENGTH:
            raise source.error(place, f"it {limits.TOO_WIDE}")
        yield place, row


def _check_names(names: Collection[str], limit: int) -> None:
    if len(names) > limit:
        raise ValueError(f"has over {limit:,} names. Keep the main ones.")
    for name in names:
        if len(name) > limits.MAX_NAME_LENGTH:
            raise ValueError(
                f"has a value of over {limits.MAX_NAME_LENGTH:,} characters, {quoted(name)}. "
                "Shorten it, or choose another column."
            )


def _size(value: Any, depth: int = 0) -> int:
    """About the bytes that a row, or a value in it, takes."""
    if not isinstance(value, dict | list):
        return getsizeof(value)
    if depth >= limits.MAX_DEPTH:
        raise RecursionError  # Before pickle or json does, in the middle of writing.
    items = [*value, *value.values()] if isinstance(value, dict) else value
    if {dict, list, Repeated}.isdisjoint(map(type, items)):  # Several times quicker.
        return getsizeof(value) + sum(map(getsizeof, items))
    return getsizeof(value) + sum(_size(item, depth + 1) for item in items)


def _cells(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Repeated) else [value]


def _names(value: Any, split: _Split) -> Iterator[str]:
    for cell in _cells(value):
        names = as_names(cell)
        yield from split(names) if isinstance(names, str) else names

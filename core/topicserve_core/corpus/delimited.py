"""CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from topicserve_core.corpus.columns import guess_columns
from topicserve_core.corpus.limits import MAX_ROW_LENGTH
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.tables import HEAD_ROWS, Cells, Header, find_header, table_rows
from topicserve_core.corpus.text_file import TextFile
from topicserve_core.errors import quoted

_SEPARATORS = ",\t;|"
# For a table of one column, whose commas are all part of the text.
_NO_SEPARATOR = "\x1f"


def delimited_rows(file: TextFile, source: Source) -> Rows:
    """The separator is the one that gives the likeliest header."""
    csv.field_size_limit(2**31 - 1)  # By default, a long article is an error.
    options = source.options
    lines = file.lines()
    head = list(islice(lines, len(file.head)))
    if not any(map(str.strip, head)):
        return iter(())
    headers = {}
    for separator in options.separator or _SEPARATORS:
        rows = _parse(head, separator, quotes=not options.ignore_quotes, strict=False)
        headers[separator] = find_header(
            list(islice(rows, HEAD_ROWS + (options.header_row or 0))), options
        )
    separator = max(headers, key=lambda separator: headers[separator][:3])
    if options.header_row == 0 and not options.separator:
        separator = max(headers, key=lambda s: _evenness(head, s))
    header = headers[separator]
    if header.width == 1 and not options.separator:
        separator = _NO_SEPARATOR
    quotes = not (options.ignore_quotes or _has_bare_quotes(head, header, separator))
    above = max(header.number - 1, 0)
    head[:above] = (line.replace('"', "") for line in head[:above])  # A title need not be CSV.
    rows = _parse(chain(head, lines), separator, quotes=quotes, strict=True)
    return table_rows(_checked(rows, header, source), header, source, "line")


def _parse(lines: Iterable[str], separator: str, *, quotes: bool, strict: bool) -> Iterator[Cells]:
    number, length = 1, 0

    def limited() -> Iterator[str]:
        """Quoted cells can spread one row over any number of lines."""
        nonlocal length
        for line in lines:
            if strict and (length := length + len(line)) > MAX_ROW_LENGTH:
                raise csv.Error
            yield line

    reader = csv.reader(
        limited(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )
    try:
        for cells in reader:
            yield number, cells
            number, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise csv.Error(number) from error


def _evenness(head: list[str], separator: str) -> int:
    """With no header to go by: the number of cells that every row has."""
    rows = islice(_parse(head, separator, quotes=True, strict=False), HEAD_ROWS)
    widths = {len(cells) for _, cells in rows if cells}
    return widths.pop() if len(widths) == 1 else 0


def _has_bare_quotes(head: list[str], header: Header, separator: str) -> bool:
    """Many programs write TSV with no quoting: a row to a line, and quotes that do not pair."""
    below = [line for line in head[header.number :] if line.strip()]
    widths = {line.count("\t") + 1 for line in below}
    # Web of Science ends each row with a tab.
    if separator != "\t" or not widths <= {header.width, header.width + 1}:
        return False
    with suppress(csv.Error):
        return len(list(_parse(below, separator, quotes=True, strict=True))) != len(below)
    return True


def _checked(rows: Iterator[Cells], header: Header, source: Source) -> Iterator[Cells]:
    """Some programs leave out a row's last cells when they are empty. All else is a broken row."""
    width = max((i + 1 for i, name in enumerate(header.names) if name), default=0)
    text = guess_columns(header.names, source.options).text
    min_cells = max(1 + min(map(header.names.index, text), default=0), min(width, 2))
    previous = 0
    try:
        for number, cells in rows:
            if number > header.number and any(map(str.strip, cells)):
                count = len(cells)
                halves = 1 < count < width == count + previous - 1
                if count < min_cells or halves or any(map(str.strip, cells[header.width :])):
                    raise source.error(
                        f"line {number}",
                        f"the header has {width} cells, but this row has {count}, starting "
                        f"{quoted(cells[0][:30])}. Quote any cell that holds the separator or a "
                        "line break, give each row all its cells, and remove what is no row. "
                        "If the separator is wrong, give --separator.",
                    )
                previous = count
            yield number, cells
    except csv.Error as error:
        raise source.error(
            f"line {error}",
            f"a quoted cell is not closed where it should be, or within {MAX_ROW_LENGTH:,} "
            'characters. Double each " inside it, or give --ignore-quotes if the file does not '
            "use quoting.",
        ) from None

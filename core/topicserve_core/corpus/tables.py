"""Finds the header of a CSV file or a sheet, and names the cells below it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from topicserve_core.corpus.columns import guess_columns, no_text_column
from topicserve_core.corpus.limits import MAX_COLUMNS, TOO_WIDE
from topicserve_core.corpus.options import ReadOptions
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.values import as_text, row_maker

# The header is looked for this far down.
HEAD_ROWS = 50
# A row's number in the file, and its cells.
Cells = tuple[int, Sequence[str]]


class Header(NamedTuple):
    """The likelier of two headers is the greater."""

    recognised: int  # How many columns have a usual name; 0 unless one of them is text.
    filled: int
    width: int
    number: int
    names: list[str]


def find_header(head: Sequence[Cells], options: ReadOptions) -> Header:
    """The likeliest of a table's first rows, however unlikely."""
    if options.header_row == 0:
        width = max((len(cells) for _, cells in head), default=0)
        head = [(0, [str(i + 1) for i in range(min(width, MAX_COLUMNS + 1))])]
    best = Header(0, 0, 0, 0, [])
    widest_above = 0
    for number, cells in head:
        names = list(map(as_text, cells[: MAX_COLUMNS + 1]))
        filled = sum(map(bool, names))
        if not filled:
            # Only a few lines of title can be set apart by an empty row.
            widest_above = 0 if number <= 5 and widest_above <= 2 else widest_above
        elif options.header_row in (None, number):
            columns = guess_columns(names, options)
            recognised = sum(map(len, columns)) if columns.text else 0
            # Below a row that is as full, one usual name is more likely to be a row's value.
            if recognised == 1 and filled <= widest_above:
                recognised = 0
            if (recognised, filled) > best[:2]:
                best = Header(recognised, filled, len(names), number, names)
            widest_above = max(widest_above, filled)
    return best


def table_rows(rows: Iterable[Cells], header: Header, source: Source, unit: str) -> Rows:
    """`rows` is the whole table, from its top. Only empty rows and headers are passed over."""
    if header.width > MAX_COLUMNS:
        raise source.error(f"{unit} {header.number or 1}", f"it {TOO_WIDE}")
    if not header.recognised:
        advice = (
            " If that is not the header, give --header-row, or --header-row 0 if there is none."
        )
        if unit == "line":
            advice += " For plain text, give --format lines or --format text."
        raise no_text_column(source, header.names, advice)
    names = header.names
    to_row = row_maker(names)
    above = empty = passed_over = 0
    for number, cells in rows:
        if not any(map(str.strip, cells)):
            empty += number > header.number
        elif number == header.number:
            if above:
                source.say(f"the header is {unit} {number}; what is above it is not read.")
        elif number < header.number:
            above += 1
        elif cells[0].strip('\ufeff "') == names[0] and [*map(as_text, cells[1:])] == names[1:]:
            source.say(f"{unit} {number} repeats the header.")
        else:
            passed_over = empty  # Those after the last document put nothing out of step.
            yield f"{unit} {number}", to_row(cells)
    if passed_over:
        source.say(f"{passed_over:,} empty {unit}{'s' * (passed_over > 1)} passed over.")

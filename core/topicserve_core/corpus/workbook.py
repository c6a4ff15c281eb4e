"""Excel and OpenDocument workbooks, loaded in a child process with a cap on memory and time.

calamine unzips all of a sheet, and copies a shared string into each cell that uses it, so a small
file can ask for any amount. An allocation that fails in Rust ends the whole process.
"""

import pickle
import resource
import subprocess
import sys
from contextlib import suppress
from io import BytesIO
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from topicserve_core.corpus.limits import (
    MAX_ROW_LENGTH,
    MAX_VALUES,
    MAX_WORKBOOK_MEMORY,
    MAX_WORKBOOK_SECONDS,
    TOO_LONG,
)
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.tables import HEAD_ROWS, Cells, find_header, table_rows
from topicserve_core.corpus.values import as_text
from topicserve_core.errors import InvalidInput, near_matches, quoted

Sheets = dict[str, list[Cells]]


def workbook_rows(file: IO[bytes], source: Source) -> Rows:
    """The one visible sheet that has a text column, unless --sheet names another."""
    options = source.options
    sheets = _load_sheets(file, source)
    head = HEAD_ROWS + (options.header_row or 0)
    headers = {name: find_header(rows[:head], options) for name, rows in sheets.items() if rows}
    if not headers:
        return iter(())
    if len(fit := [name for name, header in headers.items() if header.recognised]) > 1:
        listed = ", ".join(map(quoted, fit))
        raise InvalidInput(f"{source.name} has text on sheets {listed}. Choose one with --sheet.")
    name = max(headers, key=lambda name: headers[name][:2])
    if others := [quoted(other) for other in headers if other != name]:
        source.say(f"reading sheet {quoted(name)}, not {', '.join(others)} (see --sheet).")
    return table_rows(sheets[name], headers[name], source, "row")


def _load_sheets(file: IO[bytes], source: Source) -> Sheets:
    """The visible sheets, or the one that --sheet names."""
    request = pickle.dumps((file.read(), source.name, source.options.sheet))
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__], input=request, capture_output=True
    )
    if child.returncode:
        raise InvalidInput(
            f"Cannot read {source.name} as a workbook within {MAX_WORKBOOK_MEMORY / 1e9:.0f} GB "
            f"and {MAX_WORKBOOK_SECONDS // 60} minutes: it is damaged or too large. "
            "Save the table as CSV."
        )
    reply: Sheets | InvalidInput = pickle.loads(child.stdout)  # From our own code, below.
    if isinstance(reply, InvalidInput):
        raise reply
    return reply


def _main() -> None:
    for kind, limit in (
        (resource.RLIMIT_AS, MAX_WORKBOOK_MEMORY),
        (resource.RLIMIT_CPU, MAX_WORKBOOK_SECONDS),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (limit, limit))
    data, path, asked = pickle.load(sys.stdin.buffer)
    reply: Sheets | InvalidInput
    try:
        with CalamineWorkbook.from_filelike(BytesIO(data)) as book:
            reply = {name: _cells(book, name, path) for name in _sheet_names(book, path, asked)}
    except CalamineError as error:
        reply = InvalidInput(
            f"Cannot read {path} as a workbook: {error}. If it is a zip archive, unpack it. "
            "Otherwise save the table as CSV."
        )
    except InvalidInput as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)


def _sheet_names(book: CalamineWorkbook, path: str, asked: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if asked is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for name in names if _folded(name) == _folded(asked)]:
        return found
    raise InvalidInput(
        f"{path} has no sheet {quoted(asked)} for --sheet (found: {', '.join(names)}).",
        suggestions=near_matches(asked, names),
    )


def _folded(name: str) -> str:
    return as_text(name).casefold()


def _cells(book: CalamineWorkbook, name: str, path: str) -> list[Cells]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if height * width > MAX_VALUES:
        raise InvalidInput(
            f"{path}, sheet {quoted(name)}: {height:,} rows of {width:,} columns are over "
            f"{MAX_VALUES:,} cells. Delete any stray cell, or save the table as CSV."
        )
    rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for number, row in enumerate(rows, start=1):
        row[:] = map(_spell, row)
        if sum(map(len, row)) > MAX_ROW_LENGTH:
            raise InvalidInput(f"{path}, row {number}: it {TOO_LONG}")
    # A label that is merged down a column belongs to each of its rows.
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if any(row) and left < len(row):
                row[left] = rows[top][left]
    return list(enumerate(rows, start=1))


def _spell(value: Any) -> str:
    """As the sheet shows it, and as it would be in a CSV file saved from the sheet."""
    if isinstance(value, CellError):
        return value.value
    return as_text(value).upper() if isinstance(value, bool) else as_text(value)


if __name__ == "__main__":
    _main()

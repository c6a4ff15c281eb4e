"""Excel and OpenDocument workbooks."""

from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.tables import HEAD_ROWS, Cells, find_header, table_rows
from topicserve_core.corpus.values import as_text
from topicserve_core.errors import InvalidInput, near_matches, quoted


def workbook_rows(file: IO[bytes], source: Source) -> Rows:
    """The one visible sheet that has a text column, unless --sheet names another."""
    options = source.options
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: _cells(book, name) for name in _sheet_names(book, source)}
    except CalamineError as error:
        raise InvalidInput(
            f"Cannot read {source.name} as a workbook: {error}. If it is a zip archive, unpack it."
        ) from None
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


def _sheet_names(book: CalamineWorkbook, source: Source) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (asked := source.options.sheet) is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for name in names if _folded(name) == _folded(asked)]:
        return found
    raise InvalidInput(
        f"{source.name} has no sheet {quoted(asked)} for --sheet (found: {', '.join(names)}).",
        suggestions=near_matches(asked, names),
    )


def _folded(name: str) -> str:
    return as_text(name).casefold()


def _cells(book: CalamineWorkbook, name: str) -> list[Cells]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(_spell, row)) for row in values]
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

"""Excel and OpenDocument workbooks."""

from typing import IO

from topicserve_core.corpus.sheets import load_sheets
from topicserve_core.corpus.source import Rows, Source
from topicserve_core.corpus.tables import HEAD_ROWS, find_header, table_rows
from topicserve_core.errors import InvalidInput, quoted


def workbook_rows(file: IO[bytes], source: Source) -> Rows:
    """The one visible sheet that has a text column, unless --sheet names another."""
    options = source.options
    sheets = load_sheets(file, source)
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

"""What the readers refuse, so that a small file cannot take all memory. docs/input.md has each."""

# Characters in a line, a row, a text file or a document's text. A long novel has 3 million.
MAX_ROW_LENGTH = 20_000_000
MAX_VALUES_PER_LINE = 1_000_000
# As in Excel.
MAX_COLUMNS = 16_384
MAX_HEADER_LENGTH = 1_000_000
MAX_DEPTH = 100

# For one document. A few papers have over 15,000 authors.
MAX_LABELS = 1_000
MAX_AUTHORS = 20_000
MAX_NAMES_CELL_LENGTH = 2_000_000
# Characters in one id, label or author.
MAX_NAME_LENGTH = 10_000

# For what is read whole.
MAX_JSON_LENGTH = 400_000_000
MAX_VALUES = 20_000_000
MAX_BUFFERED_BYTES = 1_000_000_000
MAX_WORKBOOK_MEMORY = 3_000_000_000
MAX_WORKBOOK_SECONDS = 300

TOO_LONG = f"has over {MAX_ROW_LENGTH:,} characters. Split it into shorter documents."
TOO_WIDE = (
    f"has over {MAX_COLUMNS:,} columns, or over {MAX_HEADER_LENGTH:,} characters in their names. "
    "Save only those that you need."
)
TOO_DEEP = f"is nested too deeply. The limit is {MAX_DEPTH} levels."

"""Each limit refuses what is past it, in bounded memory, and reads what is just inside it."""

import gzip
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from topicserve_core.corpus import Document, ReadOptions, read_corpus
from topicserve_core.corpus.limits import MAX_AUTHORS, MAX_COLUMNS, MAX_LABELS, MAX_ROW_LENGTH
from topicserve_core.errors import InvalidInput

MILLION = 1_000_000


def zipped(start, piece, count):
    """gzip's members are read as one file, so the piece is compressed only once."""
    return gzip.compress(start.encode()) + gzip.compress(piece.encode()) * count


def as_parquet(columns, **options):
    parquet.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd", **options)
    return file.getvalue()


def as_workbook(cells, fill=b""):
    """`fill` takes the place of HERE, since openpyxl cuts a long text short."""
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as small, zipfile.ZipFile(file := io.BytesIO(), "w") as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"HERE", fill), zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


@pytest.fixture
def peak():
    """The most bytes that Python has held since the test began."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        ("", {}, "line 1: it has over 20,000,000 characters"),
        ("\ufeff", {"format": "lines"}, "line 1: it has over 20,000,000 characters"),
        ("", {"format": "text"}, "has over 20,000,000 characters"),
        ("text\n" + "a\n" * 2_000, {}, "line 2002: it has over"),
        ('{"text": "a"}\n{"text": "', {}, "line 2: it has over"),
    ],
    ids=["header", "lines", "text", "csv", "jsonl"],
)
def test_a_huge_line_is_refused_unread(read, peak, start, options, message):
    with pytest.raises(InvalidInput, match=message):
        read(zipped(start, "word " * MILLION, 100), "corpus.gz", **options)
    assert peak() < 100 * MILLION


def test_a_line_of_too_many_values_is_refused_unparsed(read):
    with pytest.raises(InvalidInput, match="line 2: it has over 1,000,000 values"):
        read('{"text": "a"}\n{"text": "a", "v": [' + "1," * MILLION, "c.jsonl")


def test_a_row_of_many_quoted_lines_is_refused(read):
    with pytest.raises(InvalidInput, match=r"line 3: .* within 20,000,000 characters"):
        read(zipped("text,id\na,1\n", f'"{"a" * MILLION}\n",', 100))


def test_json_that_is_read_whole_may_be_one_long_line_but_not_endless(read):
    assert len(read(json.dumps(["a" * MILLION] * 25), "c.json")) == 25
    with pytest.raises(InvalidInput, match="item 1: 'text' has over 20,000,000"):
        read(zipped('["', "a" * MILLION, 21) + gzip.compress(b'"]'), "c.json.gz")
    for piece, count in (("a", 500), ("1,", 21)):
        with pytest.raises(InvalidInput, match="too large to read whole"):
            read(zipped("[", piece * MILLION, count), "c.json.gz")


@pytest.mark.parametrize(("start", "row"), [("text\n", "%s\n"), ("", '{"text": ["%s"]}\n')])
def test_many_long_rows_are_not_held_together(tmp_path, peak, start, row):
    (path := tmp_path / "corpus").write_bytes(zipped(start, row % ("a" * 5 * MILLION), 60))
    assert sum(1 for _ in read_corpus(path, ReadOptions().text_only())) == 60
    assert peak() < 200 * MILLION


def test_a_folder_refuses_a_huge_file_and_a_loop(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(zipped("", "\n" * MILLION, 500))
    with pytest.raises(InvalidInput, match=r"a\.txt\.gz has over 20,000,000 characters"):
        list(read_corpus(tmp_path))
    for name in ("one", "two"):
        (tmp_path / name).symlink_to(tmp_path)
    with pytest.raises(InvalidInput, match="a link to a folder that holds it"):
        list(read_corpus(tmp_path))


@pytest.mark.parametrize(
    "write",
    [
        lambda row: f"{','.join(row)}\n{','.join(row.values())}",
        lambda row: json.dumps([row]),
        lambda row: as_parquet({name: [cell] for name, cell in row.items()}),
    ],
    ids=["csv", "json", "parquet"],
)
def test_columns(read, write):
    row = {"text": "a"} | {f"c{i}": "b" for i in range(MAX_COLUMNS - 1)}
    assert read(write(row), "corpus") == [Document("row-1", "a")]
    with pytest.raises(InvalidInput, match="over 16,384 columns"):
        read(write(row | {"more": "b"}), "corpus")


def test_commas_in_a_lone_text_column_are_not_columns(read):
    assert read("text\n" + "a, " * 20_000 + "b") == [Document("row-1", "a, " * 20_000 + "b")]


@pytest.mark.parametrize("field", ["text", "unused"])
@pytest.mark.parametrize("depth", [101, 600, 100_000])
def test_nesting(read, field, depth):
    with pytest.raises(InvalidInput, match="nested too deeply"):
        read(f'{{"title": "a", "{field}": {"[" * depth}{"]" * depth}}}', "c.jsonl")


@pytest.mark.parametrize("cell", ["[" * 5_000, "[{" + "-" * 9_000 + "1}]", "[{[]: 1}]"], ids=len)
def test_a_cell_that_only_looks_like_a_list_is_text(read, cell):
    assert read(f"text,label\na,{cell}")[0].labels == (cell,)


@pytest.mark.parametrize("write", [list, "; ".join, str])
@pytest.mark.parametrize(("role", "limit"), [("labels", MAX_LABELS), ("authors", MAX_AUTHORS)])
def test_names(read, role, limit, write):
    names = [f"Ann Vale{i}" for i in range(limit + 1)]
    [document] = read(json.dumps({"text": "a", role: write(names[1:])}), "c.json")
    assert list(getattr(document, role)) == names[1:]
    with pytest.raises(InvalidInput, match=f"item 1: '{role}' has over {limit:,} names"):
        read(json.dumps({"text": "a", role: write(names)}), "c.json")


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("authors", "Ann Vale; " * MILLION, "has over 2,000,000 characters"),
        ("authors", "J," * 500_000, "has a value of over 10,000"),
        ("authors", "a" + " " * MILLION + "b", "has a value of over 10,000"),
        ("id", "a" * 10_001, "has a value of over 10,000"),
    ],
    ids=["cell", "initials", "spaces", "id"],
)
def test_long_names(read, column, cell, message):
    with pytest.raises(InvalidInput, match=f"line 2: '{column}' {message}"):
        read(f'text,{column}\na,"{cell}"')


@pytest.mark.parametrize("others", [0, 1_000])
def test_a_huge_parquet_row(read, others):
    texts = ["a"] * others + ["a" * (MAX_ROW_LENGTH + 1)]
    with pytest.raises(InvalidInput, match=r"20,000,000 (bytes|characters)"):
        read(as_parquet({"text": texts}), "c.parquet")


def test_a_value_that_parquet_stores_once_is_not_unpacked_for_all_rows(tmp_path, peak):
    texts = pa.DictionaryArray.from_arrays([0] * 1_000, ["a" * 10 * MILLION])
    (path := tmp_path / "c.parquet").write_bytes(as_parquet({"text": texts}, store_schema=False))
    assert len(next(read_corpus(path, ReadOptions().text_only())).text) == 10 * MILLION
    assert peak() < 400 * MILLION


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("XFD1048576", "save the table as CSV"),
        ("Z1000000", "1,000,000 rows of 26 columns are over"),
    ],
)
def test_a_stray_cell_far_from_the_table(read, stray, message):
    with pytest.raises(InvalidInput, match=message):
        read(as_workbook({"A1": "text", "A2": "a", stray: "b"}), "c.xlsx")


def test_a_huge_cell_in_a_workbook(read):
    with pytest.raises(InvalidInput, match="row 2: it has over 20,000,000 characters"):
        read(as_workbook({"A1": "text", "A2": "HERE"}, b"a" * 21 * MILLION), "c.xlsx")


def test_a_workbook_that_repeats_a_long_cell_is_stopped_at_the_memory_cap(read):
    content = (
        '<office:spreadsheet><table:table table:name="a">'
        '<table:table-row table:number-rows-repeated="100000">'
        f'<table:table-cell office:value-type="string"><text:p>{"a" * MILLION}</text:p>'
        "</table:table-cell></table:table-row></table:table></office:spreadsheet>"
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", content)
    with pytest.raises(InvalidInput, match="within 3 GB"):
        read(file.getvalue(), "c.ods")

import csv
import datetime
import gzip
import io

import openpyxl
import pytest

from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput

TABLE = [
    ["id", "title", "abstract", "authors", "category"],
    ["007", "Café", 'Tea; cake, "jam"', "Müller, Jörg; Doe, Jane", "NA"],
    ["8", "Two", "First line\nsecond line", "Roe, Richard", "007"],
    ["9", "Three", "", "", ""],
]
DOCUMENTS = [
    Document("007", 'Café\nTea; cake, "jam"', ("NA",), ("Müller, Jörg", "Doe, Jane")),
    Document("8", "Two\nFirst line\nsecond line", ("007",), ("Roe, Richard",)),
    Document("9", "Three"),
]
USUAL_NAMES = ["Ticket ID", "ARTICLE_TITLE", "Abstract Note ", "Author/s", "Tags"]
SAVED_TABLES = {
    "clean": TABLE,
    "usual names": [USUAL_NAMES, *TABLE[1:]],
    "empty rows": [[], TABLE[0], [""] * 5, TABLE[1], [" "], *TABLE[2:], [""] * 5],
    "a title": [["Abstracts"], *TABLE],
    "details above": [["Title", "My search"], ["Author", "Me"], [], *TABLE],
    "group names above": [["", "Text", "", "People", ""], *TABLE],
    "an index": [[str(i or ""), *row] for i, row in enumerate(TABLE)],
    "reversed": [row[::-1] for row in TABLE],
    "joined exports": [*TABLE[:2], TABLE[0], *TABLE[2:]],
    "last cells left out": [*TABLE[:3], TABLE[3][:2]],
}


def as_csv(rows=TABLE, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def as_workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("name", SAVED_TABLES)
def test_a_table_as_people_lay_it_out_reads_like_a_clean_one(read, name):
    for separator in ",;\t|":
        assert read(as_csv(SAVED_TABLES[name], delimiter=separator)) == DOCUMENTS
    assert read(as_workbook(papers=SAVED_TABLES[name]), "c.xlsx") == DOCUMENTS


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + as_csv(quoting=csv.QUOTE_ALL),
        as_csv().replace("\n", "\r\n"),
        as_csv().replace("\n", "\r"),
        as_csv().replace("é", "e\u0301").replace("ü", "u\u0308"),
        as_csv().replace(" ", "\u00a0"),
        as_csv().replace("NA", "NA\u200b"),
        as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "sep=;\n" + as_csv(delimiter=";"),
        '"Dinosaur" search, 2024\n' + as_csv(),
        gzip.compress(as_csv().encode(), mtime=0),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(saved, "misnamed.xls") == DOCUMENTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_is_asked_for_and_never_guessed(read, encoding):
    with pytest.raises(InvalidInput, match="--encoding"):
        read(as_csv().encode(encoding))
    assert read(as_csv().encode(encoding), encoding=encoding) == DOCUMENTS


def test_the_choice_is_printed_with_what_it_passed_over(read, notes):
    read("Export\nSubject,Body,Queue,Tags\na,b,c,d\n")
    assert [note.partition(": ")[2] for note in notes] == [
        "the header is line 2; what is above it is not read.",
        "no ids; text from 'Subject' + 'Body'; labels from 'Queue'; no authors. "
        "Not used: 'Tags' (see --label-column).",
        "1 document.",
    ]


def test_a_body_with_an_unusual_name_is_pointed_out(read, notes):
    read("Subject,Msg\nRefund,I was charged twice\n")
    assert "'Msg' has more text, and is not used (see --text-column)" in notes[1]


def test_empty_rows_between_documents_are_counted(read, notes):
    assert len(read('text\na\n""\n\nb\n\n')) == 2
    assert notes[0].endswith("2 empty lines passed over.")


def test_flags_override_the_choice(read):
    flags = {"text_column": ("MSG", "id"), "id_column": "n", "label_column": ("a", "b")}
    [document] = read("n,id,msg,text,a,b,author\n1,2,3,4,5,6,7", **flags, author_column="none")
    assert document == Document("1", "3\n2", ("5", "6"))


def test_a_file_with_no_header(read):
    documents = read('3;"a, b"\n4;c\n', header_row=0, text_column="2", label_column="1")
    assert documents == [Document("row-1", "a, b", ("3",)), Document("row-2", "c", ("4",))]


def test_repeated_label_columns_are_merged(read):
    assert read("Summary,Labels,Labels\nA,x,y\n")[0].labels == ("x", "y")


@pytest.mark.parametrize(
    ("data", "options", "texts"),
    [
        ('text\nYes, please\n"No; thanks"\n', {}, ["Yes, please", "No; thanks"]),
        ('id\ttext\n1\t"Hi," she said\n2\t"Bye\n', {}, ['"Hi," she said', '"Bye']),
        ('id\ttext\n1\t"Open\n2\tsix by 4"\n', {}, ['"Open', 'six by 4"']),
        ('PT\tTI\nJ\t"Dark" matter\t\n', {}, ['"Dark" matter']),
        ("Title,Abstract\nDust,[No abstract available]\n", {}, ["Dust"]),
        ('id,text\n1,"Hi" there\n', {"ignore_quotes": True}, ['"Hi" there']),
        ("id~text\n1~a\n", {"separator": "~"}, ["a"]),
        ("text\n" + "a" * 200_000, {}, ["a" * 200_000]),
        ("text,n\n#1 fan,1\nNA,2\n,3\n", {}, ["#1 fan", "NA", ""]),
        ("title\n\na, b\n", {"format": "lines"}, ["title", "a, b"]),
        ("title\n\na, b\n", {"format": "text"}, ["title\n\na, b"]),
    ],
    ids=lambda _: "",
)
def test_text_stays_whole(read, data, options, texts):
    assert [document.text for document in read(data, **options)] == texts


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("", {}, "has no documents"),
        ("id,text\n", {}, "has no documents"),
        ("id,queue,msg\n1,a,b\n", {}, r"no text column \(found: id, queue, msg\).*--text-column"),
        ("n,kind,msg\n1,question,a\n2,bug,b\n", {}, r"no text column \(found: n, kind, msg\)"),
        ("Just a line\nAnd another\n", {}, "--format lines"),
        ("id,text\n1,a\n", {"text_column": "txet"}, "no column 'txet'.*Did you mean 'text'"),
        ("id,text,tag\n1,a,b\n", {"label_column": "tags2"}, "--label-column.*Did you mean 'tag'"),
        ("id,text,text\n1,a,b\n", {}, "line 2: 'text' is the name of several columns"),
        ("id,text\n1,a\n2,b, c\n", {}, "line 3: the header has 2 cells, but this row has 3"),
        ("id,text\n1,a\nb\n", {}, "line 3: the header has 2 cells"),
        ("```csv\nid,text\n1,a\n```\n", {}, "line 4: .* starting '```'"),
        ("text,n,label\n\nfirst\nhalf,1,x\n", {}, "line 3: the header has 3 cells"),
        ("id,text,tag\n1,first\nhalf,x\n", {}, "line 3: the header has 3 cells"),
        ('id,text\n1,"a\n2,b\n3,"c"\n', {}, "line 2: a quoted cell.*--ignore-quotes"),
        ('id,text\n1,a\n2,"cut sho', {}, "line 3: a quoted cell"),
        (b"PK\x03\x04 and no more", {}, "as a workbook"),
        (b"%PDF-1.7 \xe2\xe3", {}, "is in PDF format"),
        (b"PAR1 and no more", {}, "as Parquet"),
        ("", {"encoding": "klingon"}, "--encoding 'klingon'"),
        ("", {"separator": "::"}, "--separator"),
        ("id,text\n1,a\n", {"header_row": 9}, "--header-row"),
    ],
)
def test_what_is_unclear_is_an_error_that_names_the_cause(read, data, options, message):
    with pytest.raises(InvalidInput, match=message):
        read(data, **options)


def test_cells_read_as_the_sheet_shows_them(read):
    values = [7, 2.5, True, "#N/A", datetime.date(2024, 1, 2), "007"]
    book = as_workbook(s=[["id", "text", "label"], *([22752652, 1984, v] for v in values)])
    labels = ["7", "2.5", "TRUE", "#N/A", "2024-01-02", "007"]
    assert read(book, "c.xlsx") == [Document("22752652", "1984", (name,)) for name in labels]


def test_a_label_merged_down_a_column_is_each_rows(read):
    rows = [["text", "label"], ["a", "x"], ["b"], ["c"]]
    book = as_workbook(lambda book: book["s"].merge_cells("B2:B3"), s=rows)
    assert [document.labels for document in read(book, "c.xlsx")] == [("x",), ("x",), ()]


def test_the_sheet_with_text_is_read_and_two_are_a_question(read, notes):
    assert read(as_workbook(About=[["Made in 2024"]], Papers=TABLE), "c.xlsx") == DOCUMENTS
    assert "reading sheet 'Papers', not 'About'" in notes[0]
    two = as_workbook(May=TABLE[:2], June=TABLE)
    with pytest.raises(InvalidInput, match=r"'May', 'June'. Choose one with --sheet"):
        read(two, "c.xlsx")
    assert read(two, "c.xlsx", sheet="june") == DOCUMENTS
    with pytest.raises(InvalidInput, match="Did you mean 'June'"):
        read(two, "c.xlsx", sheet="Jun")

"""Dataframes and lists."""

import numpy as np
import pandas
import pyarrow
import pytest

from topicserve_core.corpus import Document, ReadOptions
from topicserve_core.corpus.objects import read_data
from topicserve_core.errors import InvalidInput

COLUMNS = {
    "ID": [7, 8, 9],
    "Body": ["One", None, "Three"],
    "Category": [1, None, 20],
    "Authors": [["Doe, J", "Roe, R"], None, []],
}
FRAME = pandas.DataFrame(COLUMNS)
DOCUMENTS = [
    Document("7", "One", ("1",), ("Doe, J", "Roe, R")),
    Document("8", ""),
    Document("9", "Three", ("20",)),
]


def read(data, **options):
    return list(read_data(data, ReadOptions(**options)))


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"Category": "category"}),
        FRAME.set_index("ID"),
        FRAME.set_index("ID", drop=False),
        FRAME.to_dict("records"),
        pyarrow.table(COLUMNS),
        COLUMNS,
        DOCUMENTS,
    ],
    ids=lambda data: type(data).__name__,
)
def test_a_table_of_any_kind(data):
    assert read(data) == DOCUMENTS


@pytest.mark.parametrize("kind", [list, iter, np.array, pandas.Series, pandas.array])
def test_texts_of_any_kind(kind):
    assert read(kind(["a", None])) == [Document("row-1", "a"), Document("row-2", "")]


def test_a_missing_id_does_not_round_the_others():
    frame = pandas.DataFrame({"id": pandas.array([2**60 + 1, None]), "text": ["a", "b"]})
    assert [document.id for document in read(frame)] == [str(2**60 + 1), "row-2"]


def test_a_lone_string_is_a_file_and_never_a_text(tmp_path):
    (path := tmp_path / "c.csv").write_text("text\na")
    assert read(str(path)) == read(path) == read([path]) == [Document("row-1", "a")]
    for text in ("I was charged twice", "long " * 100, ""):
        with pytest.raises(InvalidInput, match="put it in a list"):
            read(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "has no documents"),
        (None, "Expected a dataframe"),
        ([("a", "x")], "row 1: expected a text .* found tuple"),
        ({"text": ["a"], "label": []}, "different lengths"),
        (pandas.DataFrame([["a", "b"]]), r"no text column \(found: 0, 1\)"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), "several columns"),
    ],
)
def test_what_is_unclear_is_an_error(data, message):
    with pytest.raises(InvalidInput, match=message):
        read(data)

import gzip
import json

import pandas
import pytest

from topicserve_core.corpus import Document
from topicserve_core.errors import InvalidInput

CLEAN = (
    '{"id": "a", "text": "One", "labels": ["Café"], "authors": ["Zoë"]}\n{"id": 2, "text": "Two"}\n'
)
ROWS = [json.loads(line) for line in CLEAN.splitlines()]
DOCUMENTS = [Document("a", "One", ("Café",), ("Zoë",)), Document("2", "Two")]


@pytest.mark.parametrize("name", ["c.jsonl", "c.json", "c"])
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("é", "e\u0301").replace("ë", "e\u0308"),
        CLEAN.replace('"text"', '"Text"', 1).replace('"id"', '" ID"'),
        CLEAN.replace('"labels": ["Café"]', '"label": " Café "'),
        CLEAN.replace('["Zoë"]', '["Zoë", "", null, "Zoë"]'),
        CLEAN.replace('["Zoë"]', '[{"authorId": 1, "name": "Zoë"}]'),
        CLEAN.replace('"Two"', '"Two", "labels": NaN, "authors": null, "other": {}'),
        gzip.compress(CLEAN.encode(), mtime=0),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps({"total": 2, "facets": [{"n": 1}], "results": ROWS}),
        "".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({row["id"]: {k: row[k] for k in row if k != "id"} for row in ROWS}),
        *(pandas.DataFrame(ROWS).to_json(orient=o) for o in ("columns", "split", "table")),
        json.dumps(pandas.DataFrame(ROWS).to_dict("list")),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved, name):
    assert read(saved, name) == DOCUMENTS


def test_values_stay_as_typed(read):
    line = '{"id": 2604.20, "text": "a\u2028b \\ud83d", "labels": [0, "007", "NA", true, "a; b"]}'
    labels = ("0", "007", "NA", "true", "a; b")
    assert read(line, "c.jsonl") == [Document("2604.20", "a\u2028b ?", labels)]


def test_a_document_with_no_id_or_text_is_kept_and_counted(read, notes):
    documents = read('{"text": "a", "n": 1}\n\n{"text": null}\n{"n": 3}', "c.jsonl")
    assert documents == [Document("row-1", "a"), Document("row-2", ""), Document("row-3", "")]
    assert notes[-1].endswith("3 documents, 2 with no text (first at line 3).")


def test_a_list_of_strings(read):
    assert [d.text for d in read('["a", "b"]', "c.json")] == ["a", "b"]


def test_one_document_with_a_list_in_it_is_one_document(read):
    line = '{"id": 1, "text": "Printer jam", "comments": [{"text": "a"}, {"text": "b"}]}'
    assert read(line, "c.jsonl") == [Document("1", "Printer jam")]


def test_a_field_that_first_appears_late_is_read(read):
    rows = '{"title": "T"}\n' * 2_000 + '{"title": "T", "abstract": "A", "label": "x"}'
    assert read(rows, "c.jsonl")[-1] == Document("row-2001", "T\nA", ("x",))
    streamed = read(rows, "c.jsonl", label_column="none", author_column="none")
    assert streamed[-1] == Document("row-2001", "T\nA")
    rows += '\n{"id": "late", "title": "T"}'
    assert read(rows, "c.jsonl", label_column="none", author_column="none")[-1].id == "late"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "has no documents"),
        ("[]", "has no documents"),
        (CLEAN + "{oops\n", "line 3: not JSON"),
        ("{oops\n" + CLEAN, "line 1: not JSON"),
        (CLEAN + '{"text": "a"} {"text": "b"}', "line 3: not JSON"),
        ("// Exported today\n" + CLEAN, "line 1: not JSON .*'// Exported today'"),
        (CLEAN + "[1]", "line 3: expected an object"),
        ('{"id": 1, "msg": "a"}', r"no text column \(found: id, msg\).*--text-column"),
        (CLEAN + '{"id": 3, "txet": "a"}', "line 3: .* no 'text', but has 'txet'"),
        ('{"id": 1, "text": {"a": 1}}', "'text' must hold text"),
        ('{"text": "a", "labels": [["b"]]}', "'labels' must hold names"),
        ('{"text": "a", "label": 1, "labels": ["b"]}', "both 'label' and 'labels'.*--label-column"),
        (json.dumps({"train": ROWS, "test": ROWS}), "in 'train' and 'test'"),
        ("[" * 100_000, "nested too deeply"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "Cannot read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_a_clear_error(read, data, message):
    with pytest.raises(InvalidInput, match=message):
        read(data, "c.jsonl")

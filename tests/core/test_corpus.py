import gzip

import pytest

from topicserve_core.corpus import Document, read_corpus
from topicserve_core.errors import InvalidInput

CLEAN = (
    '{"id": "a", "text": "One", "labels": ["Café"], "authors": ["Zoë"]}\n{"id": 2, "text": "Two"}\n'
)
DOCUMENTS = [Document("a", "One", ("Café",), ("Zoë",)), Document("2", "Two")]


def read(tmp_path, data, name="corpus.jsonl"):
    (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(read_corpus(path))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("é", "e\u0301").replace("ë", "e\u0308"),
        CLEAN.replace('"text"', '"Text"').replace('"id"', '" ID"'),
        CLEAN.replace('"labels": ["Café"]', '"label": " Café "'),
        CLEAN.replace('["Zoë"]', '["Zoë", "", null, "Zoë"]'),
        CLEAN.replace('"Two"', '"Two", "labels": NaN, "authors": null, "other": {}'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert read(tmp_path, saved) == DOCUMENTS


def test_gzip(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "corpus.jsonl.gz") == DOCUMENTS


def test_values_stay_as_typed(tmp_path):
    line = '{"id": 2604.20, "text": "a\u2028b \\ud83d", "labels": [0, "007", "NA", true]}'
    assert read(tmp_path, line) == [Document("2604.20", "a\u2028b ?", ("0", "007", "NA", "true"))]


def test_a_document_with_no_id_or_text_is_kept(tmp_path):
    assert read(tmp_path, '\n{"text": null}') == [Document("line-2", "")]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ("", "c.jsonl", "has no documents"),
        (CLEAN + "{oops\n", "c.jsonl", "line 3: not JSON"),
        ('["a"]', "c.jsonl", "line 1: expected an object"),
        ('{"id": 1, "msg": "a"}', "c.jsonl", r'no "text" field \(found: id, msg\)'),
        ('{"text": ["a"]}', "c.jsonl", '"text" must hold text'),
        ('{"text": "a", "labels": [["b"]]}', "c.jsonl", '"labels" must hold text'),
        (CLEAN.encode("cp1252"), "c.jsonl", "not UTF-8"),
        (CLEAN, "c.jsonl.gz", "Not a gzipped file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "c.jsonl.gz", "Cannot read"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, data, name, message):
    with pytest.raises(InvalidInput, match=message):
        read(tmp_path, data, name)

"""Folders, Parquet, several files at once, and real exports."""

import subprocess
import sys
import tracemalloc

import pandas
import pytest

from topicserve_core.corpus import Document, ReadOptions, read_corpus
from topicserve_core.errors import InvalidInput


def test_a_folders_subfolders_are_labels(tmp_path, notes):
    files = ["007/deep/a.txt", "NA/b.MD", "NA/51060", "top.txt", "NA/c.pdf", ".git/d", ".DS_Store"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes("\ufeffCafe\u0301\r\nopen\r\n".encode())
    assert list(read_corpus(tmp_path, note=notes.append)) == [
        Document("007/deep/a.txt", "Café\nopen", ("007",)),
        Document("NA/51060", "Café\nopen", ("NA",)),
        Document("NA/b.MD", "Café\nopen", ("NA",)),
        Document("top.txt", "Café\nopen"),
    ]
    assert "1 not read, such as c.pdf" in notes[0]


def test_a_folder_of_tables_says_how_to_read_them(tmp_path):
    (tmp_path / "part-0.csv").write_text("text\na")
    (tmp_path / "_SUCCESS").touch()
    with pytest.raises(InvalidInput, match=r"\*\.csv"):
        list(read_corpus(tmp_path))


def test_parquet(read):
    columns = {"text": ["a", None], "label": [7, None], "authors": [["Doe, J", "Roe, R"], None]}
    data = pandas.DataFrame(columns | {"embedding": [[0.5], [0.25]]}).to_parquet()
    expected = [Document("row-1", "a", ("7",), ("Doe, J", "Roe, R")), Document("row-2", "")]
    assert read(data, "c.parquet") == expected


def test_several_files_keep_their_order_and_their_ids_apart(tmp_path):
    (first := tmp_path / "b.csv").write_text("Body\none")
    (second := tmp_path / "a.jsonl").write_text('{"text": "two"}')
    expected = [Document(f"{first}:row-1", "one"), Document(f"{second}:row-1", "two")]
    assert list(read_corpus([first, second])) == expected


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions().text_only()])
@pytest.mark.parametrize(("head", "row"), [("tag,text\n", "a,%s\n"), ("", '{"text": "%s"}\n')])
def test_a_file_is_read_in_constant_memory(tmp_path, head, row, options, monkeypatch):
    monkeypatch.setattr("topicserve_core.io.spool._BYTES_IN_MEMORY", 0)
    (path := tmp_path / "corpus").write_text(head + row % ("a" * 1_000) * 12_000)
    tracemalloc.start()
    count = sum(1 for _ in read_corpus(path, options))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 12_000
    assert peak < path.stat().st_size / 3


def test_no_formats_library_is_imported_before_it_is_needed():
    program = (
        "import sys, topicserve_core.corpus, topicserve_core.io.result_files; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pyarrow", "python_calamine", "pandas"} & set(modules)


def test_real_exports_read_with_no_flags(data):
    counts = {"zotero.csv": 10, "pubmed.csv": 10, "embase_excel.csv": 10, "lens.csv": 100}
    counts |= {"lens.xlsx": 100, "wos_savedrecs.xls": 500}
    found = {name: list(read_corpus(data.parent / "exports" / name)) for name in counts}
    assert {name: len(documents) for name, documents in found.items()} == counts
    assert found["lens.csv"] == found["lens.xlsx"]
    for documents in found.values():
        assert all(d.text and d.authors and not d.id.startswith("row-") for d in documents)
    # The same papers, with their authors written in two ways.
    for zotero, embase in zip(found["zotero.csv"], found["embase_excel.csv"], strict=True):
        assert tuple(name.replace(",", "") for name in zotero.authors) == embase.authors

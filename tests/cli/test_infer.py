"""What `topicserve infer` writes."""

import csv
import gzip
import json
import os
import shlex
import subprocess

import pytest
from pyarrow import parquet

from tests.support import COMMAND, SAMPLE, topicserve
from topicserve_cli.commands.infer import infer
from topicserve_core.errors import InvalidInput
from topicserve_core.io.result_files import as_plain_cell

CORPUS = 'id;text\n007;A hockey match\n=1+1;\n007;"A recipe, with butter"\nZoë;zzyzx\n'
IDS = ["007", "=1+1", "007", "Zoë"]
LABELS = ["Sports", None, "Food", None]


@pytest.fixture
def written(trained_store, tmp_path):
    def written(name, **flags):
        (corpus := tmp_path / "corpus.csv").write_text(CORPUS)
        infer("news", [corpus], store=str(trained_store), output=tmp_path / name, **flags)
        return tmp_path / name

    return written


def test_each_format_holds_the_same_rows(written):
    with gzip.open(written("out.jsonl.gz", explain=True)) as lines:
        rows = list(map(json.loads, lines))
    assert [(row["id"], row["label"]) for row in rows] == list(zip(IDS, LABELS, strict=True))
    assert json.loads(written("out.json", explain=True).read_text()) == rows
    assert parquet.read_table(written("out.parquet", explain=True)).to_pylist() == rows


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("OUT.TSV", "\t")])
def test_a_table_has_a_column_for_each_rank_and_no_formula(written, name, separator):
    with written(name, top_k=2).open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert [row["id"] for row in rows] == ["007", "'=1+1", "007", "Zoë"]
    assert [row["label"] or None for row in rows] == LABELS
    assert rows[0]["label_1_score"] == rows[0]["confidence"]
    assert list(rows[0])[-3:] == ["topic_2_id", "topic_2_name", "topic_2_weight"]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ["=A1", "+A1", "-A1", "@SUM(A1)", "＝A1", "\tx", " =A1"]),
        ("a;=A1", "a;'=A1"),
        ("a\n=A1", "a\n'=A1"),
        *((text, text) for text in ["-12", "+1.5", "a-b", "a=b", "c++", "a@example.org"]),
    ],
)
def test_only_what_a_spreadsheet_would_compute_is_escaped(text, cell):
    assert as_plain_cell(text) == cell


def test_a_zipped_file_unpacks_under_its_own_name(written):
    assert written("out.csv.gz").read_bytes()[10:].startswith(b"out.csv\0")


def test_a_reader_that_stops_early_is_no_error(trained_store):
    command = shlex.join(
        [str(COMMAND), "infer", "news", str(SAMPLE), "--store", str(trained_store)]
    )
    done = subprocess.run(f"{command} | head -n 1", shell=True, capture_output=True, text=True)
    assert json.loads(done.stdout)["status"] == "ok"
    assert "Broken" not in done.stderr


def test_a_workbook_is_refused_before_any_work(written):
    with pytest.raises(InvalidInput, match=r"Name a \.csv file"):
        written("out.xlsx")


def test_standard_input_to_standard_output_in_any_locale(trained_store):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = topicserve("infer", "news", "-", "--store", trained_store, input=CORPUS, env=ascii_only)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == IDS
    assert "standard input: 4 documents, 1 with no text (first at line 3)." in done.stderr

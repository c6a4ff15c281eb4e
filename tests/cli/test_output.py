"""Data output keeps everything verbatim, and what people read holds no control character."""

import csv
import json
import random
import subprocess
import sys
import unicodedata

import pytest

from tests.support import topicserve, write_corpus
from topicserve_cli.commands.infer import infer
from topicserve_core.errors import InvalidInput
from topicserve_core.io.result_files import Shape, write_results

SPORTS, SHOWN = "Sp\x1b[2J\x9b\u202e\x07orts", r"Sp\x1b[2J\x9b\u202e\x07orts"
BOTH = "The coach praised the hockey team after the match. The recipe needs butter and an oven."


def controls(text):
    return {c for c in text if unicodedata.category(c) in ("Cc", "Cf")} - {"\n"}


@pytest.fixture(scope="module")
def trained(sample, tmp_path_factory):
    """A multi-label model with SPORTS among its labels, and what `train` printed."""
    folder = tmp_path_factory.mktemp("output")
    others = random.Random(0).sample(sample, len(sample))
    groups = [pair[: 1 + i % 2] for i, pair in enumerate(zip(sample, others, strict=True))]
    rows = (
        {
            "text": " ".join(d.text for d in group),
            "labels": [name.replace("Sports", SPORTS) for d in group for name in d.labels],
        }
        for group in groups
    )
    corpus, store = write_corpus(folder / "c\x1b[0m.jsonl", rows), folder / "store"
    return corpus, store, topicserve("train", corpus, "--name", "m", "--store", store, check=True)


def test_commands_spell_out_control_characters(trained):
    corpus, store, training = trained
    shown = topicserve("models", "show", "m", "--store", store, check=True)
    evaluated = topicserve("evaluate", "m", corpus, "--store", store, check=True)
    for done in (training, shown, evaluated):
        assert SHOWN in done.stdout
        assert not controls(done.stdout + done.stderr)
    assert r"c\x1b[0m.jsonl" in training.stderr


def test_errors_and_logs_spell_them_out_too():
    assert str(InvalidInput(f"No {SPORTS}.")) == f"No {SHOWN}."
    script = (
        "import logging, sys; from topicserve_core.system.logs import *; "
        "start_logging(LogSettings()); "
        f"logging.warning('No %s', {SPORTS!r}, extra={{'model': 'a\\nb\\r'}})"
    )
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert log.endswith(f"WARNING No {SHOWN} model=a\n  b\\r\n")


def test_a_table_keeps_all_that_json_lines_does(trained, tmp_path):
    corpus = write_corpus(tmp_path / "new.jsonl", [{"text": BOTH}])
    for name in ("out.jsonl", "out.csv"):
        infer("m", [corpus], store=str(trained[1]), output=tmp_path / name, top_k=1, explain=True)
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert {label["name"] for label in row["labels"] if label["selected"]} == {SPORTS, "Food"}
    words = row.pop("words")
    expected = {
        "words": ", ".join(entry["word"] for entry in words),
        "word_weights": ", ".join(str(entry["weight"]) for entry in words),
    }
    for kind in ("label", "topic"):
        for rank, entry in enumerate(row.pop(f"{kind}s"), start=1):
            expected |= {f"{kind}_{rank}_{part}": value for part, value in entry.items()}
    with (tmp_path / "out.csv").open(newline="") as file:
        [cells] = csv.DictReader(file)
    assert {k: v for k, v in cells.items() if v} == {k: str(v) for k, v in (row | expected).items()}


@pytest.mark.parametrize("kind", ["jsonl", "json"])
def test_json_has_null_for_what_is_no_number(tmp_path, kind):
    row = {"confidence": float("nan"), "known_word_share": float("inf")}
    write_results([row], path := tmp_path / "out", kind, Shape(0, 0, False))
    assert '{"confidence":null,"known_word_share":null}' in path.read_text()

import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import pytest
from scipy.stats import binomtest

from tests.support import SAMPLE, write_corpus
from topicserve_cli.commands.evaluate import evaluate
from topicserve_core.engine import Engine
from topicserve_core.store.store import Store


@pytest.fixture(scope="module")
def held_out(sample):
    """No model was trained on these very texts."""
    return [replace(d, text=f"Today: {d.text}") for d in sample[::7]]


@pytest.fixture
def run(trained_store, tmp_path, capsys):
    """The JSON report on some documents."""

    def run(documents, model="news", store=trained_store, **options):
        corpus = write_corpus(tmp_path / "test.jsonl", map(asdict, documents))
        evaluate(model, [corpus], store=str(store), json=True, **options)
        printed = capsys.readouterr()
        report = json.loads(printed.out, parse_constant=pytest.fail)
        assert all(warning in printed.err for warning in report["warnings"])
        return report

    return run


def test_the_table_is_printed_where_torch_cannot_be_imported(trained_store):
    program = "import sys; sys.modules['torch'] = None; import topicserve_cli.main as m; m.main()"
    command = [sys.executable, "-c", program, "evaluate", "news", SAMPLE, "--store", trained_store]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for title in ("macro F1", "AUC", "top-5", "NMI", "calibration", "topic quality", "MRR"):
        assert title in done.stdout
    assert "figures flatter it" in done.stderr


def test_it_agrees_with_the_engine_and_gives_an_interval(run, held_out, trained_store):
    held_out = [replace(d, labels=("Food",)) for d in held_out[:9]] + held_out[9:]
    report = run(held_out, reference=SAMPLE)
    results = Engine.open(Store(trained_store), "news").infer([d.text for d in held_out])
    right = sum(r.label in d.labels for r, d in zip(results, held_out, strict=True))
    assert report["accuracy"] == pytest.approx(right / len(held_out))
    interval = binomtest(right, len(held_out)).proportion_ci(method="wilson")
    assert (report["accuracy_low"], report["accuracy_high"]) == pytest.approx(interval, abs=1e-4)
    assert (report["seen_in_training"], report["warnings"]) == (0, [])
    assert report["topic_quality"] == pytest.approx(report["c_v"] * report["diversity"])
    assert report["author_ranking"]["queries"] > 0


def test_abstentions_are_the_engines_and_leave_accuracy_alone(run, held_out, trained_store):
    documents = [*held_out, replace(held_out[0], text="zzzq")]
    answers = Engine.open(Store(trained_store), "news").infer([d.text for d in documents])
    least = sorted(answer.confidence for answer in answers)[10]
    report = run(documents, min_confidence=least)
    assert report["abstained_share"] == pytest.approx(10 / len(documents))
    assert report["accuracy"] == run(documents)["accuracy"]


def test_a_label_that_the_model_lacks_is_wrong_and_named(run, held_out):
    [label] = held_out[0].labels
    report = run([replace(d, labels=(label + "s",)) for d in held_out])
    assert report["accuracy"] == report["top_5_accuracy"] == report["micro_f1"] == 0
    assert report["unknown_labels"] == {label + "s": len(held_out)}
    assert f"Did you mean {label!r}" in report["warnings"][0]


def test_a_model_with_no_labels_gets_purity_but_no_accuracy(run, held_out):
    report = run(held_out, "plain")
    assert report["accuracy"] is report["abstained_share"] is report["author_ranking"] is None
    assert 1 / 6 < report["purity"] <= 1
    assert report["unknown_labels"] == {}


def test_a_corpus_with_no_labels_or_topic_words_still_gets_finite_figures(run, held_out):
    report = run([replace(held_out[0], text="zzzq", labels=(), authors=("Nobody Known",))])
    assert (report["accuracy"], report["abstained_share"], report["c_v"]) == (None, 1, 0)
    warnings = " ".join(report["warnings"])
    for part in ("has no labels", "lacks these topic words", "none of the corpus's authors"):
        assert part in warnings


def test_a_store_without_its_training_documents_will_do(run, held_out, trained_store, tmp_path):
    ignore = shutil.ignore_patterns("training")
    serving = shutil.copytree(trained_store, tmp_path / "serving", ignore=ignore)
    assert run(held_out, store=serving)["seen_in_training"] is None

import json
import os
import re

import pytest

from tests.support import SAMPLE, republish, topicserve, write_corpus


def test_train_prints_a_summary_and_a_retrain_is_a_candidate(store):
    result = topicserve("train", SAMPLE, "--name", "news", "--store", store.objects.root)
    assert result.returncode == 0, result.stderr
    for part in (
        "Sports",
        "football",
        "accuracy",
        "keeps the documents",
        "news@2 is the candidate",
    ):
        assert part in result.stdout
    assert store.aliases("news").live == 1


def test_a_diverging_loss_exits_non_zero_and_publishes_nothing(store):
    flags = ("--name", "news", "--store", store.objects.root, "--promote", "--learning-rate", 1e20)
    result = topicserve("train", SAMPLE, *flags)
    assert result.returncode == 1
    assert "Training diverged" in result.stderr
    assert store.versions("news") == [1]


def test_infer_keeps_every_row_in_order(store, tmp_path):
    rows = [{"id": f"r{i}", "text": ("hockey", "", "recipe")[i % 3]} for i in range(257)]
    corpus, output = write_corpus(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    command = ("infer", "news", corpus, "--store", store.objects.root, "--output", output)
    assert topicserve(*command).returncode == 0
    written = output.read_text()
    results = [json.loads(line) for line in written.splitlines()]
    assert [(r["id"], r["label"]) for r in results] == [
        (f"r{i}", ("Sports", None, "Food")[i % 3]) for i in range(257)
    ]
    assert results[0]["labels"][0]["score"] == results[0]["confidence"]
    assert results[1]["status"] == "no_known_words"

    corpus.write_text(corpus.read_text() + "{oops")
    assert "line 258" in topicserve(*command).stderr
    assert output.read_text() == written


def test_models(store):
    def models(*arguments):
        return topicserve("models", *arguments, "--store", store.objects.root).stdout

    republish(store, "news", "news")
    listed = [line.split()[:2] for line in models("list").splitlines()[1:]]
    assert listed == [["news@1", "live"], ["news@2", "candidate"], ["plain@1", "live"]]
    assert models("promote", "news") == "news@2 is live.\n"
    assert json.loads(models("show", "news", "--json"))["version"] == 2
    assert models("rollback", "news") == "news@1 is live.\n"
    republish(store, "news", "news")
    assert models("prune", "news", "--keep", 1).startswith("Deleted news@2.\nFiles deleted: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "empty.jsonl", "--name", "m"), "empty.jsonl has no documents"),
        (("train", "missing.jsonl", "--name", "m"), "Cannot read missing.jsonl"),
        (("train", SAMPLE, "--name", "a/b"), "not a model name"),
        (("train", SAMPLE, "--name", "m", "--topics", 1), "--topics 1"),
        (("models", "show", "nws"), "Did you mean 'news'"),
        (("infer", "news", "empty.jsonl", "--output", "empty.jsonl"), "would overwrite"),
    ],
)
def test_bad_input_is_one_clear_line(trained_store, tmp_path, arguments, message):
    (tmp_path / "empty.jsonl").touch()
    result = topicserve(*arguments, "--store", trained_store, cwd=tmp_path)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message in line


def test_a_missing_extra_prints_the_command_that_installs_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = topicserve("train", SAMPLE, "--name", "m", cwd=tmp_path, env=env)
    assert result.returncode == 1
    assert re.search(r"pip install .*\[cpu,train\]", result.stderr)

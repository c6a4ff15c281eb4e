"""A score is one that new documents would give, however the user picks what to send."""

import math
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support import topicserve
from tests.trainer.finetune.test_finetune import labels, tune
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine
from topicserve_core.manifest import Topic
from topicserve_core.store.store import Store
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.evaluation.predictions import classification_metrics, predict
from topicserve_trainer.train import train

LABELS = ["alpha", "bravo", "cargo", "delta"]
SEEDS = [Topic(name=n, label=n, keywords=(f"{n}0x", f"{n}1x")) for n in LABELS]
SEEDED = TrainSettings(kind="s2vntm", ignore_labels=True)


def titles(count, seed):
    """Short and noisy, so that a model gets about four in five right."""
    rng = random.Random(seed)

    def title(number):
        label = rng.choice(LABELS)
        sources = [label if rng.random() < 0.42 else rng.choice(LABELS) for _ in range(6)]
        words = (f"{source}{int(200 ** rng.random()) - 1}x" for source in sources)
        return Document(f"{seed}-{number}", " ".join(words), (label,))

    return list(map(title, range(count)))


CORPUS, WEEK, TEST = titles(10_000, 1), titles(3_000, 2), titles(3_000, 3)


@pytest.fixture(scope="module")
def titles_store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("titles"))
    train(CORPUS, "news", store, device="cpu")
    train(CORPUS, "seeded", store, SEEDED, seeded=SEEDS, device="cpu")
    return store.objects.root


@pytest.fixture
def store(titles_store, tmp_path):
    return Store(shutil.copytree(titles_store, tmp_path / "store"))


def answers(store, model, documents):
    results = Engine.open(store, model).infer([document.text for document in documents])
    return list(zip(results, documents, strict=True))


def mistakes(store, model, documents, *, wrong=True):
    return [d for r, d in answers(store, model, documents) if (r.label not in d.labels) == wrong]


def accuracy(store, model):
    return classification_metrics(predict(Engine.open(store, model), [d.text for d in TEST]), TEST)


def assert_truthful(store, model):
    manifest, quality = store.manifest(model), accuracy(store, model)
    scores, p = manifest.scores, quality.accuracy
    error = math.sqrt(p * (1 - p) * (1 / scores["held_out_labelled"] + 1 / len(TEST)))
    assert scores["accuracy"] == pytest.approx(p, abs=2 * error)
    assert scores["accuracy_low"] < scores["accuracy"] < scores["accuracy_high"]
    assert manifest.calibrated and quality.calibration_error <= 0.05


def assert_unscored(store, model):
    manifest = store.manifest(model)
    assert not manifest.calibrated and "accuracy" not in manifest.scores


def test_corrections_drain_no_mistakes_from_the_scores_nor_does_a_retrain(store):
    count = store.manifest("news").scores["held_out_labelled"]
    assert_truthful(store, "news")
    wrong = mistakes(store, "news", CORPUS)
    for documents in (wrong[:1], wrong[1:21], wrong[21:]):
        assert tune(store, documents).live
    assert store.manifest("news").scores["held_out_labelled"] == count
    assert_truthful(store, "news")
    train(CORPUS, "news", store, promote=True, device="cpu")
    assert store.manifest("news").scores["held_out_labelled"] == count
    assert_truthful(store, "news")


@pytest.mark.parametrize("documents", [CORPUS, WEEK], ids=["stored", "new"])
@pytest.mark.parametrize("how", ["unsure", "mistakes", "confirmed", "one queue"])
def test_picked_labels_neither_score_nor_calibrate(store, documents, how):
    found = answers(store, "seeded", documents)
    wrong, right = (mistakes(store, "seeded", documents, wrong=side) for side in (True, False))
    picked = {
        "unsure": [d for _, d in sorted(found, key=lambda pair: pair[0].confidence)[:300]],
        "mistakes": wrong[:200] + right[:100],
        "confirmed": right[:300],
        "one queue": [d for r, d in found if r.label in LABELS[:2]][:300],
    }[how]
    result = tune(store, picked, model="seeded")
    assert "do not look like a random sample" in result.warnings[0]
    assert_unscored(store, f"seeded@{result.version}")


@pytest.mark.parametrize("documents", [CORPUS, WEEK], ids=["stored", "new"])
def test_random_labels_calibrate_even_after_mistakes(store, documents):
    tune(store, mistakes(store, "seeded", documents[1_000:])[:5], model="seeded")
    assert_unscored(store, "seeded")
    assert tune(store, documents[:300], model="seeded").live
    assert_truthful(store, "seeded")
    tune(store, mistakes(store, "seeded", documents[1_000:])[:40], model="seeded")
    assert store.manifest("seeded").scores["held_out_labelled"] == 300
    assert_truthful(store, "seeded")


def test_a_corpus_whose_labels_were_picked_is_not_scored(store):
    found = sorted(answers(store, "seeded", CORPUS), key=lambda pair: pair[0].confidence)
    corpus = [d if i < 300 else replace(d, labels=()) for i, (_, d) in enumerate(found)]
    trained = train(corpus, "own", store, TrainSettings(kind="s2vntm"), seeded=SEEDS, device="cpu")
    assert "do not look like a random sample" in trained.warnings[-1]
    assert_unscored(store, "own")


def test_many_small_falls_add_up_and_are_held_back(store):
    rng, first = random.Random(0), store.manifest("news").scores["accuracy"]
    reasons = []
    for start in range(0, 12 * 45, 45):
        wrong = [replace(d, labels=(rng.choice(LABELS),)) for d in WEEK[start : start + 45]]
        reasons.append(tune(store, wrong).reason)
    assert any("at its best" in reason for reason in reasons)
    assert store.manifest("news").scores["accuracy"] > first - 0.02
    assert_truthful(store, "news")


def test_a_document_with_no_known_word_counts_as_wrong(store, sample):
    unreadable = [Document(f"u{i}", f"qz{i}x", ("Food",)) for i in range(108)]
    scores = train([*sample, *unreadable], "odd", store, device="cpu").manifest.scores
    assert scores["accuracy_low"] < 0.8 < scores["accuracy_high"]


@pytest.mark.parametrize("seeded", [False, True])
def test_every_repeated_text_label_and_keyword_counts(store, sample, seeded):
    alerts = {f"Alarm{n}": f"quench{n} vortex{n} tripped{n}" for n in "abcdefghijklmnopqrst"}
    corpus = [Document("", text, (label,)) for label, text in alerts.items() for _ in range(10)]
    singles = {f"Single{n}": f"wombat{n}" for n in "abcdefghijklmnopqrst"}
    corpus += [Document("", text, (label,)) for label, text in singles.items()]
    wanted = alerts | singles
    seeds = [Topic(name=n, label=n, keywords=(text.split()[0],)) for n, text in wanted.items()]
    options = {"settings": SEEDED, "seeded": seeds} if seeded else {}
    train([*sample[:100], *corpus], "alerts", store, device="cpu", **options)
    assert labels(store, *wanted.values(), model="alerts") == list(wanted)


@pytest.mark.parametrize("model", ["news", "seeded"])
def test_a_small_edit_moves_at_most_one_document_in_a_hundred(store, model):
    def winners():
        return np.array([r.topics[0][0].id for r, _ in answers(store, model, TEST)])

    [wrong, *_] = mistakes(store, model, WEEK)
    for edit in ({"remove_documents": [CORPUS[0].id]}, {"documents": [wrong]}):
        before = winners()
        assert tune(store, model=model, **edit).live
        assert (winners() != before).mean() <= 0.01
    assert labels(store, wrong.text, model=model) == list(wrong.labels)


def test_a_correction_adds_little_to_the_store(store, sample):
    def size():
        return sum(path.stat().st_size for path in store.objects.root.rglob("*") if path.is_file())

    empty = size()
    train(
        [replace(d, authors=(f"Writer {d.id[-2:]}",)) for d in CORPUS], "big", store, device="cpu"
    )
    first = size()
    for number, document in enumerate(WEEK[:3], start=1):
        new = replace(document, text=f"{document.text} novel{number}", authors=("Writer 11",))
        tune(store, [new], model="big")
        assert size() - first <= 0.3 * number * (first - empty)


def test_scores_are_printed_with_their_count_and_interval_or_not_at_all(store, sample):
    train(sample[:20], "few", store, device="cpu")
    listed = topicserve("models", "list", "--store", store.objects.root).stdout.splitlines()
    scores = store.manifest("news").scores
    expected = (
        "{accuracy:.3f} ({accuracy_low:.3f} to {accuracy_high:.3f}, on {held_out_labelled:.0f} "
    )
    assert [line.split()[0] for line in listed if " to " in line] == ["news@1"]
    assert any(expected.format(**scores) in line for line in listed)


def test_a_few_unlabelled_rows_do_not_cost_a_corpus_its_scores(store):
    junk = [Document(f"j{n}", f"INC{100_000 + n}") for n in range(100)]
    assert train([*CORPUS[:2_500], *junk], "own", store, device="cpu").manifest.calibrated

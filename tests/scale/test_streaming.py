"""A corpus that is too large for memory, stood in for by low limits."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from tests.support import SAMPLE_SEEDS
from topicserve_core.corpus import Document
from topicserve_core.edits.schema import Edits
from topicserve_core.engine import Engine
from topicserve_core.io.spool import Spool
from topicserve_core.store.store import Store
from topicserve_trainer.config.seeds import read_seeds
from topicserve_trainer.config.settings import TrainSettings
from topicserve_trainer.data import frequencies
from topicserve_trainer.data.shards import plan_shards
from topicserve_trainer.finetune.finetune import fine_tune
from topicserve_trainer.train import train


def accuracy(store, name, documents):
    results = Engine.open(store, name).infer([d.text for d in documents])
    return np.mean([r.label in d.labels for r, d in zip(results, documents, strict=True)])


def test_a_spool_reads_like_a_list(small_memory, sample):
    spooled = Spool(iter(sample), Document.size)
    assert list(spooled) == sample
    assert [spooled[i] for i in (400, 0, -1, 200)] == [sample[i] for i in (400, 0, -1, 200)]
    assert spooled[5::70] == sample[5::70]
    with pytest.raises(IndexError):
        spooled[len(sample)]


def test_a_streamed_corpus_gives_the_same_terms_and_as_good_a_model(
    sample, trained_store, small_memory, empty_store
):
    streamed = train(iter(sample), "news", empty_store, device="cpu").manifest
    whole = Store(trained_store).manifest("news")
    for part, name in (("bundle", "analysis.safetensors"), ("checkpoint", "corpus.safetensors")):
        assert getattr(streamed, part).checksums[name] == getattr(whole, part).checksums[name]
    assert (streamed.segments, streamed.author_count) == (whole.segments, whole.author_count)
    assert (
        accuracy(empty_store, "news", sample)
        > accuracy(Store(trained_store), "news", sample) - 0.03
    )

    text = "Zorbing down the quorble hill"
    correction = Document("new", text, sample[0].labels)
    fine_tune(empty_store, "news", Edits(), [correction], job_id="job", device="cpu")
    assert accuracy(empty_store, "news@2", [correction]) == 1
    assert accuracy(empty_store, "news@2", sample) > 0.9


@pytest.mark.parametrize("kind", ["fantom", "s2vntm"])
def test_unlabelled_documents_are_guessed_in_every_shard(sample, small_memory, empty_store, kind):
    documents = [d if row % 5 == 0 else replace(d, labels=()) for row, d in enumerate(sample)]
    seeded = read_seeds(SAMPLE_SEEDS) if kind == "s2vntm" else []
    train(documents, "news", empty_store, TrainSettings(kind=kind), seeded=seeded, device="cpu")
    assert accuracy(empty_store, "news", sample) > 0.8


def test_shards_cover_a_sorted_corpus_evenly_and_the_first_has_every_label():
    label = np.arange(1_000_000) // 250_000
    label[-1] = 4
    labels = csr_array((np.ones(len(label)), label, np.arange(len(label) + 1)))
    special = np.arange(len(label)) % 100 == 0
    shards = plan_shards(250 * len(label), labels, special, [7], random_seed=0)
    assert np.array_equal(np.unique(np.concatenate(shards)), np.arange(len(label)))
    assert {7, len(label) - 1} <= set(shards[0])
    for rows in shards:
        assert np.array_equal(rows[:10_000], np.flatnonzero(special))
        assert len(set(rows)) == len(rows) < 80_000
        assert np.bincount(label[rows])[:4] / len(rows) == pytest.approx(0.25, abs=0.03)


def test_a_few_long_documents_are_cut_into_shards_too():
    labels = csr_array(np.eye(2)[np.arange(5_000) % 2])
    shards = plan_shards(5_000 * 30_000, labels, np.zeros(5_000, bool), [], random_seed=0)
    assert max(map(len, shards)) < 600


def test_full_counters_keep_the_common_and_the_required(monkeypatch):
    monkeypatch.setattr(frequencies, "_MAX_WORDS", 2_000)
    monkeypatch.setattr(frequencies, "_MAX_PHRASES", 2_000)
    random, rare = np.random.default_rng(0), 10**15
    parts = [np.unique(random.zipf(1.2, 2_000) % 10**12, return_counts=True) for _ in range(50)]
    parts[0] = np.append(parts[0][0], rare), np.append(parts[0][1], 1)
    exact, words = Counter(), frequencies.WordFrequencies()
    for keys, counts in parts:
        exact.update(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
        words.add(keys.tolist(), counts.tolist(), [{rare}])
    phrases = dict(zip(*frequencies.count_phrases(parts, np.array([rare])), strict=True))
    assert len(exact) > 10_000
    for found in (words.counts, phrases):
        assert len(found) <= 2_000
        assert found[rare] == 1
        assert all(found[key] == count for key, count in exact.most_common(100))

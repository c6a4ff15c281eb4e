import random

import pytest

from tests.support import write_corpus
from topicserve_core.io import spool
from topicserve_core.store.store import Store


@pytest.fixture
def empty_store(tmp_path):
    return Store(tmp_path / "store", create=True)


@pytest.fixture
def small_memory(monkeypatch):
    """Limits so low that the sample corpus is spooled, analysed in parts and cut into shards."""
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(spool, "_BYTES_PER_BATCH", 5_000)
    monkeypatch.setattr("topicserve_trainer.data.tokenization._BYTES_PER_BLOCK", 30_000)
    monkeypatch.setattr("topicserve_trainer.data.shards._MAX_DOCUMENTS", 150)
    monkeypatch.setattr("topicserve_trainer.export.author_index._SCORED_AT_ONCE", 100)


@pytest.fixture(scope="session")
def corpus(sample, tmp_path_factory):
    """Several parts' worth, with no two documents alike."""
    draw = random.Random(0)
    rows = (
        {"text": f"{a.text} {b.text} word{draw.randrange(9_000)}", "labels": a.labels}
        for a, b in (draw.sample(sample, 2) for _ in range(20_000))
    )
    return write_corpus(tmp_path_factory.mktemp("corpus") / "large.jsonl", rows)

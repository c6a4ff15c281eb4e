import pytest

from topicserve_core import spool
from topicserve_core.store.store import Store


@pytest.fixture
def empty_store(tmp_path):
    return Store(tmp_path / "store", create=True)


@pytest.fixture
def small_memory(monkeypatch):
    """Limits so low that the sample corpus is spooled, analysed in parts and cut into windows."""
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(spool, "_BYTES_A_BATCH", 5_000)
    monkeypatch.setattr("topicserve_trainer.tokenized._BYTES_A_PART", 30_000)
    monkeypatch.setattr("topicserve_trainer.windows._MOST_DOCUMENTS", 150)
    monkeypatch.setattr("topicserve_trainer.windows._FEW_LABELLED", 20)
    monkeypatch.setattr("topicserve_trainer.assess._SCORED_AT_ONCE", 100)

import pytest

from topicserve_core.corpus import ReadOptions, read_corpus


@pytest.fixture
def notes():
    """What `read` printed."""
    return []


@pytest.fixture
def read(tmp_path, notes):
    """The documents of a file with this content."""

    def read(data, name="corpus.csv", **options):
        (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return list(read_corpus(path, ReadOptions(**options), notes.append))

    return read

"""Stores of made-up versions, and one of format 1."""

import shutil
import tempfile

import pytest

from tests.core.store.made_up import Site
from tests.fixtures.stores import FOLDER
from topicserve_core.store.store import Store


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "store", tmp_path)


@pytest.fixture(params=["folder", "s3"])
def anywhere(request, tmp_path):
    location = request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "store"
    return Site(location, tmp_path)


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FOLDER / "format-1.tar.xz", tmp_path / "old", filter="tar")
    return Store(tmp_path / "old")

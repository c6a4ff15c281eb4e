"""Kills and full disks while a version is being published."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import SAMPLE, republish, topicserve
from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady, Unavailable
from topicserve_core.store import prune as pruning
from topicserve_core.store.store import Draft, Store

pytestmark = pytest.mark.faults


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_fifty_kills_leave_no_partial_version(kind, store, tmp_path, request):
    location = request.getfixturevalue("s3_url") if kind == "s3" else tmp_path / "target"
    target = Store(location, create=True)
    source = store.manifest("news")
    folders = store.bundle(source).path, store.checkpoint(source).path
    draft = Draft(source.info(), *folders, store.documents(source))
    (tmp_path / "draft").write_bytes(pickle.dumps(draft))
    script = Path(__file__).with_name("killed_publisher.py")
    subprocess.run([sys.executable, script, location, tmp_path / "draft"], check=True)

    versions = target.versions("news")
    assert versions == list(range(1, len(versions) + 1))
    assert len(versions) >= 50
    for manifest in (target.manifest(f"news@{version}") for version in versions):
        for files in (manifest.bundle, manifest.checkpoint):
            target.objects.check(files, manifest.reference)
        assert len(target.documents(manifest)) == len(draft.documents) + 1
    assert len(target.objects.folders("models/news/bundles")) > len(versions), "No kill landed."

    pruning.prune(target, "news", keep=1)
    bundles = {key.rpartition("/")[0] for key in target.objects.keys("models/news/bundles")}
    assert len(bundles) == len(target.versions("news")) <= 2
    assert not list(tmp_path.rglob("*#*"))
    assert Engine.open(target, "news").infer(["hockey"])[0].label == "Sports"


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of 32 MiB."""
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("Making a small disk takes the right to mount a tmpfs.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving):
    (disk / "filler").unlink(missing_ok=True)
    with (disk / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - leaving)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_gives_a_clear_error_and_harms_nothing(small_disk, trained_store):
    store = Store(shutil.copytree(trained_store, small_disk / "store"))
    second, third = (republish(store, "news", "news") for _ in range(2))
    before = contents(store.objects.root)
    size = sum(map(len, contents(store.bundle(second).path).values()))
    for room in (size + 40_000, size // 2, 0):
        fill(small_disk, room)
        with pytest.raises(Unavailable, match="No space left on device"):
            republish(store, "news", "news")
        assert contents(store.objects.root) == before
    with pytest.raises(Unavailable, match="No space left on device"):
        store.promote(third)
    assert Engine.open(store, "news").info.version == 1

    assert pruning.prune(store, "news", keep=1).versions == [2]  # It needs no room, and makes some.
    assert store.promote(third).live == 3


def test_a_disk_that_fills_in_training_gives_a_clear_error(small_disk, trained_store, monkeypatch):
    store = Store(shutil.copytree(trained_store, small_disk / "store"))
    before = contents(store.objects.root)
    fill(small_disk, 40_000)
    command = ("train", SAMPLE, "--name", "news", "--store", store.objects.root)
    result = topicserve(*command, env=os.environ | {"TMPDIR": str(small_disk)})
    assert "Traceback" not in result.stderr
    assert (result.returncode, "No space left on device" in result.stderr) == (1, True)
    assert contents(store.objects.root) == before

    monkeypatch.setattr("tempfile.tempdir", str(small_disk))
    with pytest.raises(NotReady, match=r"Cannot copy news@1 .* No space left on device"):
        Engine.open(Store(store.objects.root.as_uri()), "news")

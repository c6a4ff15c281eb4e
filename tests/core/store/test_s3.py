"""The store on a real S3 server, and this machine's copies of its files."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from obstore.exceptions import AlreadyExistsError
from obstore.store import S3Store

from tests.s3 import s3_variables
from tests.support import SAMPLE, Server, free_ports, republish, topicserve, wait_until
from topicserve_client import TopicClient
from topicserve_core.engine import Engine
from topicserve_core.errors import NotReady, Unavailable
from topicserve_core.store.prune import prune
from topicserve_core.store.store import Store

HOLDER = """
import sys
from topicserve_core.store.store import Store
store = Store(sys.argv[1])
bundle = store.bundle(store.manifest("news"))
print(bundle.path, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def copies(temporary):
    """Gives the local copies that exist now."""
    return lambda: list(temporary.glob("topicserve-copies-*/*/files"))


@pytest.fixture
def bucket(s3_url, trained_store, copies):
    republish(Store(trained_store), "news", "news", into=Store(s3_url))
    return Store(s3_url)


def answer(client, model="news"):
    [result] = client.infer_topics(model, ["hockey"], timeout=60)
    return result.label, result.version


def test_a_bucket_holds_the_same_model_as_a_folder(bucket, store):
    in_bucket, in_folder = (Engine.open(each, "news") for each in (bucket, store))
    assert in_bucket.infer(["hockey"]) == in_folder.infer(["hockey"])
    assert bucket.documents(in_bucket.info) == store.documents(in_folder.info)
    assert list(bucket.models()) == ["news"]


def test_racing_writers_lose_nothing(bucket):
    def publish(_):
        bucket.promote(republish(bucket, "news@1", "news"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(4)))
    aliases = bucket.aliases("news")
    assert bucket.versions("news") == sorted([*aliases.earlier, aliases.live]) == [1, 2, 3, 4, 5]


def test_a_write_that_is_sent_twice_counts_once(bucket):
    results = [bucket.objects.create("key", data) for data in (b"first", b"first", b"other")]
    assert (results, bucket.objects.read("key")) == ([True, True, False], b"first")


def test_a_write_that_meets_a_conflict_is_tried_again(bucket, monkeypatch):
    """Amazon's S3 answers 409 so. SeaweedFS never does."""
    conflicts, put = [AlreadyExistsError("409")], S3Store.put

    def conflicting(*arguments, **options):
        if conflicts:
            raise conflicts.pop()
        return put(*arguments, **options)

    monkeypatch.setattr(S3Store, "put", conflicting)
    assert bucket.objects.create("key", b"data")
    assert (conflicts, bucket.objects.read("key")) == ([], b"data")


def test_a_large_file_goes_in_parts_and_comes_back_whole(bucket, tmp_path):
    (folder := tmp_path / "large").mkdir()
    (folder / "weights").write_bytes(data := random.Random(0).randbytes(12 * 2**20))
    with bucket.objects.uploading(folder, "large") as files:
        copy = bucket.objects.fetch(files, "it")
    assert (copy.path / "weights").read_bytes() == data


def test_pruning_deletes_only_the_old_versions_files(bucket):
    first = bucket.manifest("news")
    bucket.promote(second := republish(bucket, "news", "news"))
    assert prune(bucket, "news", keep=1).versions == [1]
    assert not bucket.objects.keys(first.bundle.folder)
    assert Engine.open(bucket, "news").infer(["hockey"])[0].label == "Sports"
    assert len(bucket.documents(second)) == second.document_count


def test_a_damaged_version_is_refused_even_where_there_is_a_good_copy(bucket, copies):
    second = republish(bucket, "news", "news")
    held = bucket.bundle(second)
    key = second.bundle.keys["encoder.onnx"]
    bucket.objects.delete(key)
    with pytest.raises(NotReady, match=r"news@2 is damaged: encoder\.onnx is missing"):
        bucket.promote(second)
    del held
    bucket.objects.create(key, b"cut short")
    with pytest.raises(NotReady, match=r"news@2 is damaged: encoder\.onnx does not match"):
        Engine.open(bucket, "news@2")


def test_processes_share_one_copy_which_outlives_none_of_them(bucket, s3_url, copies):
    def start():
        command = [sys.executable, "-c", HOLDER, s3_url]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    manifest = bucket.manifest("news")
    with start() as first, start() as second:
        paths = {holder.stdout.readline().strip() for holder in (first, second)}
        assert paths == set(map(str, copies()))
        assert len(paths) == 1
        first.communicate()
        assert {path.name for path in copies()[0].iterdir()} == set(manifest.bundle.checksums)
        second.kill()
    checkpoint = bucket.checkpoint(manifest)  # Any download clears what a killed process left.
    assert copies() == [checkpoint.path]
    del checkpoint
    assert copies() == []


def test_a_copy_that_was_damaged_is_fetched_again(bucket):
    held = bucket.bundle(bucket.manifest("news"))
    (held.path / "encoder.onnx").write_bytes(b"cut short")
    assert Engine.open(bucket, "news").infer(["hockey"])[0].label == "Sports"


def test_wrong_settings_say_what_is_wrong(s3_url, monkeypatch):
    with pytest.raises(Unavailable, match=r"s3://absent .* NoSuchBucket\. Check the bucket's name"):
        Store("s3://absent").models()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        Store(s3_url).models()
    [port] = free_ports(1)
    for name, value in s3_variables(f"http://127.0.0.1:{port}").items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable, match=f"127.0.0.1:{port}"):
        Store(s3_url).models()


@pytest.mark.slow
def test_train_serve_promote_and_prune(s3_url, copies, tmp_path):
    def command(*arguments):
        result = topicserve(*arguments, "--store", s3_url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    command("train", SAMPLE, "--name", "news")
    republish(Store(s3_url), "news", "news")
    with Server(tmp_path / "logs", url=s3_url) as server, TopicClient(server.address) as client:
        assert answer(client) == ("Sports", 1)
        command("models", "promote", "news")
        wait_until(lambda: answer(client) == ("Sports", 2))
        assert command("models", "prune", "news", "--keep", 1).startswith("Deleted news@1.\n")
        assert answer(client) == ("Sports", 2)
        assert json.loads(command("models", "show", "news", "--json"))["version"] == 2
    assert copies() == []

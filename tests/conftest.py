"""Tiny real models, and a real server for them. torch is imported only when one is trained."""

import shutil
from dataclasses import replace

import grpc
import pytest

from tests.postgres import running_postgres
from tests.s3 import Seaweed
from tests.support import DATA, SAMPLE, Server, republish
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import TopicClient
from topicserve_core.corpus import read_corpus
from topicserve_core.store.store import Store


@pytest.fixture(scope="session")
def sample():
    return list(read_corpus(SAMPLE))


@pytest.fixture(scope="session")
def data():
    """The folder of public corpora."""
    if not DATA.is_dir():
        pytest.skip(f"No public corpora in {DATA}. Set TOPICSERVE_DATA to their folder.")
    return DATA


@pytest.fixture(scope="session")
def trained_store(tmp_path_factory, sample):
    """Never change it. `news` has labels and authors, and `plain` has neither."""
    from topicserve_trainer.train import train

    path = tmp_path_factory.mktemp("trained") / "store"
    store = Store(path, create=True)
    train(sample, "news", store, device="cpu")
    train([replace(d, labels=(), authors=()) for d in sample], "plain", store, device="cpu")
    return path


@pytest.fixture
def store(trained_store, tmp_path):
    """A copy of the trained store, for one test to change."""
    return Store(shutil.copytree(trained_store, tmp_path / "store"))


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def s3_url(seaweed, monkeypatch):
    """An empty store on S3, which this process and its children are set up to reach."""
    for name, value in seaweed.variables.items():
        monkeypatch.setenv(name, value)
    return seaweed.new_url()


@pytest.fixture(scope="session")
def server(trained_store, tmp_path_factory):
    """Shared by every test: leave `news` and `plain` alone, and change a `new_model` instead."""
    path = shutil.copytree(trained_store, tmp_path_factory.mktemp("served") / "store")
    with Server(path, worker="normal") as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with TopicClient(server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def stub(server):
    """The generated stub, for requests that the SDK would never send."""
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server.address, options) as channel:
        yield TopicServiceStub(channel)


@pytest.fixture
def new_model(server, request):
    """The name of a copy of `news` on the shared server, for one test to change."""
    name = f"m{abs(hash(request.node.nodeid))}"
    republish(Store(server.store), "news", name)
    return name

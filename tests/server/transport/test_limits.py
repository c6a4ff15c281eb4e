"""Requests that would cost far more than their size."""

import random

import grpc
import pytest

from tests.support import Server
from topicserve.v1 import topics_pb2 as pb
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import InvalidArgumentError, TopicClient
from topicserve_core.corpus import Document
from topicserve_core.engine import Engine, Options
from topicserve_core.store.store import Store
from topicserve_server.batching import text_cost

LABELS = 101


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A server whose model is just too wide for 10,000 documents with every topic."""
    from topicserve_trainer.train import train

    documents = [
        Document(f"{n}-{i}", f"w{n} x{n} y{i} " * 3, (f"label {n}",), (f"Writer {n}",))
        for n in range(LABELS)
        for i in range(5)
    ]
    path = tmp_path_factory.mktemp("wide") / "store"
    train(documents, "wide", Store(path, create=True), device="cpu")
    with Server(path) as server:
        yield server


@pytest.mark.parametrize("option", [{"all_topics": True}, {"top_k": 2**31 - 1}])
def test_too_large_a_reply_is_refused_before_any_work(wide, option):
    request = pb.InferTopicsRequest(model="wide", documents=[{"text": "w1"}] * 10_000, **option)
    before = wide.metric("topicserve_documents_total")
    with grpc.insecure_channel(wide.address) as channel:
        stub = TopicServiceStub(channel)
        stream = stub.StreamInferTopics(iter([pb.StreamInferTopicsRequest(request=request)]))
        for error in (stub.InferTopics.future(request).exception(), stream.exception()):
            assert error.code() is grpc.StatusCode.INVALID_ARGUMENT
            assert "202 entries for each of 10,000 documents" in error.details()
            assert "Send up to 9,900 documents" in error.details()
    assert wide.metric("topicserve_documents_total") == before


def test_the_sdk_keeps_its_batches_within_the_limit(wide):
    with TopicClient(wide.address) as client:
        results = client.stream_topics("wide", ["w1"] * 10_000, all_topics=True, batch_size=10_000)
        assert len(next(results).labels) == LABELS


def test_too_large_a_reply_about_authors_is_refused(stub, client):
    request = pb.AuthorInterestsRequest(
        model="news", authors=["Ada Quillfeather"] * 1_000, top_k=100_000
    )
    error = stub.AuthorInterests.future(request).exception()
    assert error.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "for each of 1,000 authors" in error.details()
    assert client.author_interests("news", "Ada Quillfeather", top_k=2**31 - 1).words


@pytest.mark.parametrize("mark", ["!", "»", "😀"])
def test_too_much_punctuation_is_refused_by_every_rpc_that_takes_text(client, new_model, mark):
    text = mark * 500_001
    for call in (
        lambda: client.infer_topics(new_model, ["hockey", text]),
        lambda: client.fine_tune(new_model, documents=[text]),
        lambda: client.author_interests(new_model, text=text),
        lambda: client.similar_authors(new_model, texts=[text[:250_001]] * 2),
    ):
        with pytest.raises(InvalidArgumentError, match=r"500,00. punctuation marks and symbols"):
            call()
    assert client.infer_topics(new_model, ["hockey " + text[1:]])[0].topics


def test_the_texts_of_an_author_query_have_one_limit_together(client):
    with pytest.raises(InvalidArgumentError, match="texts has 18,000,000 characters"):
        client.similar_authors("news", texts=["a " * 1_000_000] * 9)


def test_punctuation_makes_smaller_batches_and_prose_does_not(server, stub, sample):
    assert all(text_cost(document.text) == len(document.text) for document in sample)
    marks = random.Random(0)

    def batches(characters):
        texts = ["".join(marks.choices(characters, k=100)) for _ in range(200)]
        before = server.metric("topicserve_batch_documents_count")
        stub.InferTopics(
            pb.InferTopicsRequest(model="news", documents=[{"text": t} for t in texts])
        )
        return server.metric("topicserve_batch_documents_count") - before

    assert batches("abc ") == batches("жук ") <= 2
    assert batches("!?;)") == batches("«»😀。") >= 12


def test_a_text_of_many_terms_is_explained_in_runs(trained_store, sample):
    engine = Engine.open(Store(trained_store), "news")
    text = " ".join(document.text for document in sample)
    scores = engine.score([text])
    [result] = engine.results(scores, Options(explain=True))
    values, term_ids, _ = scores.features
    assert len(term_ids) > 1_024
    winner = engine.info.topics.index(result.topics[0][0])
    in_one_run = engine._effects(term_ids, values, winner) / engine.info.temperature
    expected = dict(zip(map(engine.analyzer.vocabulary.term, term_ids), in_one_run, strict=True))
    assert len(result.words) == 10
    assert dict(result.words) == pytest.approx({w: expected[w] for w, _ in result.words}, abs=1e-5)

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from tests.support import SAMPLE, Server, topicserve
from topicserve.v1 import topics_pb2 as pb

MATCH = "The coach praised the hockey team after a late goal won the league match."


def infer(stub, texts, model="news", **options):
    documents = [pb.Document(text=text, id=f"d{i}") for i, text in enumerate(texts)]
    return stub.InferTopics(pb.InferTopicsRequest(model=model, documents=documents, **options))


def weights(result):
    return {topic.id: topic.weight for topic in result.topics}


def test_a_result_has_every_part(stub):
    reply = infer(stub, [MATCH], explain=True)
    [result] = reply.results
    assert (reply.model, reply.version, reply.calibrated) == ("news", 1, True)
    assert (result.id, result.status, result.label) == ("d0", pb.DOCUMENT_STATUS_OK, "Sports")
    assert result.confidence == result.labels[0].score > 0.9
    assert (result.topics[0].name, len(result.topics), len(result.labels)) == ("Sports", 3, 3)
    assert result.known_word_share > 0.9
    assert {"coach", "hockey"} <= {word.word for word in result.words}


def test_all_topics_and_labels_sum_to_one(stub):
    [result] = infer(stub, [MATCH], all_topics=True).results
    assert len(result.topics) == len(result.labels) == 6
    assert sum(weights(result).values()) == pytest.approx(1, abs=1e-5)
    assert sum(label.score for label in result.labels) == pytest.approx(1, abs=1e-5)
    assert not result.words


def test_it_abstains_below_the_callers_confidence(stub):
    sure, unsure = infer(stub, [MATCH, "the"], min_confidence=0.95).results
    assert sure.label == "Sports"
    assert unsure.status == pb.DOCUMENT_STATUS_ABSTAINED
    assert not unsure.HasField("label")
    assert unsure.labels


def test_a_topic_with_no_label_gives_none(stub):
    reply = infer(stub, [MATCH], model="plain")
    [result] = reply.results
    assert result.status == pb.DOCUMENT_STATUS_OK
    assert not (reply.calibrated or result.HasField("label") or result.labels)
    assert result.confidence == result.topics[0].weight


def test_odd_documents_do_not_fail_their_batch(stub):
    texts = ["", "hockey", "xyzzy plugh", " \n", "butter recipe " * 25_000, "., ,", "\0", MATCH]
    results = infer(stub, texts).results
    assert [result.id for result in results] == [f"d{i}" for i in range(len(texts))]
    assert [result.label for result in results] == ["", "Sports", "", "", "Food", "", "", "Sports"]
    for result in results:
        if not result.label:
            assert result.status == pb.DOCUMENT_STATUS_NO_KNOWN_WORDS
            assert (result.confidence, len(result.topics), len(result.labels)) == (0, 0, 0)


def test_one_known_word_among_unknown_ones_is_weak_evidence(stub):
    noise = " ".join(f"qz{i}x" for i in range(200))
    [result] = infer(stub, [f"{noise} hockey"]).results
    assert result.known_word_share == pytest.approx(1 / 201)
    assert result.confidence < 0.5


@pytest.mark.parametrize("count", [257, 3_000])
def test_a_large_call_is_answered_whole_and_in_order(stub, count):
    texts = [("hockey", "recipe", "airport")[i % 3] for i in range(count)]
    results = infer(stub, texts).results
    assert [(r.id, r.label) for r in results] == [
        (f"d{i}", ("Sports", "Food", "Travel")[i % 3]) for i in range(count)
    ]


def test_answers_are_the_same_alone_batched_after_a_restart_and_from_the_command(
    stub, sample, store
):
    texts = [document.text for document in sample[:60]]
    together = infer(stub, texts, all_topics=True).results
    with ThreadPoolExecutor(16) as pool:
        alone = list(pool.map(lambda t: infer(stub, [t], all_topics=True).results[0], texts))
    with Server(store.objects.root) as other, grpc.insecure_channel(other.address) as channel:
        restarted = infer(type(stub)(channel), texts[::-1], all_topics=True).results[::-1]
    lines = topicserve(
        "infer", "news", SAMPLE, "--store", store.objects.root, "--all-topics"
    ).stdout
    rows = [json.loads(line) for line in lines.splitlines()[:60]]
    for first, second, third, row in zip(together, alone, restarted, rows, strict=True):
        expected = pytest.approx(weights(first), abs=1e-5)
        assert weights(second) == expected
        assert weights(third) == expected
        assert {topic["id"]: topic["weight"] for topic in row["topics"]} == expected


def test_concurrent_calls_share_batches(server, stub):
    def totals():
        return [server.metric(f"topicserve_batch_documents_{part}") for part in ("sum", "count")]

    before = totals()
    request = pb.InferTopicsRequest(model="news", documents=[pb.Document(text=MATCH)])
    for call in [stub.InferTopics.future(request) for _ in range(300)]:
        assert call.result().results[0].label == "Sports"
    documents, batches = (now - then for now, then in zip(totals(), before, strict=True))
    assert documents == 300
    assert batches < 300


def test_a_stream_answers_each_batch_in_order(stub):
    requests = (
        pb.StreamInferTopicsRequest(request={"model": "news", "documents": [{"text": text}]})
        for text in ("hockey", "recipe")
    )
    labels = [reply.response.results[0].label for reply in stub.StreamInferTopics(requests)]
    assert labels == ["Sports", "Food"]


@pytest.mark.parametrize(
    ("texts", "options", "code", "field"),
    [
        ([], {}, "INVALID_ARGUMENT", "documents"),
        (["a"] * 10_001, {}, "INVALID_ARGUMENT", "documents"),
        (["a", "b" * 2_000_001], {}, "INVALID_ARGUMENT", "documents[1].text"),
        (["a"], {"top_k": -1}, "INVALID_ARGUMENT", "top_k"),
        (["a"], {"min_confidence": float("nan")}, "INVALID_ARGUMENT", "min_confidence"),
        (["a"], {"model": ""}, "INVALID_ARGUMENT", "model"),
        (["a"], {"model": "../news"}, "INVALID_ARGUMENT", "model"),
        (["a"], {"model": "語" * 100_000}, "INVALID_ARGUMENT", "model"),
        (["a"], {"model": "news@first"}, "INVALID_ARGUMENT", "model"),
        (["a"], {"model": "news@9"}, "NOT_FOUND", "model"),
        (["a"], {"model": "news@candidate"}, "NOT_FOUND", "model"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_names_its_field(stub, texts, options, code, field):
    with pytest.raises(grpc.RpcError) as caught:
        infer(stub, texts, **options)
    assert caught.value.code().name == code
    status = status_pb2.Status.FromString(
        dict(caught.value.trailing_metadata())["grpc-status-details-bin"]
    )
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    assert status.details[0].Unpack(info)
    assert status.details[1].Unpack(bad_request)
    assert (info.domain, info.metadata["field"]) == ("topicserve", field)
    assert bad_request.field_violations[0].field == field


def test_an_unknown_model_gets_near_matches(stub):
    with pytest.raises(grpc.RpcError, match="Did you mean 'news'") as caught:
        infer(stub, ["a"], model="nwes")
    assert caught.value.code() is grpc.StatusCode.NOT_FOUND

import grpc
import pytest

from topicserve.v1 import topics_pb2
from topicserve_client import (
    InvalidArgumentError,
    TopicError,
    UnavailableError,
)

EDIT = {"add_keywords": {"Sports": ["hockey"]}}


def test_every_edit_reaches_the_wire(sdk, relay):
    relay.before = lambda _, context: context.abort(grpc.StatusCode.ABORTED, "Seen.")
    with pytest.raises(TopicError, match="Seen"):
        sdk.fine_tune(
            "news",
            documents=iter(
                [
                    "plain",
                    {"id": 7, "text": "cut \ud83d", "labels": "Food", "authors": ("A", "B")},
                    {"text": "singular", "label": 0, "author": "C"},
                ]
            ),
            add_keywords={"Sports": "hockey"},
            remove_keywords={3: ["a", "b"]},
            ban_keywords={"Food": {"c"}},
            add_topics={"Arts": ["opera"]},
            rename_topics={"Food": "Cooking"},
            merge_topics={"Health": 4},
            remove_topics="Travel",
            remove_documents=[12, "x"],
            remove_authors="Ada Quillfeather",
            candidate_only=True,
            request_id="mine",
        )
    assert topics_pb2.FineTuneRequest.FromString(relay.calls[0][1]) == topics_pb2.FineTuneRequest(
        model="news",
        documents=[
            {"text": "plain"},
            {"id": "7", "text": "cut ?", "labels": ["Food"], "authors": ["A", "B"]},
            {"text": "singular", "labels": ["0"], "authors": ["C"]},
        ],
        add_keywords=[{"topic": "Sports", "keywords": ["hockey"]}],
        remove_keywords=[{"topic": "3", "keywords": ["a", "b"]}],
        ban_keywords=[{"topic": "Food", "keywords": ["c"]}],
        add_topics=[{"topic": "Arts", "keywords": ["opera"]}],
        rename_topics=[{"topic": "Food", "new_name": "Cooking"}],
        merge_topics=[{"topic": "Health", "into": "4"}],
        remove_topics=["Travel"],
        remove_documents=["12", "x"],
        remove_authors=["Ada Quillfeather"],
        candidate_only=True,
        request_id="mine",
    )


@pytest.mark.parametrize(
    ("edits", "field"),
    [
        ({"add_keywords": ["hockey"]}, "add_keywords"),
        ({"ban_keywords": {"Sports": ["a", None]}}, "ban_keywords['Sports'][1]"),
        ({"merge_topics": {"Food": ["Travel"]}}, "merge_topics['Food']"),
        ({"documents": ["a", {"text": "b", "labels": [1.5]}]}, "documents[1].labels[0]"),
        ({"documents": ["x" * (1 << 20)] * 65}, "documents"),
    ],
)
def test_a_malformed_edit_is_named_and_not_sent(sdk, relay, edits, field):
    with pytest.raises(InvalidArgumentError) as caught:
        sdk.fine_tune("news", **edits)
    assert caught.value.field == field
    assert not relay.calls


def test_a_fine_tune_with_no_answer_says_how_to_repeat_it(sdk, relay):
    relay.stop()
    with pytest.raises(UnavailableError, match=r"repeat with request_id='[-0-9a-f]{36}'"):
        sdk.fine_tune("news", **EDIT, timeout=0.1)

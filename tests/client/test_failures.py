import inspect
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import Server
from topicserve_client import (
    AsyncTopicClient,
    DeadlineExceededError,
    NotFoundError,
    TopicClient,
    TopicError,
    UnavailableError,
)


def shed(times):
    """Refuse calls as an overloaded server does, so many times."""
    refusals = iter(range(times))

    def refuse(method, context):
        if next(refusals, None) is not None:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "1")])
            context.abort(grpc.StatusCode.UNAVAILABLE, "Overloaded.")

    return refuse


def test_an_error_carries_what_the_server_said(sdk):
    with pytest.raises(NotFoundError, match="nwes") as caught:
        sdk.infer_topics("nwes", "goal")
    # Process pools copy exceptions this way.
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.status, error.reason) == (grpc.StatusCode.NOT_FOUND, "NOT_FOUND")
        assert (error.field, error.suggestions) == ("model", ["news"])


def test_any_other_status_is_a_topic_error(sdk, relay):
    relay.before = lambda _, context: context.abort(grpc.StatusCode.INTERNAL, "Broken.")
    with pytest.raises(TopicError, match="Broken") as caught:
        sdk.get_model("news")
    assert caught.value.status is grpc.StatusCode.INTERNAL
    assert len(relay.calls) == 1


@pytest.mark.parametrize("padding", [0, 900_000])
def test_a_shed_call_is_retried_whatever_its_size(sdk, relay, padding):
    relay.before = shed(3)
    assert sdk.infer_topics("news", "football" + " " * padding)[0].label == "Sports"
    assert len(relay.calls) == 4


def test_retries_come_to_an_end(sdk, relay):
    relay.before = shed(99)
    with pytest.raises(UnavailableError, match="Overloaded"):
        sdk.get_model("news")
    assert len(relay.calls) == 5


def test_a_call_that_grpc_keeps_turning_away_is_unavailable(sdk, relay):
    def refuse(method, context):
        context.set_trailing_metadata([("grpc-retry-pushback-ms", "1")])
        context.abort(grpc.StatusCode.CANCELLED, "CANCELLED")

    relay.before = refuse
    with pytest.raises(UnavailableError, match="overloaded or stopping"):
        sdk.get_model("news")
    assert len(relay.calls) == 5


@pytest.mark.parametrize("method", ["promote", "rollback"])
def test_moving_an_alias_is_never_repeated(sdk, relay, new_model, method):
    relay.before = shed(1)
    with pytest.raises(UnavailableError):
        getattr(sdk, method)(new_model)
    assert len(relay.calls) == 1


def test_a_slow_server_meets_the_clients_deadline_or_the_calls(connect, relay):
    relay.before = lambda method, _: time.sleep(0.4 if method == "GetModel" else 0)
    sdk = connect(relay.target, timeout=0.2)
    assert sdk.get_model("news", timeout=30).version == 1
    with pytest.raises(DeadlineExceededError, match="did not answer GetModel in time"):
        sdk.get_model("news")


def test_no_server_is_not_mistaken_for_a_slow_one(sdk, relay):
    relay.stop()
    with pytest.raises(UnavailableError, match=f"{relay.target}.*Connection refused"):
        sdk.infer_topics("news", "goal", timeout=0.2)


def test_a_stream_loses_nothing_when_its_connection_drops(sdk, relay):
    ids = []
    feed = ({"id": number, "text": "goal"} for number in range(200))
    for doc in sdk.stream_topics("news", feed, batch_size=10):
        ids.append(int(doc.id))
        if len(ids) == 50:
            relay.restart(after=0.3)
    assert ids == list(range(200))


@pytest.mark.slow
def test_a_call_made_while_the_server_restarts_succeeds(connect, trained_store, tmp_path):
    with ThreadPoolExecutor() as pool:
        with Server(shutil.copytree(trained_store, tmp_path / "store")) as first:
            sdk = connect(first.address)
            before = sdk.infer_topics("news", "goal")
            first.process.kill()
        second = pool.submit(Server, first.store, port=first.address.rpartition(":")[2])
        try:
            assert sdk.infer_topics("news", "goal", timeout=120) == before
        finally:
            second.result().stop()


def test_both_clients_have_the_same_documented_methods():
    def methods(kind):
        public = {name: value for name, value in vars(kind).items() if not name.startswith("_")}
        return {name: (inspect.signature(m), m.__doc__) for name, m in public.items()}

    assert methods(TopicClient) == methods(AsyncTopicClient)
    assert [*inspect.signature(TopicClient.get_model).parameters] == ["self", "model", "timeout"]


def test_importing_the_sdk_loads_nothing_heavy():
    script = "import sys, topicserve_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "grpc" in loaded
    assert not {"numpy", "pydantic", "spacy", "torch", "topicserve_core"} & set(loaded)

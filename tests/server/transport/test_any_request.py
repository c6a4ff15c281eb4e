"""No request, however odd, makes the server fail in a way that it cannot explain."""

import shutil

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import Server, republish
from topicserve_core.store.store import Store
from topicserve_server.transport.rpc import SERVICE

EXPLAINED = {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION"}
ODD = ["", " ", "\x00", "../..", "-1", "9" * 30, "٣", "²", "%s{0}", "😀" * 3_000, "x" * 20_000]
KNOWN = ["Sports", "Food", "1", "2", "hockey", "Ada Quillfeather", "job"]
STRINGS = st.sampled_from(KNOWN) | st.sampled_from(ODD) | st.text(max_size=8)
# Mostly real ones, so that requests get past the first check.
MODELS = st.sampled_from(["news"] * 8 + ["plain", "news@1", "news@candidate"]) | st.one_of(
    st.just("news"), st.just("news"), STRINGS, STRINGS.map("news@{}".format)
)
INTEGERS = st.integers(0, 3) | st.sampled_from([0, 0, -1, 1_001, 2**31 - 1, -(2**31)])
FLOATS = st.floats(0, 1, width=32) | st.floats(width=32)


def values(field):
    if field.message_type:
        return messages(field.message_type)
    if field.name == "model":
        return MODELS
    by_type = {field.TYPE_STRING: STRINGS, field.TYPE_BOOL: st.booleans(), field.TYPE_FLOAT: FLOATS}
    return by_type.get(field.type, INTEGERS)


def messages(descriptor):
    fields = {
        field.name: st.lists(values(field), max_size=3) if field.is_repeated else values(field)
        for field in descriptor.fields
    }
    always = {name: fields.pop(name) for name in ("model", "request", "text") if name in fields}
    chosen = st.sets(st.sampled_from(sorted(fields)), max_size=3) if fields else st.just(())
    build = GetMessageClass(descriptor)
    return chosen.flatmap(
        lambda names: st.builds(build, **always, **{name: fields[name] for name in sorted(names)})
    )


@pytest.fixture(scope="module")
def channel(trained_store, tmp_path_factory):
    path = shutil.copytree(trained_store, tmp_path_factory.mktemp("any") / "store")
    republish(Store(path), "news", "news")
    with Server(path) as server, grpc.insecure_channel(server.address) as opened:
        yield opened
        assert server.process.poll() is None
        assert "ERROR" not in server.log()


def outcome(channel, method, request):
    replies = channel.unary_stream(f"/{SERVICE.full_name}/{method.name}")(request, timeout=60)
    try:
        next(replies)  # A watch may have no end.
    except grpc.RpcError as error:
        return error.code().name
    finally:
        replies.cancel()
    return "OK"


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_any_field_values(channel, method):
    examples = 300 if len(method.input_type.fields) > 5 else 60

    @settings(
        derandomize=True,
        max_examples=examples,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(messages(method.input_type))
    def check(request):
        assert outcome(channel, method, request.SerializeToString()) in EXPLAINED

    check()
    for garbage in (b"\xff\xff\xff", b"\x0a\x05ab"):
        assert outcome(channel, method, garbage) == "INVALID_ARGUMENT"

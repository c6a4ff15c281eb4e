import asyncio
import json
import queue
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import Server, topicserve, wait_until
from topicserve.v1.topics_pb2 import InferTopicsRequest
from topicserve.v1.topics_pb2_grpc import TopicServiceStub
from topicserve_client import (
    AsyncTopicClient,
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    TopicClient,
    UnauthenticatedError,
    UnavailableError,
)
from topicserve_core.errors import InvalidInput
from topicserve_server.settings import AccessSettings
from topicserve_server.transport.access import check_access
from topicserve_server.transport.rpc import SERVICE

READ, ADMIN = "secret-reader", "secret-admin"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pem")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    issued = {
        "server": authority.issue_cert("127.0.0.1"),
        "client": authority.issue_cert("client.test"),
        "stranger": trustme.CA().issue_cert("client.test"),
    }
    for name, certificate in issued.items():
        certificate.cert_chain_pems[0].write_to_path(folder / name)
        certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def collector():
    """A loopback OTLP endpoint, and the spans that reach it."""
    spans = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in resource.scope_spans[0].spans:
                    spans.put(span)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever).start()
        yield f"http://127.0.0.1:{http.server_port}", spans
        http.shutdown()


@pytest.fixture(scope="module")
def guarded(trained_store, pem, collector, tmp_path_factory):
    """With TLS, tokens, JSON logs of every call, and traces."""
    env = {
        "TOPICSERVE_READ_TOKENS": f"another, {READ}\n",
        "TOPICSERVE_ADMIN_TOKENS": ADMIN,
        "TOPICSERVE_LOG_FORMAT": "json",
        "TOPICSERVE_LOG_LEVEL": "debug",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector[0],
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    path = shutil.copytree(trained_store, tmp_path_factory.mktemp("guarded") / "store")
    with Server(path, "--tls-cert", pem / "server", "--tls-key", pem / "server.key", env=env) as up:
        yield up


@pytest.fixture
def channel(guarded, pem):
    credentials = grpc.ssl_channel_credentials((pem / "ca").read_bytes())
    with grpc.secure_channel(guarded.address, credentials) as opened:
        yield opened


@pytest.mark.parametrize("metadata", [(), [("authorization", "Bearer wrong")]])
def test_every_rpc_and_reflection_need_a_token_and_health_does_not(channel, metadata):
    paths = [f"/{SERVICE.full_name}/{method.name}" for method in SERVICE.methods]
    for path in [*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
        with pytest.raises(grpc.RpcError) as refused:
            list(channel.unary_stream(path)(b"", metadata=metadata))
        assert refused.value.code() is grpc.StatusCode.UNAUTHENTICATED, path
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_answers_a_reader(channel):
    ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [reply] = ask(iter([request]), metadata=[("authorization", f"bearer {READ}")])
    assert SERVICE.full_name in [service.name for service in reply.list_services_response.service]


def test_only_an_admin_changes_anything(guarded, pem):
    def connect(token):
        return TopicClient(guarded.address, token=token, ca_cert=pem / "ca")

    with connect(None) as nobody, connect(READ) as reader, connect(ADMIN) as admin:
        with pytest.raises(UnauthenticatedError, match="token="):
            nobody.infer_topics("news", ["hockey"])
        assert len(reader.infer_topics("news", ["hockey"] * 600)) == 600
        job = admin.fine_tune("news", rename_topics={"Sports": "Games"})
        for change in (
            lambda: reader.fine_tune("news", rename_topics={"Sports": "Games"}),
            lambda: reader.cancel_job(job.id),
            lambda: reader.promote("news", 1),
            lambda: reader.rollback("news"),
            lambda: reader.delete_model("news"),
            lambda: reader.prune("news"),
        ):
            with pytest.raises(PermissionDeniedError):
                change()
        updates = reader.get_job(job.id).watch()
        next(updates)
        threading.Timer(0.3, job.cancel).start()
        assert list(updates)[-1].state == "cancelled"
        with pytest.raises(FailedPreconditionError):
            admin.rollback("news")
    assert "secret" not in guarded.log() + guarded.metrics()


def test_a_call_is_logged_and_traced_under_its_request_id(guarded, channel, collector, pem):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    metadata = [
        ("authorization", f"Bearer {READ}"),
        ("x-request-id", "order-17"),
        ("traceparent", f"00-{trace_id}-b7ad6b7169203331-01"),
    ]
    request = InferTopicsRequest(model="news", documents=[{"text": "confidential hockey"}])
    TopicServiceStub(channel).InferTopics(request, metadata=metadata)
    with (
        TopicClient(guarded.address, token=READ, ca_cert=pem / "ca") as client,
        pytest.raises(NotFoundError) as failed,
    ):
        client.get_model("confidential")

    lines = {line.get("request_id"): line for line in map(json.loads, guarded.log().splitlines())}
    expected = {"method": "InferTopics", "code": "OK", "trace_id": trace_id, "level": "DEBUG"}
    assert expected.items() <= lines["order-17"].items()
    assert lines[failed.value.request_id]["code"] == "NOT_FOUND"
    assert "confidential" not in guarded.log()
    span = wait_until(lambda: (s := collector[1].get(timeout=30)).trace_id.hex() == trace_id and s)
    assert span.name == f"{SERVICE.full_name}/InferTopics"
    assert span.parent_span_id.hex() == "b7ad6b7169203331"


def test_mutual_tls_lets_in_only_its_authoritys_clients(store, pem):
    flags = ["--tls-cert", pem / "server", "--tls-key", pem / "server.key"]

    async def label(timeout, who=None, **options):
        if who:
            options |= {"client_cert": pem / who, "client_key": pem / f"{who}.key"}
        async with AsyncTopicClient(server.address, timeout=timeout, **options) as client:
            return (await client.infer_topics("news", ["hockey"]))[0].label

    with Server(store.objects.root, *flags, "--tls-client-ca", pem / "ca") as server:
        assert asyncio.run(label(30, "client", ca_cert=pem / "ca")) == "Sports"
        for options in ({}, {"ca_cert": pem / "ca"}, {"who": "stranger", "ca_cert": pem / "ca"}):
            with pytest.raises((UnavailableError, TimeoutError)):
                asyncio.run(label(0.3, **options))


def access(**given):
    unset = dict.fromkeys(("tls_cert", "tls_key", "tls_client_ca", "allow_unauthenticated"))
    return AccessSettings(**unset | {"read_tokens": (), "admin_tokens": ()} | given)


def test_a_wider_bind_needs_callers_to_be_known(pem):
    tls = {"tls_cert": pem / "server", "tls_key": pem / "server.key"}
    for enough in (
        {"read_tokens": (READ,)},
        {"allow_unauthenticated": True},
        tls | {"tls_client_ca": pem / "ca"},
    ):
        check_access(access(**enough), "0.0.0.0")
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InvalidInput, match="--allow-unauthenticated"):
            check_access(access(**tls), host)


def test_an_empty_list_of_tokens_does_not_open_the_server(trained_store, monkeypatch):
    monkeypatch.setenv("TOPICSERVE_HOST", "0.0.0.0")
    monkeypatch.setenv("TOPICSERVE_READ_TOKENS", " , ")
    result = topicserve("serve", "--store", trained_store)
    assert result.returncode == 1
    assert "--allow-unauthenticated" in result.stderr


def test_settings_that_cannot_work_are_named(pem):
    tls = {"tls_cert": pem / "server", "tls_key": pem / "server.key"}
    for settings, message in (
        ({"tls_client_ca": pem / "ca"}, "both --tls-cert and --tls-key"),
        (tls | {"tls_key": pem / "client.key"}, "its unencrypted key"),
        (tls | {"tls_client_ca": pem / "missing"}, "missing must hold PEM"),
        ({"read_tokens": (READ,), "admin_tokens": (READ,)}, "in both"),
    ):
        with pytest.raises(InvalidInput, match=message):
            check_access(access(**settings), "127.0.0.1")

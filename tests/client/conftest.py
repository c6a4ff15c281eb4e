"""Runs each test with both clients, and puts a relay that can misbehave before the real server."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from topicserve_client import AsyncJob, AsyncTopicClient, TopicClient


class Blocking:
    """Makes an async client or job look like a sync one, so that one test serves both."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        value = getattr(self._inner, name)
        return (lambda *a, **k: self._settle(value(*a, **k))) if callable(value) else value

    def _settle(self, value):
        if inspect.iscoroutine(value):
            value = self._runner.run(value)
        if isinstance(value, AsyncIterator):
            return self._iterate(value)
        return Blocking(value, self._runner) if isinstance(value, AsyncJob) else value

    def _iterate(self, items):
        async def step():
            return await anext(items, None)

        while (item := self._runner.run(step())) is not None:
            yield self._settle(item)


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients of one kind, and closes them after the test."""
    clients = []

    def connect(target, **options):
        if request.param == "sync":
            clients.append(TopicClient(target, **options))
        else:
            clients.append(Blocking(AsyncTopicClient(target, **options), runner))
        return clients[-1]

    with asyncio.Runner() as runner:
        yield connect
        for client in clients:
            client.close()


class Relay(grpc.GenericRpcHandler):
    """Passes calls to a real server and records them. It stops and starts in milliseconds."""

    def __init__(self, upstream):
        self.calls = []  # (method, request bytes)
        # Given the method and the context, to delay or abort a call.
        self.before = self.after = lambda method, context: None
        self.target = "127.0.0.1:0"
        self._upstream = grpc.insecure_channel(upstream, [("grpc.max_receive_message_length", -1)])
        self._timer = None
        self.start()

    def start(self):
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(8), [self], options=options)
        self.target = f"127.0.0.1:{self._server.add_insecure_port(self.target)}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def restart(self, after):
        self.stop()
        self._timer = threading.Timer(after, self.start)
        self._timer.start()

    def close(self):
        if self._timer:
            self._timer.join()
        self.stop()
        self._upstream.close()

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def unary(request, context):
            self.calls.append((method, request))
            self.before(method, context)
            try:
                reply = self._upstream.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            self.after(method, context)
            return reply

        def stream(request, context):
            self.calls.append((method, request))
            self.before(method, context)
            replies = self._upstream.unary_stream(details.method)(request)
            context.add_callback(replies.cancel)
            yield from replies

        if method == "WatchJob":
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)


@pytest.fixture
def relay(server):
    running = Relay(server.address)
    yield running
    running.close()


@pytest.fixture
def sdk(connect, relay):
    """A client of each kind in turn, whose calls the relay records."""
    return connect(relay.target)

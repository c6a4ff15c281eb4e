"""Runs each test with both clients, and puts a relay that can misbehave before the real server."""

import asyncio
import inspect
from collections.abc import AsyncIterator

import pytest

from tests.client.relay import Relay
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


@pytest.fixture
def relay(server):
    with Relay(server.address) as running:
        yield running


@pytest.fixture
def sdk(connect, relay):
    """A client of each kind in turn, whose calls the relay records."""
    return connect(relay.target)

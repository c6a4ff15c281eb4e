"""A connection to each process of a server, so that one client can keep them all busy.

The kernel gives each new connection to a process at random. A server of several says in each
reply which one answered, and the pool opens connections until it has met them all.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from topicserve.v1.topics_pb2_grpc import TopicServiceStub

_CONNECTIONS_PER_PROCESS = 6
_MAX_CONNECTIONS = 64


class PooledChannel:
    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self.stub: Any = TopicServiceStub(channel)
        # The id of the server process that last answered. Until one has, it counts as a new one.
        self.process: object = self


class Pool:
    """Safe to share between threads."""

    def __init__(self, open_channel: Callable[[], Any]) -> None:
        self._open_channel = open_channel
        self.channels = [PooledChannel(open_channel())]
        self._processes = 1
        self._turn = 0
        self._lock = threading.Lock()

    def pick(self) -> PooledChannel:
        if self._processes == 1:
            return self.channels[0]
        with self._lock:
            choices = list({pooled.process: pooled for pooled in self.channels}.values())
            if len(choices) < self._processes:
                limit = min(self._processes * _CONNECTIONS_PER_PROCESS, _MAX_CONNECTIONS)
                if len(self.channels) < limit:
                    self.channels.append(PooledChannel(self._open_channel()))
                    return self.channels[-1]
                choices = self.channels  # One of them may have reconnected to a missing process.
            self._turn += 1
            return choices[self._turn % len(choices)]

    def record_process(
        self, pooled: PooledChannel, trailers: Iterable[tuple[str, Any]] | None
    ) -> None:
        for key, value in trailers or ():
            if key == "topicserve-process":
                pooled.process, _, count = value.partition("/")
                self._processes = int(count)

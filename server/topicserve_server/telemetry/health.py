"""The standard gRPC health service, with a name for each model. docs/operations.md lists them."""

from collections.abc import Set

from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckResponse

from topicserve.v1 import topics_pb2

_SERVICE = topics_pb2.DESCRIPTOR.services_by_name["TopicService"].full_name


class Health(health.aio.HealthServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._serving: dict[str, bool] = {}

    async def update(self, answering: Set[str], failing: Set[str]) -> None:
        """`failing` models have a live version that does not load. An older one may answer."""
        # A broken model takes no other out of service, and an empty store is no fault.
        ready = bool(answering or not failing)
        serving = {"": ready, _SERVICE: ready, "liveness": True, "models": not failing}
        serving |= {f"models/{name}": name in answering for name in answering | failing}
        before, self._serving = self._serving, serving
        for name, is_up in serving.items() - before.items():
            status = HealthCheckResponse.SERVING if is_up else HealthCheckResponse.NOT_SERVING
            await self.set(name, status)
        for name in before.keys() - serving.keys():
            await self.set(name, HealthCheckResponse.SERVICE_UNKNOWN)

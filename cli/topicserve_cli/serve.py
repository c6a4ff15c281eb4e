"""topicserve serve"""

from typing import Annotated

from cyclopts import Parameter, validators

from topicserve_cli.display import start_logging
from topicserve_cli.options import DEFAULT_STORE, DeviceOption, StoreOption

_Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65_535))]


def serve(
    *,
    store: StoreOption = DEFAULT_STORE,
    host: Annotated[str, Parameter(env_var="TOPICSERVE_HOST")] = "127.0.0.1",
    port: Annotated[_Port, Parameter(env_var="TOPICSERVE_PORT")] = 50051,
    metrics_port: Annotated[_Port, Parameter(env_var="TOPICSERVE_METRICS_PORT")] = 9464,
    device: DeviceOption = "auto",
    allow_unauthenticated: Annotated[
        bool, Parameter(env_var="TOPICSERVE_ALLOW_UNAUTHENTICATED")
    ] = False,
) -> None:
    """Serve the store's models over gRPC.

    Parameters
    ----------
    host
        The address of both ports. Any but a loopback address needs --allow-unauthenticated.
    port
        The gRPC port. With 0 a free one is taken, and logged.
    metrics_port
        The port of Prometheus's /metrics. With 0 a free one is taken, and logged.
    allow_unauthenticated
        Listen beyond this machine, although callers are not authenticated.
    """
    # Imported late, so that --help need not wait for spaCy.
    from topicserve_server.app import ServerSettings
    from topicserve_server.app import serve as run_server

    start_logging()
    run_server(ServerSettings(store, host, port, metrics_port, device, allow_unauthenticated))

"""topicserve health"""

import socket
import ssl
from pathlib import Path
from typing import Annotated, Any

import grpc
from cyclopts import Parameter
from grpc_health.v1 import health_pb2, health_pb2_grpc

from topicserve_core.errors import Unavailable

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def health(
    *,
    service: str = "",
    host: Annotated[str, Parameter(env_var="TOPICSERVE_HOST")] = "127.0.0.1",
    port: Annotated[int, Parameter(env_var="TOPICSERVE_PORT")] = 50051,
    tls_cert: Annotated[
        Path | None, Parameter(env_var=("TOPICSERVE_HEALTH_CERT", "TOPICSERVE_TLS_CERT"))
    ] = None,
    tls_key: Annotated[
        Path | None, Parameter(env_var=("TOPICSERVE_HEALTH_KEY", "TOPICSERVE_TLS_KEY"))
    ] = None,
    timeout: float = 5,
) -> None:
    """Exit with 0 if the server is serving, and with 1 if not.

    It reads the server's own variables, so in the server's container it needs no flags. It sends
    no token, and does not check who the server is.

    Parameters
    ----------
    service
        The health name to check. By default it fails only if no model loads; `models` fails if
        any does not, `models/NAME` if that one cannot answer, and `liveness` for no model.
    tls_cert
        Use TLS, and show this certificate to a server that asks for one.
    tls_key
        Its private key.
    timeout
        The seconds to wait for an answer.
    """
    host = _LOOPBACK.get(host, host)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    options = [("grpc.enable_http_proxy", 0)]
    try:
        if tls_cert:
            certificate, name = _identity((host, port), timeout)
            own = (tls_key.read_bytes(), tls_cert.read_bytes()) if tls_key else ()
            credentials = grpc.ssl_channel_credentials(certificate.encode(), *own)
            naming = ("grpc.ssl_target_name_override", name)
            channel = grpc.secure_channel(target, credentials, [*options, naming])
        else:
            channel = grpc.insecure_channel(target, options)
        with channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            reply, models = (
                check(health_pb2.HealthCheckRequest(service=name), timeout=timeout)
                for name in (service, "models")
            )
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.NOT_FOUND:
            raise Unavailable(f"{target} has no health name {service or 'models'!r}.") from None
        raise Unavailable(f"{target} did not answer: {error.details()}") from None
    except OSError as error:
        raise Unavailable(f"Cannot check {target}: {error}") from None
    if reply.status != reply.SERVING:
        raise Unavailable(f"{target} is not serving{service and f' {service}'}.")
    caveat = (
        "" if models.status == models.SERVING else ", but its log names a model that does not load"
    )
    print(f"{target} is serving{caveat}.")


def _identity(address: tuple[str, int], timeout: float) -> tuple[str, str]:
    """The server's certificate and a name in it, since gRPC cannot be told to skip its check.

    The certificate's file will not do: it may have been renewed since the server read it.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    context.check_hostname = False

    def shown(*, binary: bool) -> Any:
        with context.wrap_socket(socket.create_connection(address, timeout)) as connection:
            return connection.getpeercert(binary)

    context.verify_mode = ssl.CERT_NONE
    certificate = ssl.DER_cert_to_PEM_cert(shown(binary=True))
    # Python decodes a certificate only once it has verified it.
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    fields = shown(binary=False)
    names = [n for kind, n in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [name for part in fields["subject"] for kind, name in part if kind == "commonName"]
    return certificate, next(iter(names), address[0]).replace("*", "any")

"""Who may call: TLS, client certificates and bearer tokens."""

import hashlib
import ipaddress
import logging
import re
import ssl

import grpc

from topicserve_core.errors import InvalidInput, NotAllowed, Unauthenticated
from topicserve_server.settings import AccessSettings

_log = logging.getLogger(__name__)

_ADMIN_METHODS = {
    "FineTune",
    "CancelJob",
    "PromoteVersion",
    "RollbackModel",
    "DeleteModel",
    "PruneModel",
}


def check_access(settings: AccessSettings, host: str) -> None:
    """Refuse settings that cannot work, or that would leave the server open by accident."""
    tokens = (*settings.read_tokens, *settings.admin_tokens)
    if not all(re.fullmatch(r"[!-~]+", token) for token in tokens):
        raise InvalidInput("A token must be printable ASCII.")
    if set(settings.read_tokens) & set(settings.admin_tokens):
        raise InvalidInput("A token is in both --read-tokens and --admin-tokens. Choose one.")
    _check_tls(settings)
    if _is_loopback(host):
        return
    if not (tokens or settings.tls_client_ca or settings.allow_unauthenticated):
        raise InvalidInput(
            f"--host {host} would let anyone who can reach it read and change your models. Set "
            "--read-tokens and --admin-tokens, or --tls-client-ca. If the network itself is "
            "protected, add --allow-unauthenticated."
        )
    if tokens and not settings.tls_cert:
        _log.warning("Tokens cross the network unencrypted, unless a proxy adds TLS")


def tls_credentials(settings: AccessSettings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    identity = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([identity], authority, authority is not None)


class Tokens:
    """Kept and looked up as digests, so that the time taken says nothing of a token."""

    def __init__(self, settings: AccessSettings) -> None:
        self._is_admin = {_digest(token): False for token in settings.read_tokens}
        self._is_admin |= {_digest(token): True for token in settings.admin_tokens}
        self.required = bool(self._is_admin)

    def check(self, method: str, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated(
                "This server needs a token: give the SDK token=, or send the metadata "
                "'authorization: Bearer TOKEN'."
            )
        if (is_admin := self._is_admin.get(_digest(token.strip()))) is None:
            raise Unauthenticated("This server does not know the token.")
        if method in _ADMIN_METHODS and not is_admin:
            raise NotAllowed(f"{method} needs an admin token, and this one can only read.")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _check_tls(settings: AccessSettings) -> None:
    """gRPC would report a bad file only as a port that it cannot listen on."""
    if not (settings.tls_cert or settings.tls_key or settings.tls_client_ca):
        return
    if not (settings.tls_cert and settings.tls_key):
        raise InvalidInput("TLS needs both --tls-cert and --tls-key.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise InvalidInput(
            f"{settings.tls_cert} and {settings.tls_key} must be a PEM certificate and its "
            f"unencrypted key: {error}"
        ) from None
    if settings.tls_client_ca:
        try:
            context.load_verify_locations(settings.tls_client_ca)
        except OSError as error:
            raise InvalidInput(
                f"{settings.tls_client_ca} must hold PEM certificates: {error}"
            ) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

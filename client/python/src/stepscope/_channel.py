"""The way to the server: its address, and how each end proves itself to the other."""

import codecs
import os
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

_OPTIONS = [
    # A job's `http_proxy` is meant for its downloads.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # As the other clients: the server allows a ping every 5 s.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_TRUE = ("1", "true", "t", "yes", "y")
_FALSE = ("", "0", "false", "f", "no", "n")


class Credentials(TypedDict, total=False):
    """The keywords for a server with tokens or TLS.

    What is left out comes from the variable of its name: $STEPSCOPE_TOKEN, $STEPSCOPE_TLS_CA and
    so on. Files may be replaced while a job runs.

    Attributes:
        token: a bearer token.
        token_file: or else a file that holds one.
        tls: whether to use TLS. Each of the PEM files below turns it on too.
        tls_ca: who may have signed the server's certificate; else the usual public roots.
        tls_client_cert: for mutual TLS, with `tls_client_key`.
    """

    token: str | None
    token_file: str | os.PathLike[str] | None
    tls: bool
    tls_ca: str | os.PathLike[str] | None
    tls_client_cert: str | os.PathLike[str] | None
    tls_client_key: str | os.PathLike[str] | None


@dataclass(frozen=True)
class Target:
    """A server and the credentials for it, with the environment's defaults filled in."""

    server: str
    token: str = field(repr=False)
    token_file: str
    tls: bool
    tls_ca: str
    tls_client_cert: str
    tls_client_key: str


def find_target(server: str | None, credentials: Credentials) -> Target:
    if unknown := sorted(credentials.keys() - Credentials.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given: dict[str, Any] = dict(credentials)
    has_token = given.get("token") or given.get("token_file")

    def value(name: str) -> str:
        overridden = has_token and name.startswith("token")
        default = "" if overridden else os.environ.get(f"STEPSCOPE_{name.upper()}", "")
        return str(given.get(name) or default)

    # The job may change its directory later.
    token_file, ca, certificate, key = (
        value(name) and os.path.abspath(value(name))
        for name in ("token_file", "tls_ca", "tls_client_cert", "tls_client_key")
    )
    if bool(certificate) != bool(key):
        raise ValueError("tls_client_cert and tls_client_key go together")
    if value("tls").lower() not in _TRUE + _FALSE:
        raise ValueError("STEPSCOPE_TLS should be 1 or 0")
    tls = value("tls").lower() in _TRUE or bool(ca or certificate)
    return Target(_find_address(server), value("token"), token_file, tls, ca, certificate, key)


def _find_address(server: str | None) -> str:
    address = (server or os.environ.get("STEPSCOPE_SERVER", "")).strip() or "127.0.0.1:7420"
    # gRPC would take a URL for a host's name, assume port 443, and wrap 65536.
    match = re.fullmatch(r"(?!https?://).*:([0-9]{1,5})", address)
    if not match or not 0 < int(match[1]) < 65536:
        source = "server" if server else "STEPSCOPE_SERVER"
        raise ValueError(f"{source} should be HOST:PORT, such as 127.0.0.1:7420, not {address!r}")
    return address


class CredentialsError(Exception):
    """A token or a file cannot be used. The message never holds the token."""


class Channel:
    """Reads the files for each call, and connects anew when those of TLS have changed."""

    def __init__(self, target: Target, *, has_small_replies: bool = False) -> None:
        self._target = target
        # The pings that size a window for large replies cost a fifth of a small call.
        self._options = [*_OPTIONS, ("grpc.http2.bdp_probe", int(not has_small_replies))]
        self._open: tuple[list[bytes | None], Any] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Channel"], tuple[Target]]:
        return Channel, (self._target,)

    def call(self, path: str, request: bytes, timeout_s: float) -> bytes:
        """Makes a unary call, from any thread. May raise CredentialsError or grpc.RpcError."""
        # A process that only pushes never loads gRPC: see _relay.py.
        import grpc

        target = self._target
        metadata = self._metadata()
        files = target.tls_ca, target.tls_client_key, target.tls_client_cert
        pems = [_read(file) if file else None for file in files]
        with self._lock:
            current = self._open
            if current is None or current[0] != pems:
                if target.tls:
                    _check_pems(target)
                    tls = grpc.ssl_channel_credentials(*pems)
                    channel = grpc.secure_channel(target.server, tls, self._options)
                else:
                    channel = grpc.insecure_channel(target.server, self._options)
                current = self._open = (pems, channel)
        return bytes(current[1].unary_unary(path)(request, timeout=timeout_s, metadata=metadata))

    def close(self) -> None:
        if self._open:
            self._open[1].close()

    def _metadata(self) -> list[tuple[str, str]]:
        token, path = self._target.token, self._target.token_file
        if not token and not path:
            return []
        source = "the token" if token else path
        token = (token or _read(path).decode(errors="replace")).strip()
        if not (0 < len(token) <= 4096 and all("!" <= letter <= "~" for letter in token)):
            raise CredentialsError(
                f"{source} should be one word of ASCII, as `stepscope token` printed it"
            )
        return [("authorization", f"Bearer {token}")]


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise CredentialsError(f"cannot read {path}: {error.strerror}") from None


def _check_pems(target: Target) -> None:
    """gRPC would say only that it failed to make a handshaker."""
    import ssl

    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    key, certificate = target.tls_client_key, target.tls_client_cert
    try:
        for path in filter(None, (target.tls_ca, certificate)):
            problem = f"{path} has no PEM certificate"
            trial.load_verify_locations(path)
        if key:
            problem = f"{key} is not the key of {certificate}, or is encrypted"
            trial.load_cert_chain(certificate, key, password="")
    except OSError:
        raise CredentialsError(problem) from None

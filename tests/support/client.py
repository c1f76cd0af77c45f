"""A plain gRPC client, which shares no code with the server or its push library."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import grpc
from google.protobuf import wrappers_pb2
from google.protobuf.message_factory import GetMessageClass

from tests.support import pb

TIMEOUT_S = 60.0

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # Each client has a connection of its own, which follows a restarted server quickly.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_HEALTH_STATUSES = ["UNKNOWN", "SERVING", "NOT_SERVING"]


class Client:
    """Every RPC is a method that takes its request's fields: `client.ListModels(page_size=5)`."""

    def __init__(self, address: str, token: str | None = None, tls: Any = None) -> None:
        """`tls` is from `grpc.ssl_channel_credentials`."""
        if tls:
            self.channel = grpc.secure_channel(address, tls, _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(address, _OPTIONS)
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in pb.METHODS:
            raise AttributeError(f"stepscope.v1 has no RPC {name}")
        request_class = GetMessageClass(pb.METHODS[name].input_type)
        return lambda **fields: self.call(name, request_class(**fields))

    def call(self, name: str, request: Any, timeout_s: float = TIMEOUT_S, **options: Any) -> Any:
        """Calls an RPC with a message or its bytes, or an iterator of those for a stream."""
        method = pb.METHODS[name]
        if method.client_streaming:
            make_stub = self.channel.stream_stream
        elif method.server_streaming:
            make_stub = self.channel.unary_stream
        else:
            make_stub = self.channel.unary_unary
        stub = make_stub(
            f"/{method.containing_service.full_name}/{name}",
            request_serializer=_serialize,
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )
        return stub(request, timeout=timeout_s, metadata=self._metadata, **options)

    def push_all(self, requests: Iterable[Any], **options: Any) -> list[Any]:
        """Sends the requests on one stream, half-closes it and returns the acknowledgements."""
        return list(self.call("PushStream", iter(requests), **options))

    def health(self, service: str = "") -> str:
        """The health service's answer, such as "SERVING"."""
        # Its request and reply have the wire layout of these wrappers.
        check = self.channel.unary_unary(
            "/grpc.health.v1.Health/Check",
            request_serializer=_serialize,
            response_deserializer=wrappers_pb2.Int32Value.FromString,
        )
        reply = check(wrappers_pb2.StringValue(value=service), timeout=TIMEOUT_S)
        return _HEALTH_STATUSES[int(reply.value)]


def _serialize(request: Any) -> bytes:
    return request if isinstance(request, bytes) else bytes(request.SerializeToString())

"""The messages of stepscope.v1, in a pool of their own.

Generated `_pb2` modules would tie the package to a range of protobuf versions, and share the
default pool with the framework.
"""

import functools
import pkgutil
from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    descriptors = pkgutil.get_data("stepscope", "descriptors.binpb") or b""
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


@functools.cache
def message(name: str) -> Any:
    """The class of a message, such as "PushRequest"."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"stepscope.v1.{name}"))


def rpc_path(name: str) -> str:
    """Where an RPC, such as "Push", is served."""
    for service in ("IngestService", "QueryService", "AdminService"):
        if name in _pool().FindServiceByName(f"stepscope.v1.{service}").methods_by_name:
            return f"/stepscope.v1.{service}/{name}"
    raise ValueError(f"Stepscope has no RPC named {name!r}")


def timestamp(epoch_ns: int) -> dict[str, int]:
    return {"seconds": epoch_ns // 1_000_000_000, "nanos": epoch_ns % 1_000_000_000}


def has_any(name: str, fields: Iterable[str], serialized: bytes) -> bool:
    """Whether a message of that name has one of these fields. Their values are not parsed."""
    numbers = {message(name).DESCRIPTOR.fields_by_name[field].number for field in fields}
    try:
        present = UnknownFieldSet(empty_pb2.Empty.FromString(serialized))
    except DecodeError:
        return False
    return any(present[index].field_number in numbers for index in range(len(present)))


def embed(outer: str, field: str, serialized: bytes) -> bytes:
    """The bytes that, added to an `outer` message's, set its `field`. Nothing is parsed."""
    prefix = bytearray()
    for number in (
        message(outer).DESCRIPTOR.fields_by_name[field].number << 3 | 2,
        len(serialized),
    ):
        while number > 0x7F:
            prefix.append(number & 0x7F | 0x80)
            number >>= 7
        prefix.append(number)
    return bytes(prefix) + serialized

"""Between messages and plain Python values."""

import dataclasses
import functools
import os.path
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from stepscope import _protos, replies
from stepscope._rows import Rows

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# The command line's words, where they differ from the API's.
_SYNONYMS = {"GroupBy": {"scope": "name_scope", "class": "device_class"}}


@functools.cache
def _words(enum: Any) -> dict[int, str]:
    """{1: "host", 2: "device"} for Side. The unspecified value has no word."""
    prefix = os.path.commonprefix([value.name for value in enum.values])
    return {
        value.number: value.name.removeprefix(prefix).lower() for value in list(enum.values)[1:]
    }


def to_message(name: str, fields: Mapping[str, Any]) -> Any:
    """Takes datetimes for timestamps, words for enums and None for what is unset."""
    message_class = _protos.message(name)
    values = {}
    for key, value in fields.items():
        field = message_class.DESCRIPTOR.fields_by_name.get(key)
        if field is None:
            raise TypeError(f"unexpected keyword {key!r}: {name} has no such field")
        if isinstance(value, datetime):
            since_epoch = value.astimezone(timezone.utc) - _EPOCH
            value = _protos.timestamp(since_epoch // timedelta(microseconds=1) * 1000)
        elif field.enum_type and isinstance(value, str):
            numbers = {word: number for number, word in _words(field.enum_type).items()}
            for synonym, word in _SYNONYMS.get(field.enum_type.name, {}).items():
                numbers[synonym] = numbers[word]
            if value not in numbers:
                raise ValueError(f"{key} must be one of {list(numbers)}, not {value!r}")
            value = numbers[value]
        elif isinstance(value, Mapping) and not field.message_type.GetOptions().map_entry:
            value = to_message(field.message_type.name, value)
        elif isinstance(value, str) and not isinstance(getattr(message_class(), key), str):
            # Protobuf would take each of its characters for a name.
            raise TypeError(f"{key} cannot be a string, as {value!r} is")
        values[key] = value
    return message_class(**values)


def from_message(message: Any) -> Any:
    """The dataclass in `replies` that has the message's name."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        return _EPOCH + timedelta(seconds=message.seconds, microseconds=message.nanos // 1000)
    reply_class = getattr(replies, descriptor.name)
    return reply_class(*(_value(message, field) for field in _fields(descriptor)))


@functools.cache
def _fields(descriptor: Any) -> list[Any]:
    kept = dataclasses.fields(getattr(replies, descriptor.name))
    return [descriptor.fields_by_name[field.name.removesuffix("_")] for field in kept]


def _value(message: Any, field: Any) -> Any:
    value = getattr(message, field.name)
    if field.has_presence and not message.HasField(field.name):
        return None
    if field.enum_type:
        words = _words(field.enum_type)
        if isinstance(value, int):
            return words.get(value)
        return [words[number] for number in value if number in words]
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, Sequence):
        return from_message(value)
    if field.message_type:
        return Rows(getattr(replies, field.message_type.name), map(from_message, value))
    return list(value)

"""What a block of store format 1 must hold in format 2, worked out apart from the server."""

import subprocess
from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from tests.support.paths import ROOT

_PROTOC = ["protoc", "--descriptor_set_out=/dev/stdout", "service/tables/rows.proto"]
_FILES = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(_PROTOC, cwd=ROOT))
_ROWS = message_factory.GetMessages(list(_FILES.file))

type Fields = dict[str, Any]


class Reader:
    def __init__(self, values: bytes) -> None:
        self.rest = values

    def unsigned(self) -> int:
        size = next(i for i, byte in enumerate(self.rest) if byte < 0x80) + 1
        digits, self.rest = self.rest[:size], self.rest[size:]
        return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(digits))

    def signed(self) -> int:
        value = self.unsigned()
        return (value >> 1) ^ -(value & 1)

    def rounded(self) -> int:
        value = self.unsigned()
        assert value & 3 == 0, "no fixture has a wide or negative one"
        return (value >> 4) * (1, 10**3, 10**6, 10**12)[value >> 2 & 3]

    def text(self) -> bytes:
        size = self.unsigned()
        text, self.rest = self.rest[:size], self.rest[size:]
        return text

    def optional[T](self, read: Callable[[], T]) -> T | None:
        return read() if self.unsigned() else None

    def several[T](self, read: Callable[[], T]) -> list[T]:
        return [read() for _ in range(self.unsigned())]

    def activity(self) -> Fields:
        counts = {name: self.unsigned() for name in ("traced_steps", "timed_steps")}
        times = ("first_time_us", "last_time_us", "last_push_us")
        return counts | {name: self.signed() for name in times}

    def newest(self) -> Fields:
        return {"value": self.text(), "time_us": self.signed()}

    def key(self) -> Fields:
        return {
            "time_us": self.signed(),
            "number": self.optional(self.signed),
            "worker": self.text(),
            "sequence": self.unsigned(),
            "serial": self.unsigned(),
        }

    def figures(self) -> Fields:
        return {
            "duration_ps": self.rounded(),
            "busy_ps": [self.rounded() for _ in range(4)],
            "overlap_ps": self.rounded(),
            "devices": [self.unsigned(), self.unsigned()],
            "summed_idle_ps": [self.rounded(), 0, self.rounded(), 0],
            "peak_memory_bytes": self.optional(self.signed),
            "op_set_hash": self.unsigned(),
        }

    def timing(self) -> Fields:
        return {
            "after_key_us": self.unsigned(),
            "number": self.optional(self.signed),
            "duration_ps": self.rounded(),
            "examples": self.optional(self.signed),
        }

    def run(self) -> Fields:
        names = ["next_serial", "chunks", "folds", "reload_below_serial", "folded_below_serial"]
        return {name: self.signed() for name in [*names, "unfolded_weight", "workers"]} | {
            "activity": self.activity(),
            "device": self.newest(),
            "device_changed": bool(self.unsigned()),
        }

    def worker(self) -> Fields:
        return {
            "id": self.signed(),
            "activity": self.activity(),
            "last_step": self.optional(self.signed),
            "device": self.newest(),
            "labels": self.several(lambda: {"key": self.text(), "newest": self.newest()}),
            "traced_warmup": self.optional(self.key),
            "timed_warmup": self.optional(self.key),
        }

    def sequences(self) -> Fields:
        return {
            "forgotten_below": self.unsigned(),
            "spans": self.several(lambda: {"gap": self.unsigned(), "length": self.unsigned()}),
        }

    def head(self) -> Fields:
        return {
            "key": self.key(),
            "figures": self.optional(self.figures),
            "timings": self.several(self.timing),
        }


# By table and column: the blocks that became messages.
_MESSAGES = {
    ("runs", "state"): ("Run", Reader.run),
    ("workers", "state"): ("Worker", Reader.worker),
    ("streams", "sequences"): ("Sequences", Reader.sequences),
    ("records", "head"): ("RecordHead", Reader.head),
}
BLOCK_COLUMNS = {"state", "sequences", "head", "events", "data"}


def content_of_old(table: str, column: str, block: bytes) -> Any:
    """A block of format 1, as a message of rows.proto or else as its values."""
    if (table, column) not in _MESSAGES:
        # A summary has gained a list at its start, which is empty.
        return b"\0" * (table in ("summaries", "calculators")) + block[:-4]
    name, read = _MESSAGES[table, column]
    reader = Reader(block[:-4])
    message = _ROWS[f"stepscope.rows.{name}"](**read(reader))
    assert not reader.rest
    return message


def content_of_new(table: str, column: str, block: bytes) -> Any:
    """The same of a block of format 2."""
    assert block[:1] in (b"\x02", b"")
    if (table, column) not in _MESSAGES:
        return block[1:-4]
    reader = Reader(block[1:-4])
    message = _ROWS[f"stepscope.rows.{_MESSAGES[table, column][0]}"].FromString(reader.text())
    assert not reader.rest
    return message

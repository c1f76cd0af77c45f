"""Memory that a job shares with its relay, which can read it while the job holds the GIL."""

import contextlib
import enum
import mmap
import os
import pickle
import struct
import tempfile
import zlib
from typing import Any, NamedTuple


class Patience(enum.IntEnum):
    """For how long a worker may be still."""

    ORDINARY = 0
    # It waits for peers. As ORDINARY, but what it learns there says nothing of its own code.
    WAITING = 1
    LONG = 2
    ENDLESS = 3


# Indexes of `Board.times`, which are of the monotonic clock. The relay writes only the last three.
ENDED_AT, MOVED_AT, LONGEST_S = range(3)
# Indexes of `Board.counts`. MOVED_AT and LAST_PATIENCE are of whichever hook did something last.
STEPS, STEP, THREAD, PATIENCE, LAST_PATIENCE, IS_MUTED = range(6)
# The native id of the thread that takes stacks, and how often any of the hook's has had the GIL.
WITNESS_ID, GIL_TURNS = 6, 7
# One more than the status that `os._exit` was called with.
EXIT_STATUS = 8


class Slot(NamedTuple):
    start: int
    size: int


PHASE, LOOPS, ENDING = Slot(256, 1792), Slot(2048, 30720), Slot(32768, 32768)
_SIZE = ENDING.start + ENDING.size
_HEAD = struct.Struct("<II")  # A value's size and checksum.
_CLOSE_ON_EXEC = 1


def nameless_file(label: str) -> int:
    """In memory on Linux, where /proc shows its label."""
    # Conda's Python has no `os.memfd_create`.
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        if (number := int(ctypes.CDLL(None).memfd_create(label.encode(), _CLOSE_ON_EXEC))) >= 0:
            return number
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def new_file() -> int:
    """For a board. It is filled now, since a store into a hole on a full disk would be fatal."""
    file = nameless_file("stepscope-board")
    os.write(file, bytes(_SIZE))
    return file


class Board:
    """It takes no lock. A number is one store, and a larger value has a checksum."""

    def __init__(self, file: int) -> None:
        self._memory = mmap.mmap(file, _SIZE)
        self.times = memoryview(self._memory)[:128].cast("d")
        self.counts = memoryview(self._memory)[128:256].cast("q")
        self._last_read: dict[Slot, Any] = {}

    def count_turn(self) -> None:
        """Tells the relay that the calling thread has the GIL."""
        self.counts[GIL_TURNS] += 1

    def write(self, slot: Slot, value: object) -> None:
        """A value that is too large is lost."""
        data = pickle.dumps(value)
        data = _HEAD.pack(len(data), zlib.crc32(data)) + data
        if len(data) <= slot.size:
            self._memory[slot.start : slot.start + len(data)] = data

    def read(self, slot: Slot) -> Any:
        """None at first. While a value is being written, the one before."""
        size, checksum = _HEAD.unpack_from(self._memory, slot.start)
        start = slot.start + _HEAD.size
        data = self._memory[start : start + size]
        if size and zlib.crc32(data) == checksum:
            self._last_read[slot] = pickle.loads(data)
        return self._last_read.get(slot)

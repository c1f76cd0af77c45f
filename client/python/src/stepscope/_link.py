"""The socket between a job and its relay's heart, and what they say on it.

Unlike a pipe's, its bytes do not count as the job's reading and writing.
"""

import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from stepscope._places import Stack

_SIZE = struct.Struct("<Q")
# The heart asks for a Look with one of the first two. The last says that the ending has left.
LOOK, LOOK_AND_DUMP, DONE = b"l", b"d", b"."


class Setup(NamedTuple):
    """The job's first word. The board's file and those of `_dumps.Files` come with it."""

    pid: int
    source: bytes  # A PushRequest that has only that.
    rank: int
    launched_at: float
    flush_timeout_s: float
    is_interactive: bool
    libraries: tuple[str, ...]


class Look(NamedTuple):
    """What the job's threads are doing."""

    # The training thread's, as seen in a short burst, the newest last.
    samples: Sequence[Stack] = ()
    name: str = "training thread"
    others: Sequence[tuple[str, Stack]] = ()
    native_id: int | None = None
    # It changes when a batch is fetched, or a device or a collective finishes.
    progress: object = None
    is_on_waiting_line: bool = False
    dumps: Sequence[bytes] | None = None
    holds_gil: bool = False
    # The name and stack of the loader's worker that the training thread waits for.
    loader: tuple[str, Stack] | None = None


def send(link: socket.socket, word: Setup | Look, files: Sequence[int] = ()) -> None:
    data = pickle.dumps(word)
    if files:
        socket.send_fds(link, [b"."], files)
    link.sendall(_SIZE.pack(len(data)) + data)


def receive_files(link: socket.socket) -> list[int]:
    """Those that come before a word. Empty if the job has ended."""
    return socket.recv_fds(link, 1, 8)[1]


class Reader:
    """Never waits for the rest of a word, since the job may lose the GIL in the middle of one."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link
        self._data = bytearray()

    def read(self) -> Any:
        """None unless that completes a word. May raise EOFError."""
        try:
            part = self._link.recv(1 << 20)
        except ConnectionError:
            part = b""
        if not part:
            raise EOFError
        self._data += part
        # A word comes only when asked for, so none follows.
        if len(self._data) <= _SIZE.size or (
            len(self._data) < _SIZE.size + _SIZE.unpack_from(self._data)[0]
        ):
            return None
        data, self._data = self._data, bytearray()
        return pickle.loads(data[_SIZE.size :])

"""Stacks by faulthandler, which needs no GIL.

It reads frames without a lock, and so can crash a process whose Python code is running. It is
asked only once a thread has failed to get the GIL, and by SIGTERM, which ends the process anyway.
"""

import contextlib
import faulthandler
import os
import re
import signal
import time
from pathlib import Path
from typing import NamedTuple

from stepscope import _board, _places
from stepscope._places import Frame, Stack

_THREAD = re.compile(r"(?:Current thread|Thread) 0x([0-9a-f]+)|Stack \(")
_FRAME = re.compile(r'  File "(.*)", line (\d+|\?\?\?) in (.*)')
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")
_MOST_BYTES = 4 << 20
_WAIT_S = 1.0
_QUIET_S = 0.02


class Files(NamedTuple):
    """Where faulthandler writes. Unlike a pipe, a file never makes it wait."""

    asked: int
    terminated: int


_files: Files | None = None
_are_inherited = False


def files() -> Files:
    """This process's. The first call installs the handlers, unless the signals are in use."""
    global _files, _are_inherited
    if _files is None:
        _files = Files(_new_file(), _new_file())
        # By default SIGURG is ignored, so one that comes after the handler has gone is harmless.
        if _is_unused(signal.SIGURG):
            faulthandler.register(signal.SIGURG, _files.asked, all_threads=True)
        # It then dies of the signal, at once, as it would have.
        if _is_unused(signal.SIGTERM):
            faulthandler.register(signal.SIGTERM, _files.terminated, all_threads=False, chain=True)
    elif _are_inherited:
        for number in _files:
            _replace(number, _new_file())
    _are_inherited = False
    return _files


def ask(pid: int, native_id: int) -> None:
    """Signals one of Stepscope's own threads. In any other, a system call could be cut short."""
    with contextlib.suppress(ImportError, AttributeError, OSError):  # Not Linux.
        import ctypes

        if _is_listed(signal.SIGURG, pid, "SigCgt"):
            ctypes.CDLL(None).tgkill(pid, native_id, int(signal.SIGURG))


def size(file: int) -> int:
    return os.fstat(file).st_size


def wait(file: int, start: int = 0) -> bool:
    """For a dump to be written from `start` on. False if none begins within a second."""
    deadline, written = time.monotonic() + _WAIT_S, start
    while time.monotonic() < deadline:
        time.sleep(_QUIET_S)
        before, written = written, size(file)
        if start < before == written:
            break
    return written > start


def read(file: int, start: int = 0) -> dict[int, Stack]:
    """By thread, the newest of each. That of a dump of one thread is under 0."""
    stacks: dict[int, list[Frame]] = {}
    frames: list[Frame] = []
    for line in os.pread(file, _MOST_BYTES, start).decode(errors="replace").splitlines():
        if head := _THREAD.match(line):
            frames = stacks[int(head[1] or "0", 16)] = []
        elif frame := _FRAME.fullmatch(line):
            number = int(frame[2]) if frame[2].isdigit() else 0
            frames.append(Frame(_unescape(frame[3]), _unescape(frame[1]), number))
    return {thread: _places.trimmed(frames) for thread, frames in stacks.items()}


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or match[3], 16)), text)


def _new_file() -> int:
    import fcntl

    file = _board.nameless_file("stepscope-stacks")
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file


def _is_listed(number: int, pid: int, field: str) -> bool:
    mask = re.search(rf"{field}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(errors="replace"))
    return not mask or bool(int(mask[1], 16) >> (number - 1) & 1)


def _is_unused(number: int) -> bool:
    """Python does not know of the handlers that libraries install."""
    try:
        return not any(_is_listed(number, os.getpid(), field) for field in ("SigCgt", "SigIgn"))
    except OSError:
        return False


def _replace(number: int, file: int) -> None:
    os.dup2(file, number, inheritable=False)
    os.close(file)


def _leave_parents_files() -> None:
    # Unregistering would also undo any handler that the job has installed since.
    global _are_inherited
    _are_inherited = _files is not None
    for number in _files or ():
        _replace(number, os.open(os.devnull, os.O_WRONLY))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parents_files)

"""gRPC calls, made by a small child process, which also shrinks traces and sends heartbeats.

Data loaders fork, and gRPC does not bear that: by its build, it logs at every fork that meets a
call, or hangs in the child. So the training process never loads it. The relay keeps nothing, and
ends with its pipe, once it has had a moment to finish its calls.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from typing import IO

from stepscope import _channel, _heart, _protos, _shrink

_CALL_TIMEOUT_S = 120
_LAST_CALLS_S = 2
_MOST_CALLS = 20
# The call's index, then the sizes of a word (a method or a status) and of a body.
_FRAME = struct.Struct("<IIQ")
# In place of a path, with the input wait after it. The reply's word is a field and the CPU time.
_SHRINK = "shrink "
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import stepscope._relay as r; r.serve()"


@dataclass(frozen=True)
class Reply:
    code: str  # A gRPC status, such as "OK".
    body: bytes  # The message, or what went wrong.

    @property
    def details(self) -> str:
        return self.body.decode(errors="replace")


@dataclass(frozen=True)
class Shrunk:
    field: str  # Of PushRequest.
    payload: bytes
    cpu_s: float


def _write(pipe: IO[bytes], index: int, word: str, body: bytes) -> None:
    head = _FRAME.pack(index, len(word), len(body)) + word.encode()
    # Each write wakes the other side, and joining a large body would copy it.
    for part in (head + body,) if len(body) < 1 << 16 else (head, body):
        rest = memoryview(part)
        while rest:
            rest = rest[pipe.write(rest) :]


def _read_exactly(pipe: IO[bytes], size: int) -> bytes:
    parts = []
    while size:
        parts.append(pipe.read(size))
        if not parts[-1]:
            raise EOFError("the process ended")
        size -= len(parts[-1])
    return b"".join(parts)


def _read(pipe: IO[bytes]) -> tuple[int, str, bytes]:
    index, word_size, body_size = _FRAME.unpack(_read_exactly(pipe, _FRAME.size))
    return index, _read_exactly(pipe, word_size).decode(), _read_exactly(pipe, body_size)


# Held while a relay starts and while the process forks: a fork's child would hold open the pipes
# that it was not told of.
fork_lock = threading.RLock()


class _Child:
    """One life of the relay's process. Whichever thread waits for a reply reads the others' too."""

    def __init__(self, process: "subprocess.Popen[bytes]", link: socket.socket) -> None:
        assert process.stdin and process.stdout
        self.process = process
        self.link = link
        self._requests, self._answers = process.stdin, process.stdout
        self._indexes = itertools.count()
        self._writing = threading.Lock()
        self._arrived = threading.Condition()
        self._is_being_read = False
        self._replies: dict[int, Reply] = {}

    def send(self, path: str, request: bytes) -> int:
        with self._writing:
            index = next(self._indexes) % 2**32
            _write(self._requests, index, path, request)
        return index

    def receive(self, wanted: int) -> Reply:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: wanted in self._replies or not self._is_being_read)
                if wanted in self._replies:
                    return self._replies.pop(wanted)
                self._is_being_read = True
            try:
                index, code, body = _read(self._answers)
                self._replies[index] = Reply(code, body)
            finally:
                with self._arrived:
                    self._is_being_read = False
                    self._arrived.notify_all()

    def close_pipes(self) -> None:
        self._requests.close()
        self._answers.close()
        self.link.close()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        # Closing a pipe under another thread could hand it a file that the job opens next.
        with self._writing, self._arrived:
            self._arrived.wait_for(lambda: not self._is_being_read)
            self.close_pipes()


class Relay:
    """Starts its process when first called, and again if that has ended. Thread-safe."""

    def __init__(self, target: _channel.Target) -> None:
        self.target = target
        self._child: _Child | None = None
        self._closed = False

    @property
    def process(self) -> "subprocess.Popen[bytes] | None":
        return child.process if (child := self._child) else None

    def call(self, calls: Sequence[tuple[str, bytes]]) -> list[Reply]:
        """Makes unary calls, each a path and a request, all at once."""
        child = None
        try:
            child = self._child or self._start()
            indexes = [child.send(path, request) for path, request in calls]
            return [child.receive(index) for index in indexes]
        except (OSError, EOFError, ValueError) as error:
            if child is self._child:
                self.reset()
            return [Reply("UNAVAILABLE", f"the relay failed: {error}".encode())] * len(calls)

    def shrink(self, trace: bytes, input_wait_us: float) -> Shrunk | None:
        """None if the process failed."""
        [reply] = self.call([(f"{_SHRINK}{input_wait_us}", trace)])
        field, _, cpu_s = reply.code.partition(" ")
        return Shrunk(field, reply.body, float(cpu_s)) if cpu_s else None

    def open_link(self) -> socket.socket:
        """The caller's own socket to the heart. May raise OSError."""
        link = self._start().link.dup()
        link.settimeout(None)  # The job may have set a default.
        return link

    def reset_if_dead(self) -> None:
        with fork_lock:
            if (process := self.process) and process.poll() is not None:
                self.reset()

    def reset(self) -> None:
        """Ends the process, and with it the connection."""
        with fork_lock:
            child, self._child = self._child, None
            if child:
                child.end()

    def interrupt(self) -> None:
        """Makes all calls fail, from now on."""
        with fork_lock:
            self._closed = True
            if process := self.process:
                process.kill()

    def disown(self) -> None:
        """In the child of a fork: lets go of the parent's process."""
        if child := self._child:
            child.close_pipes()
            child.process.returncode = 0

    def _start(self) -> _Child:
        # A frozen application's executable would start the job again.
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("there is no Python interpreter to run it")
        with fork_lock:
            if self._closed:
                raise OSError("it was closed")
            if self._child:
                return self._child
            link, far_end = socket.socketpair()
            with far_end, link:
                passed = [far_end.fileno()] if os.name == "posix" else []
                process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pass_fds=passed,
                    # A buffer would be flushed again by every child of a fork.
                    bufsize=0,
                    # Ctrl-C is for the job, which still has steps to deliver.
                    start_new_session=True,
                )
                child = _Child(process, link.dup())
            # Not as an argument, where anyone could read the token.
            child.send("", json.dumps([astuple(self.target), passed]).encode())
            self._child = child
            return child


def _answer_shrink(trace: bytes, input_wait_us: float) -> tuple[str, bytes]:
    before_s = _cpu_s()
    field, payload = _shrink.shrink(trace, input_wait_us)
    return f"{field} {_cpu_s() - before_s}", payload


def _cpu_s() -> float:
    """Of this process, and of those that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _answer(
    channel: _channel.Channel, path: str, request: bytes, timeout_s: float = _CALL_TIMEOUT_S
) -> tuple[str, bytes]:
    import grpc

    try:
        if path.startswith(_SHRINK):
            return _answer_shrink(request, float(path.removeprefix(_SHRINK)))
        return "OK", channel.call(path, request, timeout_s)
    except _channel.CredentialsError as error:
        return "UNAUTHENTICATED", str(error).encode(errors="replace")
    except grpc.RpcError as error:
        return error.code().name, (error.details() or "").encode(errors="replace")
    except Exception as error:
        return "INTERNAL", repr(error).encode(errors="replace")


def _beat(channel: _channel.Channel, file: int) -> None:
    def push(request: bytes, timeout_s: float) -> bytes | None:
        code, reply = _answer(channel, _protos.rpc_path("Push"), request, timeout_s)
        if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
            return None
        return reply if code == "OK" else b""

    link = socket.socket(fileno=file)
    link.settimeout(None)
    try:
        _heart.run(link, push)
    except Exception:
        os._exit(1)  # The job starts another.


def serve() -> None:
    """The relay's side."""
    # A scheduler sends this to all of a job's processes, and the job may still have steps to send.
    signal.signal(signal.SIGTERM, lambda *_: None)
    target, links = json.loads(_read(sys.stdin.buffer)[2])
    channel = _channel.Channel(_channel.Target(*target), has_small_replies=True)
    hearts = [threading.Thread(target=_beat, args=[channel, link]) for link in links]
    for heart in hearts:
        heart.start()
    writing = threading.Lock()

    def reply(index: int, path: str, request: bytes) -> None:
        code, body = _answer(channel, path, request)
        with writing:
            _write(sys.stdout.buffer, index, code, body)
            sys.stdout.buffer.flush()

    threads = ThreadPoolExecutor(_MOST_CALLS)
    with contextlib.suppress(EOFError):
        while True:
            threads.submit(reply, *_read(sys.stdin.buffer))
    for heart in hearts:
        heart.join(_heart.LAST_TRIES_S)
    threading.Timer(_LAST_CALLS_S, os._exit, [0]).start()
    threads.shutdown()
    os._exit(0)

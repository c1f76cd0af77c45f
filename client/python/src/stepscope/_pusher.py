"""Pushes profiles and timings, from the background."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import socket
import time
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from stepscope import _channel, _claims, _exit_status, _launch, _launcher, _origin, _protos, _relay
from stepscope._lane import Request
from stepscope._log import Warnings
from stepscope._sender import Sender, Stats
from stepscope._timing import INT64, Timing, clean

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# The server's default. It rejects a worker that has more.
_MOST_LABELS = 32


class Serializable(Protocol):
    """A protobuf message of any pool."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


class PusherOptions(_channel.Credentials, total=False):
    """The keywords of Pusher, which every hook takes too."""

    server: str | None
    run: str | None
    worker: str | None
    labels: Mapping[str, object] | None
    max_queued_bytes: int
    flush_timeout_s: float


class Pusher:
    """Sends what it is given until the server has stored it, exactly once, or rejected it.

    The methods that push are thread-safe, never raise and never wait. They return whether the
    push was queued. What is queued at exit gets `flush_timeout_s` to leave. The child of a fork
    starts with an empty queue and a stream of its own.

    Args:
        model: the name that queries use.
        server: HOST:PORT; else $STEPSCOPE_SERVER, else 127.0.0.1:7420.
        run: else $STEPSCOPE_RUN, else the launcher's job id, else a new name for each launch.
        worker: else "rank-N", by the launcher.
        labels: of this worker, besides `host`, `rank` and `world_size`.
        max_queued_bytes: profiles beyond this are dropped while the server is away.
        flush_timeout_s: the most that closing, or the exit, waits.
        credentials: a token and TLS; see Credentials.
    """

    def __init__(
        self,
        model: str,
        *,
        server: str | None = None,
        run: str | None = None,
        worker: str | None = None,
        labels: Mapping[str, object] | None = None,
        max_queued_bytes: int = 256 << 20,
        flush_timeout_s: float = 5.0,
        **credentials: Unpack[_channel.Credentials],
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ValueError(f"model must be a name, not {type(model).__name__} {model!r:.40}")
        if not (max_queued_bytes > 0 and 0 <= flush_timeout_s < float("inf")):
            raise ValueError("max_queued_bytes must be positive, and flush_timeout_s finite")
        self._model = model
        self._target = _channel.find_target(server, credentials)
        self._run = run
        self._worker = worker
        self._labels = {str(key): str(value) for key, value in (labels or {}).items()}
        self._max_queued_bytes = max_queued_bytes
        self._flush_timeout_s = flush_timeout_s
        self._warnings = Warnings()
        self._made_ns = time.time_ns()
        self._source: tuple[str, str, str] | None = None
        # Made by the first push in each process, by when a framework knows its rank.
        self._sender: Sender | None = None
        self._is_hooks = False
        _claims.claim(model, self._target.server)

    def push(self, run_metadata: Serializable | bytes, step: int | None = None) -> bool:
        """Takes a TensorFlow `RunMetadata` or its bytes, or a `StepStats`."""
        name = type(run_metadata).__name__
        field = "step_stats" if name == "StepStats" else "run_metadata"
        return self._add(lambda: Request(field, _serialize(run_metadata), _number(step)))

    def push_trace(self, data: bytes, step: int | None = None, input_wait_s: float = 0.0) -> bool:
        """Takes the contents of a profiler's file, which the server splits into steps.

        `input_wait_s` is how long the loop waited for its batch before the first of them.
        """
        return self._add(
            lambda: Request("trace", _serialize(data), _number(step), float(input_wait_s) * 1e6)
        )

    def push_steps(self, steps: Mapping[str, Any] | bytes, step: int | None = None) -> bool:
        """Takes the fields of a `stepscope.v1.Steps`, the form for any framework, or its bytes."""

        def request() -> Request:
            message = _protos.message("Steps")(**steps) if isinstance(steps, Mapping) else steps
            return Request("steps", _serialize(message), _number(step))

        return self._add(request)

    def push_timing(
        self, step: int, duration_s: float, examples: int | None = None, tokens: int | None = None
    ) -> bool:
        """Reports how long a step took. Cheap enough for every step."""
        sender = self._sender or self._start()
        try:
            timing = Timing(int(step), float(duration_s), time_ns=time.time_ns())
        except Exception as error:
            return sender.refuse(f"a timing is malformed: {error}")
        if problem := timing.count(examples, tokens):
            return sender.refuse(problem)
        return sender.add_timing(timing)

    def set_graph(self, graph_def: Serializable | bytes) -> bool:
        """Takes a TensorFlow `GraphDef` or its bytes. Once, before the first step, is enough.

        What is pushed after it waits until it is stored.
        """
        return self._add(lambda: Request("graph", _serialize(graph_def)))

    def set_device(self, **properties: Any) -> bool:
        """Takes the fields of a `stepscope.v1.DeviceProperties`, for the roofline."""
        return self._add(
            lambda: Request("device", _serialize(_protos.message("DeviceProperties")(**properties)))
        )

    @property
    def stats(self) -> Stats:
        return self._sender.stats() if self._sender else Stats()

    def flush(self, timeout_s: float | None = None) -> bool:
        """Waits until nothing is pending, and says whether that came to pass.

        Without a timeout it waits as the exit does: for `flush_timeout_s`, but not for a server
        that was never reached or has been away for longer than that.
        """
        return self._sender is None or self._sender.wait(timeout_s)

    def close(self) -> None:
        """Flushes, drops what is left, and ends the background work."""
        if self._sender:
            self._sender.close()
            # Its work is done, however the process goes on.
            _exit_status.finished.pop(self._sender.identity, None)
            # Another pusher of the same worker then begins a new attempt.
            if self._sender.has_timings:
                _starts_ns.pop(self._source, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sender": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _claims.claim(self._model, self._target.server)

    def _serve_hook(self) -> None:
        """A hook runs in the program that it profiles, and so can tell of its code and its end."""
        self._is_hooks = True
        run = self._run or _launch.given_run()
        if run and not _starts_ns and not _launch.is_interactive():
            _exit_status.unstarted[clean(self._model), clean(str(run))] = self._target

    def _add(self, make: Callable[[], Request]) -> bool:
        sender = self._sender or self._start()
        try:
            request = make()
        except Exception as error:
            return sender.refuse(f"a push is malformed: {error}")
        return sender.add(request)

    def _start(self) -> Sender:
        with _relay.fork_lock:
            if self._sender:
                return self._sender
            place = _launcher.find_place(self._warnings)
            labels = self._find_labels(place)
            run = str(self._run or _launch.find_run(self._model, place))
            self._source = self._model, run, str(self._worker or f"rank-{place.rank}")
            source = {
                **dict(zip(("model", "run", "worker"), map(clean, self._source), strict=True)),
                "labels": {clean(key): clean(value) for key, value in labels.items()},
                "start_time": _protos.timestamp(self._start_ns()),
            }
            sender = self._sender = Sender(
                self._target,
                source,
                place,
                self._max_queued_bytes,
                self._flush_timeout_s,
                self._warnings,
            )
            _register(self, sender)
        try:
            for thread in sender.threads:
                thread.start()
        except RuntimeError as error:  # Out of threads, or the interpreter is ending.
            self._warnings.once("delivery", f"no steps will be sent: {error}")
            sender.close()
        return sender

    def _find_labels(self, place: _launcher.Place) -> dict[str, str]:
        labels = {
            "host": socket.gethostname(),
            "rank": str(place.rank),
            "world_size": str(place.world_size),
            **({"role": place.role} if place.role else {}),
            **self._labels,
        }
        # `stepscope run` finds its job's runs by this one.
        more = {"launch": os.environ.get("STEPSCOPE_LAUNCH", "")}
        if self._is_hooks:
            more |= _origin.find_labels()
        for key, value in more.items():
            if value and len(labels) < _MOST_LABELS:
                labels.setdefault(key, value)
        return labels

    def _start_ns(self) -> int:
        """Only a process's first work can have begun with the process."""
        if _launch.is_interactive():
            return self._made_ns
        if self._source not in _starts_ns:
            began_ns = _launch.process_start_ns()
            is_first = self._made_ns <= _starts_ns.setdefault(None, time.time_ns())
            _starts_ns[self._source] = began_ns if is_first else max(self._made_ns, began_ns)
        return _starts_ns[self._source]


def _serialize(message: Serializable | bytes) -> bytes:
    if isinstance(message, bytes | bytearray | memoryview):
        return bytes(message)
    if not hasattr(message, "SerializeToString"):
        raise TypeError(f"expected bytes or a protobuf message, not {type(message).__name__}")
    return message.SerializeToString()


def _number(step: int | None) -> int | None:
    if step is not None and int(step) not in INT64:
        raise ValueError(f"step {step} is out of range")
    return None if step is None else int(step)


# This process's. A sender outlives its pusher for as long as its thread runs.
_pushers: weakref.WeakSet[Pusher] = weakref.WeakSet()
_senders: weakref.WeakSet[Sender] = weakref.WeakSet()
# When each model, run and worker began its attempt; under None, when the first began to push.
_starts_ns: dict[tuple[str, str, str] | None, int] = {}


def deliver_to(server: str) -> None:
    """Flushes this process's hooks that push there, so that a query sees their steps."""
    with _relay.fork_lock:
        senders = [each for each in _senders if each.server == server and each.has_hook]
    for sender in senders:
        sender.wait()


def _register(pusher: Pusher, sender: Sender) -> None:
    _pushers.add(pusher)
    _senders.add(sender)
    _exit_status.unstarted.clear()
    weakref.finalize(pusher, _release, sender, os.getpid())
    if multiprocessing.parent_process():
        # The children of multiprocessing leave by os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def _release(sender: Sender, pid: int) -> None:
    if pid == os.getpid():
        sender.close_soon()


def _close_all() -> None:
    senders = list(_senders)
    # So that their timeouts run together.
    for sender in senders:
        sender.close_soon(is_here=True)
    for sender in senders:
        sender.close()


def _forget_all() -> None:
    _relay.fork_lock.release()
    for sender in _senders:
        sender.relay.disown()
        sender.before_packing = sender.on_close = bool
    for pusher in _pushers:
        pusher._sender = None
    _senders.clear()
    _pushers.clear()
    _starts_ns.clear()
    _exit_status.finished.clear()
    _exit_status.unstarted.clear()


atexit.register(_exit_status.follow)  # It runs after the next.
atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_relay.fork_lock.acquire,
        after_in_parent=_relay.fork_lock.release,
        after_in_child=_forget_all,
    )

"""Tells from exceptions how a job ends. None is kept, since it would keep the job's tensors."""

import contextlib
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from stepscope import _launch, _places, _secrets, _witness
from stepscope._places import Frame
from stepscope._timing import clean

FINISHED, FAILED, KILLED = "RUN_STATE_FINISHED", "RUN_STATE_FAILED", "RUN_STATE_KILLED"
LOST, TIMED_OUT = "PEER_FAULT_LOST", "PEER_FAULT_TIMED_OUT"
_MOST_LETTERS = 1000
# Secrets are sought before the cut, which could leave half of one.
_MOST_SEARCHED_LETTERS = 20_000
_MOST_CAUSES = 16
# A job's own downloads break and time out too.
_OF_PEERS = re.compile(
    r"gloo|nccl|c10d|tcpstore|collective|coordination.?service|/job:|"
    r"^(Dist\w*Error|\w*RuntimeError: (DEADLINE_EXCEEDED|UNAVAILABLE))",
    re.IGNORECASE,
)
_PEER_FAULTS = (
    (
        LOST,
        re.compile(
            r"connection (was likely )?(closed|reset|refused)|socket closed|broken pipe|"
            r"remote process exited|ncclRemoteError|failed to (recv|connect)|unavailable|"
            r"heartbeat|communicator was aborted|ops is aborted|another task died",
            re.IGNORECASE,
        ),
    ),
    (TIMED_OUT, re.compile(r"timed.?out|timeout|deadline.?exceeded|failed to pass", re.IGNORECASE)),
)
# Those of sys.monitoring's that have no customary user.
_TOOL_IDS = (4, 3)


class Ending(NamedTuple):
    state: str
    at: float
    exception: str = ""
    frames: tuple[dict[str, Any], ...] = ()
    signal: int = 0
    peer_fault: str | None = None
    # Otherwise the job may yet catch it, and go on.
    is_final: bool = True

    def to_wire(self, now: float) -> dict[str, Any]:
        fields = self._asdict()
        del fields["is_final"]
        return {"age_us": (now - fields.pop("at")) * 1e6, **fields}


# The exception that has left a step or one of its callers, if no step has ended since.
sign: Ending | None = None
on_sign: Callable[[Ending | None], object] = bool
_watched: dict[int, CodeType] = {}
_thread = 0
_is_monitoring = False


def note(error: BaseException, *, is_final: bool = False) -> None:
    """Never raises."""
    with contextlib.suppress(Exception):
        if not isinstance(error, GeneratorExit | StopIteration):
            ending = _describe(error)
            _set_sign(None if ending.state == FINISHED else ending._replace(is_final=is_final))


def forget() -> None:
    _set_sign(None)


def conclude(error: BaseException | None) -> Ending:
    """For a hook that closes, with `error` passing through."""
    if not (error or threading.main_thread().is_alive() or _launch.is_interactive()):
        error = getattr(sys, "last_value", None)
    with contextlib.suppress(Exception):
        if error and not isinstance(error, GeneratorExit | StopIteration):
            return _describe(error)
    # An exit that has left a step is seldom caught.
    is_exit = sign and (sign.exception.startswith("SystemExit") or sign.signal == signal.SIGTERM)
    if sign and (sign.is_final or is_exit):
        return sign._replace(is_final=True)
    return Ending(FINISHED, time.monotonic())


def watch(frames: Iterable[FrameType], libraries: tuple[str, ...]) -> None:
    """Notes the exceptions that leave these frames, through which a step begins.

    No hook is told of SystemExit, and multiprocessing swallows the rest. This needs Python 3.12.
    """
    global _is_monitoring, _thread, _watched
    codes = [frame.f_code for frame in frames]
    _thread = threading.get_ident()
    _watched = {id(code): code for code in codes if _places.ownership(code.co_filename, libraries)}
    monitoring = getattr(sys, "monitoring", None)
    if _is_monitoring or not monitoring or _launch.is_interactive():
        return
    _is_monitoring = True
    for tool in _TOOL_IDS:
        if monitoring.get_tool(tool) is None:
            monitoring.use_tool_id(tool, "stepscope")
            monitoring.register_callback(tool, monitoring.events.PY_UNWIND, _on_unwind)
            monitoring.set_events(tool, monitoring.events.PY_UNWIND)
            return


def find_peer_fault(text: str) -> str | None:
    faults = (fault for fault, words in _PEER_FAULTS if words.search(text))
    return next(faults, None) if _OF_PEERS.search(text) else None


def _on_unwind(code: CodeType, _: int, error: BaseException) -> None:
    # The interpreter sets globals to None as it ends.
    if _watched and id(code) in _watched and threading.get_ident() == _thread:
        with contextlib.suppress(Exception):
            outer = [frame.f_code for frame in _witness.callers(sys._getframe(1).f_back)]
            note(error, is_final=not any(map(_may_go_on, outer)))


def _may_go_on(code: CodeType) -> bool:
    """Whether a caller may catch an exception and carry on, as a server or a thread pool does."""
    if _thread == threading.main_thread().ident:
        return id(code) in _watched
    return code.co_filename != threading.__file__


def _set_sign(ending: Ending | None) -> None:
    global sign
    sign = ending
    on_sign(ending)


def _describe(error: BaseException) -> Ending:
    chain = [error]
    while len(chain) < _MOST_CAUSES and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    endings = [_describe_one(each) for each in chain]
    ending = endings[0]
    if ending.state == FINISHED:
        return ending
    # What cleaning up raises is not the cause. A traceback grows outwards.
    for each in endings:
        if sign and (sign.exception, sign.frames[:1]) == (each.exception, each.frames[:1]):
            return each._replace(at=sign.at)
    # Launchers catch an exception, and exit with a status.
    if isinstance(error, SystemExit) and ending.state == FAILED:
        return endings[1] if chain[1:] else ending
    return ending._replace(peer_fault=next(filter(None, (e.peer_fault for e in endings)), None))


def _describe_one(error: BaseException) -> Ending:
    now = time.monotonic()
    entries = list(traceback.walk_tb(error.__traceback__))
    stack = _places.trimmed(
        Frame(frame.f_code.co_name, frame.f_code.co_filename, line or 0)
        for frame, line in reversed(entries)
    )
    libraries = _places.find_libraries()
    frames = tuple(_places.to_wire(stack, libraries, _places.own_level(stack, libraries)))
    if number := _find_signal(error, [frame.f_code for frame, _ in entries]):
        return Ending(KILLED, now, frames=frames, signal=number)
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return Ending(FINISHED, now)
    try:
        message = str(error).strip()
    except Exception:
        message = ""
    text = f"{type(error).__name__}: {message}".removesuffix(": ")
    told = _secrets.redact(text[:_MOST_SEARCHED_LETTERS])[:_MOST_LETTERS]
    return Ending(FAILED, now, clean(told), frames, 0, find_peer_fault(text))


def _find_signal(error: BaseException, codes: list[CodeType]) -> int:
    """The one that raised it, through Python's handler or the job's own."""
    if isinstance(error, KeyboardInterrupt):
        return int(signal.SIGINT)
    for number in (signal.SIGTERM, signal.SIGINT):
        is_shells_status = isinstance(error, SystemExit) and error.code == 128 + number
        if is_shells_status or getattr(signal.getsignal(number), "__code__", None) in codes:
            return int(number)
    return 0


def _forget_parent() -> None:
    global sign, _watched
    sign, _watched = None, {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)

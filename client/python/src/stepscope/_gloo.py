"""Keeps gloo from writing into a trace that PyTorch's profiler has freed.

An operation of gloo's keeps a pointer to its event, and writes its end time there: after it has
woken DDP, or steps later if it is asynchronous. Stopping the profiler frees the events regardless.
Only a profiler of all threads, from PyTorch 2.14, drops what ends after it has stopped. With an
older one, what may outlast its step gets no event.
"""

import contextlib
import os
import threading
import time
from typing import Any

from stepscope import _async_gloo, _process

_POLL_S = 0.001
_MOST_WAIT_S = 0.5


def protect(profile: Any, undo: contextlib.ExitStack) -> None:
    """Call before a trace starts, and close `undo` when its step has ended.

    From PyTorch 2.14, the trace of a job with a gloo group gains the ops of other threads, and
    loses its memory events.
    """
    if not _uses_gloo():
        return
    if not _drops_late_ends():
        _async_gloo.hide(undo)
        return
    profile.experimental_config = _for_all_threads(profile.experimental_config)
    # With acc_events, that of the last trace is used again.
    if profile.profiler is not None:
        profile.profiler.experimental_config = profile.experimental_config


def wait_for_threads() -> None:
    """Call before a trace stops, so that the collectives that DDP has waited for end within it.

    Before PyTorch 2.14, this is also their only protection.
    """
    if not _uses_gloo():
        return
    pid = os.getpid()
    threads = _possible_threads(pid)
    deadline = time.monotonic() + _MOST_WAIT_S
    while True:
        # The first pause is all there is where threads cannot be seen.
        time.sleep(_POLL_S)
        # A thread that has woken DDP is runnable until it has ended its event.
        threads = [each for each in threads if not _process.is_blocked(pid, each)]
        if not threads or time.monotonic() > deadline:
            return


def _possible_threads(pid: int) -> list[int]:
    """Older releases do not name gloo's threads, so there it is all that Python did not start."""
    names = _process.thread_names(pid)
    if named := [each for each, name in names.items() if name == "pt_gloo_runloop"]:
        return named
    # One of gloo's is listed as a dummy once a callback has asked for its thread, as logging does.
    started = {
        each.native_id
        for each in threading.enumerate()
        if not isinstance(each, threading._DummyThread)
    }
    return list(names.keys() - started - {threading.get_native_id()})


def _uses_gloo() -> bool:
    import torch

    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    # Such as "cpu:gloo,cuda:nccl". No public function lists the groups.
    backends = list(torch.distributed.distributed_c10d._world.pg_backend_config.values())
    return any("gloo" in backend for backend in backends)


def _drops_late_ends() -> bool:
    import torch

    return tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 14)


def _for_all_threads(config: Any) -> Any:
    import torch

    kind = torch.profiler._ExperimentalConfig
    wanted = kind(profile_all_threads=True)
    if config is None:
        return wanted
    # The job's other options can be read only as they are pickled, without their names.
    states = zip(config.__getstate__(), kind().__getstate__(), wanted.__getstate__(), strict=True)
    merged = kind.__new__(kind)
    merged.__setstate__(tuple(own if new == usual else new for own, usual, new in states))
    return merged

"""Keeps gloo from writing into a trace that PyTorch's profiler has freed.

An operation of gloo's keeps a pointer to its event, and writes its end time there: after it has
woken DDP, or steps later if it is asynchronous. Stopping the profiler frees the events regardless.
Only a profiler of all threads, from PyTorch 2.14, drops what ends after it has stopped. With an
older one, what may outlast its step gets no event.
"""

import contextlib
import re
import threading
import time
from pathlib import Path
from typing import Any

from stepscope import _async_gloo

_POLL_S = 0.001
_MOST_POLLS = 500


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
    # A thread that has woken DDP is runnable until it has ended its event. Older releases do not
    # name their threads, so there each one must have been seen at rest.
    own = str(threading.get_native_id())
    stats = [each for each in Path("/proc/self/task").glob("*/stat") if each.parent.name != own]
    stats = [each for each in stats if b"(pt_gloo_runloop)" in _read(each)] or stats
    # The first pause is all there is where threads cannot be seen.
    for _ in range(_MOST_POLLS):
        time.sleep(_POLL_S)
        if not (stats := [each for each in stats if re.search(rb"\) [RD] ", _read(each))]):
            return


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


def _read(stat: Path) -> bytes:
    with contextlib.suppress(OSError):  # The thread has ended.
        return stat.read_bytes()
    return b""

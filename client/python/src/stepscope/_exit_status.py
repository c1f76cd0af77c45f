"""Tells the server if the process exits with an error while no hook is sending heartbeats.

Python tells no hook the status, and has ended by the time that it is known. But glibc passes it to
its own exit handlers. So one of those writes it to a last child, and the next waits for that.
"""

import contextlib
import importlib
import os
import pickle
import shlex
import signal
import sys
import time

from stepscope import _endings, _protos
from stepscope._beat import PERIOD_S, Beat
from stepscope._channel import Channel, Target

_TIMEOUT_S = 3.0
# After a success, it imports nothing.
_PROGRAM = """
import sys
news, status = sys.stdin.buffer.readline(), sys.stdin.buffer.read(1)
if any(status):
    sys.path[:] = sys.argv[1:]
    from stepscope._exit_status import correct
    correct(bytes.fromhex(news.decode()), status[0])
"""

# The workers whose hooks were the process's last, and ended without being closed.
finished: dict[object, tuple[Target, Beat]] = {}
# By model and run, the hooks of a process that has pushed nothing.
unstarted: dict[tuple[str, str], Target] = {}
# The process may be older: a shell becomes its last command, after it has run the others.
_imported_at = time.monotonic()


def follow() -> None:
    """Call at the exit, after the last heartbeats."""
    if not (finished or unstarted) or getattr(sys, "frozen", False):
        return
    with contextlib.suppress(Exception):  # Such as that the C library is another.
        import ctypes

        libc = ctypes.CDLL(None)
        on_exit = libc.on_exit
        ending = _endings.conclude(None)
        if ending.state == _endings.FINISHED:
            ending = _endings.sign or ending
        news = pickle.dumps((ending, list(finished.values()), unstarted, _imported_at))
        command = shlex.join([sys.executable, "-c", _PROGRAM, *map(str, sys.path)])
        libc.popen.restype = ctypes.c_void_p
        pipe = ctypes.c_void_p(libc.popen(os.fsencode(f"exec {command} >/dev/null 2>&1"), b"we"))
        if pipe:
            signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # The child may be gone.
            libc.fputs(f"{news.hex()}\n".encode(), pipe)
            # They run in reverse, as `fputc(status, pipe)` and `pclose(pipe)`.
            libc.__cxa_atexit(libc.pclose, pipe, None)
            on_exit(libc.fputc, pipe)


def correct(news: bytes, status: int) -> None:
    """The child's side."""
    ending, workers, runs, launched_at = pickle.loads(news)
    if ending.state == _endings.FINISHED:
        ending = _endings.conclude(SystemExit(status))._replace(at=ending.at)
    # Before the ages are taken.
    importlib.import_module("grpc")
    for target, beat in workers:
        with contextlib.suppress(Exception):
            request = beat.encode(PERIOD_S, ending)
            Channel(target).call(_protos.rpc_path("Push"), request, _TIMEOUT_S)
    for (model, run), target in runs.items():
        with contextlib.suppress(Exception):
            now = time.monotonic()
            report = _protos.message("ReportFalseStartRequest")(
                model=model,
                run=run,
                uptime_us=(now - launched_at) * 1e6,
                ending=ending.to_wire(now),
            )
            path = _protos.rpc_path("ReportFalseStart")
            Channel(target).call(path, report.SerializeToString(), _TIMEOUT_S)

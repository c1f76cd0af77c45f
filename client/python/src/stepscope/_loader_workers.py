"""Gets the stacks of a PyTorch DataLoader's worker processes.

Each has a thread that waits on a pipe. The relay finds that pipe, by the name of a file, among the
worker's descriptors in /proc, which only the job's user can open.
"""

import contextlib
import faulthandler
import importlib
import inspect
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from stepscope import _board, _dumps, _process
from stepscope._places import Stack

_MODULE = "torch.utils.data._utils.worker"
_LABEL = re.compile(r"/memfd:stepscope-loader (\d+) (\d+) (\d+) (\d+) (\d+)")

_original: Callable[..., Any] | None = None


class _Worker(NamedTuple):
    pid: int
    # Its label holds these.
    number: int
    main_thread: int
    native_id: int
    pipe: int
    file: int


def probe() -> None:
    """Reaches the workers that start from now on, by any start method."""
    global _original
    module: Any = sys.modules.get(_MODULE)
    if _original is None and sys.platform == "linux" and hasattr(module, "_worker_loop"):
        _original, module._worker_loop = module._worker_loop, work


def work(*arguments: Any, **keywords: Any) -> Any:
    importlib.import_module(_MODULE)  # A spawned worker may not have it yet.
    probe()
    assert _original
    with contextlib.suppress(Exception):
        number = inspect.signature(_original).bind(*arguments, **keywords).arguments["worker_id"]
        file = _dumps.files().asked
        threading.Thread(
            target=_answer, args=[number, threading.get_ident(), file], daemon=True
        ).start()
    return _original(*arguments, **keywords)


def _answer(number: int, main_thread: int, file: int) -> None:
    with contextlib.suppress(Exception):
        asked, asking = os.pipe()
        facts = number, main_thread, threading.get_native_id(), asking, file
        _board.nameless_file(" ".join(map(str, ("stepscope-loader", *facts))))
        while os.read(asked, 4096):
            faulthandler.dump_traceback(file, all_threads=True)


def find_stuck(pids: Iterable[int]) -> tuple[str, Stack] | None:
    """In the relay: the name and stack of the first worker that is making a batch."""
    for worker in sorted(filter(None, map(_recognize, pids)), key=lambda each: each.number):
        with contextlib.suppress(OSError):  # It has ended.
            stack = _take_stack(worker)
            if stack and not _is_idle(stack):
                return f"loader worker {worker.number}", stack
    return None


def _recognize(pid: int) -> _Worker | None:
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                label = _LABEL.match(os.readlink(link))
                # A worker's own forks inherit the label, but not the thread.
                if label and os.path.exists(f"/proc/{pid}/task/{label[3]}"):
                    return _Worker(pid, *map(int, label.groups()))
    return None


def _take_stack(worker: _Worker) -> Stack | None:
    with contextlib.ExitStack() as files:

        def borrow(number: int) -> int:
            file = os.open(f"/proc/{worker.pid}/fd/{number}", os.O_RDWR | os.O_NONBLOCK)
            files.callback(os.close, file)
            return file

        file, pipe = borrow(worker.file), borrow(worker.pipe)
        os.ftruncate(file, 0)
        os.write(pipe, b".")
        if not _dumps.wait(file) and _process.is_blocked(worker.pid, worker.native_id):
            _dumps.ask(worker.pid, worker.native_id)
            _dumps.wait(file)
        return _dumps.read(file).get(worker.main_thread)


def _is_idle(stack: Stack) -> bool:
    for callee, caller in itertools.pairwise(stack):
        if caller.function == "_worker_loop":
            return callee.file.endswith("multiprocessing/queues.py")
    # It is between two calls, or too deep for the dump to reach its start.
    return stack[0].function == "_worker_loop"

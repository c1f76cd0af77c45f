"""What a stack says about a thread. It goes by files and lines, which faulthandler gives too."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stepscope._stacks import LIBRARIES
from stepscope._timing import clean

MOST_FRAMES = 64
_MOST_LETTERS = 120
_HERE = os.path.dirname(__file__) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")

# Each is a part of "FILE:FUNCTION".
_COMPILERS = (
    "/torch/_dynamo/convert_frame.py:",
    "/torch/_inductor/compile_fx.py:compile",
    "/torch/_inductor/async_compile.py:",
    "/torch/utils/cpp_extension.py:",
    "/triton/compiler/",
    "/triton/runtime/autotuner.py:_bench",
    "/jax/_src/compiler.py:",
    "/jax/_src/interpreters/mlir.py:",
    "/jax/_src/interpreters/partial_eval.py:",
    "/tensorflow/python/framework/func_graph.py:",
)
_PEER_WAITS = (
    "/torch/distributed/distributed_c10d.py:",
    "/torch/distributed/_functional_collectives.py:",
    "/torch/distributed/pipelining/schedules.py:_wait",
    "/torch/distributed/rpc/api.py:",
    "/torch/nn/parallel/distributed.py:",
    "/jax/experimental/multihost_utils.py:",
    "/tensorflow/python/ops/collective_ops.py:",
    "/tensorflow/python/distribute/cross_device_",
    "/horovod/",
    "/deepspeed/comm/",
)
_LOADER_WAITS = ("/torch/utils/data/dataloader.py:_try_get_data",)
_SERVER_WAITS = ("/socket.py:accept", "/concurrent/futures/thread.py:_worker")
_SERVERS = ("/socketserver.py:", "/asyncio/base_events.py:_run_once")
_DEBUGGERS = ("/bdb.py:", "/pydevd")


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    # The first lines of the `while` loops that it is known to be in, the outermost first.
    whiles: tuple[int, ...] = ()


Stack = tuple[Frame, ...]  # The innermost first.


class StepLoop(NamedTuple):
    """The innermost loop from which steps begin."""

    function: str
    file: str
    lines: frozenset[int]


def find_libraries() -> tuple[str, ...]:
    """The folders of the frameworks in use, which may be checkouts."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in LIBRARIES)
    return tuple(os.path.dirname(file) + os.sep for file in files if isinstance(file, str))


def is_stepscope(file: str) -> bool:
    return file.startswith(_HERE)


def ownership(file: str, libraries: tuple[str, ...]) -> int:
    """2 for the job's own code, 1 for an installed package that may be, and 0 for the rest."""
    if file.startswith((_HERE, *libraries)):
        return 0
    _, is_installed, rest = file.rpartition("-packages" + os.sep)
    if is_installed:
        return int(rest.partition(os.sep)[0] not in LIBRARIES)
    return 0 if file.startswith(_STANDARD) else 2


def own_level(stack: Stack, libraries: tuple[str, ...]) -> int:
    """A job may itself be an installed package."""
    return max([1, *(ownership(frame.file, libraries) for frame in stack)])


def is_process_start(function: str, file: str) -> bool:
    """What lies outside this frame is multiprocessing's, or the parent's before a fork."""
    return function == "_bootstrap" and file.endswith("multiprocessing/process.py")


def trimmed(frames: Iterable[Frame]) -> Stack:
    kept = []
    for frame in frames:
        if is_process_start(frame.function, frame.file):
            break
        kept.append(frame)
    return tuple(kept)


def is_stepscope_thread(stack: Stack) -> bool:
    files = [frame.file for frame in stack if not _is_standard(frame)]
    return bool(files) and is_stepscope(files[-1])


def inside_loop(stack: Stack, loops: Sequence[StepLoop]) -> Stack | None:
    """The frames from the step loop's inwards. None if the thread has left that loop."""
    for depth, frame in enumerate(stack):
        for loop in loops:
            if loop[:2] == frame[:2] and frame.line in loop.lines:
                # The step loop, and those around it, may be `while` loops too.
                inner = tuple(line for line in frame.whiles if line > min(loop.lines))
                return (*stack[:depth], frame._replace(whiles=inner))
    return None


def is_compiling(stack: Stack) -> bool:
    return _has(stack, _COMPILERS)


def waits_for_loader(stack: Stack) -> bool:
    return _has(stack, _LOADER_WAITS)


def waits_for_peers(stack: Stack, libraries: tuple[str, ...]) -> bool:
    # DDP's `forward` is on the stack of all that the model does, so only the innermost count.
    calls = [frame for frame in stack if not _is_standard(frame)]
    if _has(calls[:1], _PEER_WAITS):
        return True
    inner: list[Frame] = []
    for frame in calls:
        if ownership(frame.file, libraries):
            break
        inner.append(frame)
    return _has(inner, [part for part in _PEER_WAITS if "/nn/parallel/" not in part])


def is_idle(stack: Stack) -> bool:
    """It has ended, or waits for a request or for a person."""
    is_selecting = _has(stack[:1], ["/selectors.py:select"]) and _has(stack[1:2], _SERVERS)
    return not stack or is_selecting or _has(stack[:1], _SERVER_WAITS) or _has(stack, _DEBUGGERS)


def to_wire(stack: Stack, libraries: tuple[str, ...], level: int) -> list[dict[str, Any]]:
    """The fields of each StackFrame."""
    frames = [
        {
            "function": clean(frame.function[:_MOST_LETTERS]),
            "file": clean(os.path.basename(frame.file)[:_MOST_LETTERS]),
            "line": max(frame.line, 0),
            "is_library": ownership(frame.file, libraries) < level,
        }
        for frame in stack
        if not is_stepscope(frame.file)
    ]
    # However deep the library goes, the job's own line stays.
    own = next((depth for depth, frame in enumerate(frames) if not frame["is_library"]), 0)
    return frames[:MOST_FRAMES] if own < MOST_FRAMES else [*frames[: MOST_FRAMES - 1], frames[own]]


def _is_standard(frame: Frame) -> bool:
    return frame.file.startswith(_STANDARD) and "-packages" not in frame.file


def _has(frames: Sequence[Frame], parts: Sequence[str]) -> bool:
    places = [f"{frame.file}:{frame.function}" for frame in frames]
    return any(part in place for place in places for part in parts)

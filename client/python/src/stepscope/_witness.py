"""Takes the job's stacks from inside, when the relay asks. It reads no variable."""

import inspect
import sys
import threading
import time
from collections.abc import Iterable
from types import FrameType

from stepscope import _bytecode, _places, _recorder
from stepscope._board import THREAD, Board
from stepscope._link import Look
from stepscope._places import Frame, Stack, StepLoop
from stepscope._stacks import current_frames, walk

_SAMPLES = 10
_SAMPLE_EVERY_S = 0.02
_LONGEST_BURST_S = 0.3
# Methods of PyTorch's `Work` and of mpi4py. They are native, and so have no frame.
_PEER_WAITS = {"wait", "barrier", "allreduce", "allgather", "bcast", "Barrier", "Allreduce", "Wait"}
# A library's loops over its callbacks are not the training loop.
_DISPATCHERS = ("callback", "monitored_session", "trainer/call.py")


def look(board: Board, progress: object, *, with_dumps: bool) -> Look:
    thread = board.counts[THREAD]
    samples: dict[Stack, None] = {}
    deadline = time.monotonic() + _LONGEST_BURST_S
    for _ in range(_SAMPLES):
        board.count_turn()
        stack = _stack(current_frames().get(thread), with_loops=True)
        samples.pop(stack, None)
        samples[stack] = None
        if time.monotonic() > deadline:
            break
        time.sleep(_SAMPLE_EVERY_S)
    board.count_turn()
    threads = {each.ident: each for each in threading.enumerate()}
    frames = current_frames()
    # This frame would hold itself, and with it the job's tensors until the next collection.
    del frames[threading.get_ident()]
    own = threads.get(thread)
    return Look(
        samples=list(samples),
        name=own.name if own else Look().name,
        others=[
            (threads[other].name if other in threads else "thread", _stack(frame))
            for other, frame in frames.items()
            if other != thread
        ],
        native_id=own.native_id if own else None,
        progress=(progress, _recorder.dump(with_entries=False)),
        is_on_waiting_line=_is_on_waiting_line(frames.get(thread)),
        dumps=_recorder.dump(with_entries=True) if with_dumps else None,
    )


def callers(frame: FrameType | None) -> list[FrameType]:
    """From `frame` out to where this process began."""
    frames = []
    for each in walk(frame):
        if _places.is_process_start(each.f_code.co_name, each.f_code.co_filename):
            break
        frames.append(each)
    return frames


def find_step_loop(frames: Iterable[FrameType], libraries: tuple[str, ...]) -> StepLoop | None:
    """`frames` are those through which a step begins."""
    for frame in frames:
        code, file = frame.f_code, frame.f_code.co_filename
        is_library = _places.ownership(file, libraries) < 2
        if (
            # A generator is not on the stack while the step runs.
            code.co_flags & inspect.CO_GENERATOR
            or _places.is_stepscope(file)
            or (is_library and any(word in file for word in _DISPATCHERS))
        ):
            continue
        if cycles := _bytecode.cycles_at(code, frame.f_lineno or 0):
            return StepLoop(code.co_name, file, cycles[-1].lines)
    return None


def _stack(frame: FrameType | None, *, with_loops: bool = False) -> Stack:
    # The thread may run on while loops are found.
    places = [(each.f_code, each.f_lineno or 0) for each in callers(frame)]
    frames = []
    for code, line in places:
        cycles = _bytecode.cycles_at(code, line) if with_loops else []
        whiles = tuple(min(cycle.lines) for cycle in cycles if cycle.is_while)
        frames.append(Frame(code.co_name, code.co_filename, line, whiles))
    return tuple(frames)


def _is_on_waiting_line(frame: FrameType | None) -> bool:
    if not frame or not any(name in sys.modules for name in ("torch.distributed", "mpi4py")):
        return False
    return _places.ownership(frame.f_code.co_filename, ()) > 0 and bool(
        _bytecode.names_at(frame.f_code, frame.f_lineno or 0) & _PEER_WAITS
    )

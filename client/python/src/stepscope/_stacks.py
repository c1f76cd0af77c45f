"""Tells from samples of the training thread's stack what it waits for, and where it stalls."""

from __future__ import annotations

import collections
import dis
import enum
import functools
import gc
import inspect
import itertools
import os
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import NamedTuple

from stepscope import _probes

LIBRARIES = {"flax", "jax", "keras", "numpy", "optax", "tensorflow", "tf_keras", "torch"}
# Where a server waits for its next request, and a notebook for its next cell.
_SERVER_WAITS = {("selectors", "select"), ("socket", "accept")}
_SERVERS = ("socketserver", "ipykernel")
_MOST_USUAL_PATHS = 4096
_RECENT_STEPS = 15


class Doing(enum.Enum):
    FETCHING = enum.auto()  # From an iterator that no probe knows.
    LOADING = enum.auto()  # From a loader that a probe times.
    WAITING = enum.auto()  # For a request.
    WORKING = enum.auto()


class Frame(NamedTuple):
    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({os.path.basename(self.file)}:{self.line})"


class Sample(NamedTuple):
    weight_s: float
    is_in_gap: bool
    doing: Doing
    path: tuple[Frame, ...]  # The job's own frames, outermost first.


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=4096)
def _ownership(module: str, file: str) -> int:
    """2 for the job's own code, 1 for an installed package that may be, and 0 for the rest."""
    package = module.partition(".")[0]
    if package == "stepscope" or package in LIBRARIES:
        return 0
    if "-packages" in file:
        return 1
    # A script may have the name of a standard module, but does not live with them.
    is_standard = file.startswith((os.path.dirname(os.__file__), "<frozen "))
    return 0 if is_standard else 2


def current_frames() -> dict[int, FrameType]:
    """By thread."""
    # In Python 3.11, a collection that starts inside this call can deadlock the process.
    pauses = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if pauses:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if pauses:
            gc.enable()


class Callers:
    """The functions through which the loop begins a step, and where in them they do."""

    def __init__(self) -> None:
        # Frames would keep their variables alive. Hashing a code object is slow.
        self._offsets: dict[int, tuple[CodeType, int]] = {}

    def learn(self) -> None:
        """Call as a step begins."""
        frames = walk(inspect.currentframe())
        self._offsets = {id(f.f_code): (f.f_code, f.f_lasti) for f in frames}

    def sample(self, thread: int, weight_s: float, is_in_gap: bool) -> Sample | None:
        is_loading = thread in _probes.fetching
        frames = list(walk(current_frames().get(thread)))
        if not frames:
            return None
        owned: tuple[list[Frame], ...] = ([], [], [])
        for frame in reversed(frames):
            code = frame.f_code
            if ownership := _ownership(_module(frame), code.co_filename):
                owned[ownership].append(Frame(code.co_name, code.co_filename, frame.f_lineno or 0))
        doing = Doing.LOADING if is_loading else self._doing(frames)
        return Sample(weight_s, is_in_gap, doing, tuple(owned[2] or owned[1]))

    def is_feeding_loop(self, frame: FrameType | None) -> bool:
        """Whether `frame` runs inside a generator of the loop's."""
        return self._doing(list(walk(frame))) is Doing.FETCHING

    def _doing(self, frames: list[FrameType]) -> Doing:
        """`frames` go from the innermost."""
        for callee, caller in itertools.pairwise(frames):
            # Keras on JAX fetches deep inside its step.
            if _module(callee).startswith("keras.src.trainers.data_adapters"):
                return Doing.FETCHING
            own = self._offsets.get(id(caller.f_code))
            is_near = own or (caller.f_back and id(caller.f_back.f_code) in self._offsets)
            if is_near and _is_iterator(callee.f_code):
                calls_next, loops = _iteration_at(caller.f_code, caller.f_lineno or 0)
                # A loop beside the step, such as a validation's, does not feed it.
                if calls_next or (own and any(own[1] in loop for loop in loops)):
                    return Doing.FETCHING
            if own:
                break
        innermost = _module(frames[0]), frames[0].f_code.co_name
        is_waiting = innermost in _SERVER_WAITS and (
            innermost[0] == "socket"
            or any(_module(frame).startswith(_SERVERS) for frame in frames[1:5])
        )
        return Doing.WAITING if is_waiting else Doing.WORKING


@functools.lru_cache(maxsize=256)
def _iteration_at(code: CodeType, line: int) -> tuple[bool, list[range]]:
    """Whether a line calls `next`, and the offsets of the loops that it heads."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    own = [op for op in dis.get_instructions(code) if any(op.offset in span for span in spans)]
    calls_next = any(op.opname.startswith("LOAD_") and op.argval == "next" for op in own)
    return calls_next, [range(op.offset, op.argval) for op in own if op.opname == "FOR_ITER"]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _is_iterator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


class Shares:
    """What part of a loop's gaps, or of its blocks, is a wait. Most are too short for a sample."""

    def __init__(self) -> None:
        # Those of ordinary length, and of longer ones.
        self._weights_s = (dict.fromkeys(Doing, 0.0), dict.fromkeys(Doing, 0.0))
        self._shares = [(0.0, 0.0), (0.0, 0.0)]
        self._last_s = 0.0

    def of(self, time_s: float, samples: list[Sample]) -> tuple[float, float]:
        """The shares of fetching, and of waiting for a request."""
        is_long = time_s > 2 * self._last_s + 1e-3
        self._last_s = time_s
        if samples:
            weights_s = self._weights_s[is_long]
            # A long one is an event of its own.
            memory = 0 if is_long else 0.98
            for doing in Doing:
                weights_s[doing] *= memory
            for sample in samples:
                weights_s[sample.doing] += sample.weight_s
            all_s = sum(weights_s.values())
            self._shares[is_long] = (
                weights_s[Doing.FETCHING] / all_s,
                weights_s[Doing.WAITING] / all_s,
            )
        return self._shares[is_long]


class Locator:
    """Names the outermost function that a slow step ran and that ordinary ones do not."""

    def __init__(self) -> None:
        self._usual: set[tuple[tuple[str, str], ...]] = set()
        # By whether the optimizer ran.
        self._recent_s: tuple[collections.deque[float], ...] = (
            collections.deque(maxlen=_RECENT_STEPS),
            collections.deque(maxlen=_RECENT_STEPS),
        )

    def locate(self, work_s: float, ran_optimizer: bool, samples: Sequence[Sample]) -> str:
        """Call for every step. Empty unless it overran."""
        recent_s = self._recent_s[ran_optimizer]
        recent_s.append(work_s)
        if not samples or len(recent_s) < 3:
            return ""
        if work_s > 1.7 * statistics.median(recent_s):
            return heaviest((self._odd_frame(each.path), each) for each in samples if each.path)
        for sample in samples:
            if len(self._usual) < _MOST_USUAL_PATHS:
                calls = tuple(frame[:2] for frame in sample.path)
                self._usual.update(calls[: depth + 1] for depth in range(len(calls)))
        return ""

    def _odd_frame(self, path: tuple[Frame, ...]) -> Frame:
        calls = tuple(frame[:2] for frame in path)
        odd = (frame for depth, frame in enumerate(path) if calls[: depth + 1] not in self._usual)
        return next(odd, path[-1]) if self._usual else path[-1]


def heaviest(frames: Iterable[tuple[Frame, Sample]]) -> str:
    """The function with most of the samples' time, at its line with most."""
    functions: dict[tuple[str, str], dict[Frame, float]] = {}
    for frame, sample in frames:
        if sample.doing is not Doing.WAITING:
            lines = functions.setdefault(frame[:2], {})
            lines[frame] = lines.get(frame, 0.0) + sample.weight_s
    if not functions:
        return ""
    lines = max(functions.values(), key=lambda lines: sum(lines.values()))
    return str(max(lines, key=lines.__getitem__))

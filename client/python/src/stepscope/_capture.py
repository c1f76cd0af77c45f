"""A worker's part in a capture: a few steps that are traced because someone asked.

The command comes in the answers to timings. Each worker proposes a step that all can hear of in
time, and the server passes on the first proposal. It waits for as many traces as a worker has last
said that it will send, so every one that is lost is answered for.
"""

from __future__ import annotations

import collections
import math
import threading
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from stepscope._timing import clean

DEFAULT_STEPS = 8
NO_HOOK = "this worker only pushes: it needs a hook, such as stepscope.Profiler, to trace"
_NO_STACK = "Python frames are recorded only in PyTorch"
# A proposal reaches every rank within two rounds of timings, and the step that is under way.
_NOTICE_S = 1.2
# A proposal this many times further off than one's own is of a worker with other step counts.
_MOST_NOTICES = 4
# Captures may take this share of the job's time, and this much at once.
_SHARE = 0.05
_BURST_S = 10.0
_PACE_S = 0.2
_MOST_REASON = 250


class Command(NamedTuple):
    id: int
    steps: int
    stack: bool = False
    first_index: int | None = None


class Answer(NamedTuple):
    id: int
    steps: int
    reason: str = ""
    first_index: int | None = None


@dataclass(eq=False)
class _Capture:
    id: int
    stack: bool
    granted: int
    # Of those, how many have yet to begin.
    left: int
    first_index: int
    latest_index: int
    reason: str


@dataclass(eq=False)
class Claim:
    """One step of a capture, whose trace must be sent or given up."""

    capture: _Capture
    is_queued: bool = False
    is_lost: bool = False


class Captures:
    """Thread-safe. The sender brings commands and takes `answers`; the loop claims steps.

    Args:
        lock: the sender's. A second could deadlock with a signal's handler that closes the pusher.
    """

    def __init__(self, lock: threading.RLock) -> None:
        self.answers: collections.deque[Answer] = collections.deque(maxlen=64)
        self.can_stack = True
        # Why no capture is possible.
        self._obstacle: str | None = NO_HOOK
        self._most_steps = 0
        self._lock = lock
        self._seen: collections.deque[int] = collections.deque(maxlen=64)
        self._capture: _Capture | None = None
        self._claims: list[Claim] = []
        self._paid_at = 0.0
        # The step that began last, and when; an earlier one; and the times between steps.
        self._latest = self._marked = (-1, 0.0)
        self._paces_s: collections.deque[float] = collections.deque(maxlen=5)

    def allow(self, most_steps: int) -> None:
        self._most_steps, self._obstacle = most_steps, None

    def forbid(self, reason: str) -> None:
        """Gives up what has not been sent, and refuses from now on."""
        with self._lock:
            self._obstacle = reason
            for claim in self._claims:
                self.abandon(claim, reason)
            self._cancel(reason)

    def hear(self, command: Command) -> None:
        with self._lock:
            if command.id not in self._seen:
                self._seen.append(command.id)
                self._cancel("a later capture took its place")
                self._accept(command)
            capture, agreed = self._capture, command.first_index
            if capture and capture.id == command.id and agreed is not None:
                capture.first_index = agreed if agreed <= capture.latest_index else 0

    def claim(self, index: int, now: float) -> Claim | None:
        """Called as each step begins."""
        self._latest = index, now
        if now >= self._marked[1] + _PACE_S:
            if self._marked[0] >= 0:
                self._paces_s.append((now - self._marked[1]) / (index - self._marked[0]))
            self._marked = self._latest
        if self._capture is None:
            return None
        with self._lock:
            capture = self._capture
            if capture is None or index < capture.first_index:
                return None
            capture.left -= 1
            if not capture.left:
                self._capture = None
            # It has begun, so a proposal that comes only now changes nothing.
            capture.latest_index = index
            claim = Claim(capture)
            self._claims = [*(c for c in self._claims if not (c.is_queued or c.is_lost)), claim]
            return claim

    def abandon(self, claim: Claim, reason: str) -> None:
        """Unless its trace is on its way."""
        if not claim.is_queued:
            self.lose(claim, reason)

    def lose(self, claim: Claim, reason: str) -> None:
        with self._lock:
            if not claim.is_lost:
                claim.is_lost = True
                self._take_back(claim.capture, 1, reason)

    def charge(self, cost_s: float) -> None:
        with self._lock:
            self._paid_at = max(self._paid_at, perf_counter()) + cost_s / _SHARE

    def _accept(self, command: Command) -> None:
        if refusal := self._obstacle or self._why_rest():
            self.answers.append(Answer(command.id, 0, refusal))
            return
        steps = min(command.steps, self._most_steps)
        reasons = [_NO_STACK] if command.stack and not self.can_stack else []
        if steps < command.steps:
            reasons.append(f"the job's hook has capture_steps={steps}")
        index, notice = self._latest[0], 1 + math.ceil(_NOTICE_S / self._pace_s())
        capture = _Capture(
            command.id,
            stack=command.stack and self.can_stack,
            granted=steps,
            left=steps,
            first_index=index + notice,
            latest_index=index + _MOST_NOTICES * notice,
            reason="; ".join(reasons),
        )
        self._capture = capture if steps else None
        self.answers.append(Answer(command.id, steps, capture.reason, capture.first_index))

    def _pace_s(self) -> float:
        """From the start of one step to that of the next. The least, since a loop may pause."""
        (first, began), (last, ended) = self._marked, self._latest
        newest = [(ended - began) / (last - first)] if last > first >= 0 else []
        return max(min(self._paces_s or newest, default=_NOTICE_S), 1e-6)

    def _why_rest(self) -> str | None:
        rest_s = self._paid_at - _BURST_S / _SHARE - perf_counter()
        if rest_s <= 0:
            return None
        return f"captures may take {_SHARE:.0%} of a job's time; ask again in {math.ceil(rest_s)} s"

    def _cancel(self, reason: str) -> None:
        capture, self._capture = self._capture, None
        if capture:
            self._take_back(capture, capture.left, reason)

    def _take_back(self, capture: _Capture, steps: int, reason: str) -> None:
        capture.granted -= steps
        if reason not in capture.reason:
            capture.reason = "; ".join(filter(None, (capture.reason, clean(reason))))[:_MOST_REASON]
        self.answers.append(Answer(capture.id, capture.granted, capture.reason))

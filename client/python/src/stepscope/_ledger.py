"""Divides a loop's time among its steps and phases, so that they add up to the clock.

A step is over once both the host and the device have finished it, and it lasts from the end of the
one before. So whatever the host does while the device still works, such as waiting for data or for
a result, costs nothing. When the device finished is known only from a fence every few steps. The
steps between two fences get equal shares of its work. A device that has no fences shows only at the
end of a traced step how far it is behind.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stepscope._capture import Claim
from stepscope._stacks import Sample
from stepscope._timing import Timing

# A device that was idle at so many fences in a row is taken to keep up with the host.
_IDLE_FENCES = 8
# How much longer than expected a step may take before the ledger goes on without word of it.
_UNFENCED_PATIENCE_S = 0.05
_FENCED_PATIENCE_S = 1.0

# By loader: batches, and the waits in the gap, in the step and behind the device.
Fetches = dict[int, list[float]]


@dataclass(slots=True)
class Fence:
    """A point in the device's queue of work. Times are those of `perf_counter`."""

    done_at: float | None = None
    # Then the work before it may have ended any time before `done_at`.
    was_idle: bool = False
    # Whether `done_at` gets set without the loop's help.
    is_watched: bool = False


@dataclass(slots=True)
class Step:
    """What the host saw of a step. The ledger completes its `timing`."""

    timing: Timing
    began: float
    ended: float = 0.0
    is_open: bool = True
    # For the schedule, for a capture, or for both.
    is_due: bool = False
    claim: Claim | None = None
    # The phase that takes its time, if it raised.
    failed_as: str | None = None
    is_async: bool = False
    # Without fences: for how long the device is taken to work on after the last step.
    queued_s: float = 0.0
    # The host's time in the gap before it and in itself, without phases; and its waits there.
    gap_s: float = 0.0
    own_s: float = 0.0
    gap_input_s: float = 0.0
    gap_idle_s: float = 0.0
    own_input_s: float = 0.0
    fetches: Fetches | None = None
    samples: Sequence[Sample] = ()
    fence: Fence | None = None

    @property
    def is_traced(self) -> bool:
        return self.is_due or self.claim is not None

    @property
    def has_stack(self) -> bool:
        return self.claim is not None and self.claim.capture.stack


@dataclass(slots=True)
class Phase:
    name: str
    began: float
    ended: float
    is_in_step: bool


class Sink(Protocol):
    def add_step(self, step: Step, ended: float, gap_input_s: float) -> None: ...
    def add_phase(self, name: str, duration_s: float, ended: float) -> None: ...


IDLE = "(idle)"
PROFILING = "(profiling)"


class Ledger:
    """Takes steps and phases in the order in which they end."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        # Of the last step that has been passed on. None before the first.
        self.ended: float | None = None
        # Of recent steps.
        self.mean_step_s = 0.0
        self._held: collections.deque[Step | Phase] = collections.deque()
        self._fenced: collections.deque[Step] = collections.deque()
        self._device_ended = 0.0
        self._device_step_s = 0.0
        self._idle_fences = 0
        # Phases since `ended`.
        self._gap_phases_s = self._own_phases_s = 0.0

    @property
    def is_waiting(self) -> bool:
        return bool(self._fenced)

    @property
    def last_unfenced(self) -> Step | None:
        """The newest step, if it is held and has no fence."""
        last = next((item for item in reversed(self._held) if isinstance(item, Step)), None)
        return last if last and not last.fence else None

    def add_step(self, step: Step) -> None:
        if step.is_async or self._held:
            self._held.append(step)
        else:
            self._pass_step(step, step.ended)

    def add_phase(self, phase: Phase) -> None:
        if self._held:
            self._held.append(phase)
        else:
            self._pass_phase(phase)

    def add_fence(self, step: Step, fence: Fence) -> None:
        """`step` is `last_unfenced`."""
        step.fence = fence
        self._fenced.append(step)

    def settle(self) -> None:
        """Passes on the steps that the device is known to have finished."""
        while self._fenced and (fence := self._fenced[0].fence) and fence.done_at is not None:
            last = self._fenced[0]
            step_s = self._most_work_s(last, fence)
            if fence.was_idle:
                self._idle_fences += 1
                if self._idle_fences >= _IDLE_FENCES:
                    self._device_step_s = 0.0
                step_s = min(step_s, self._device_step_s)
            else:
                self._device_step_s, self._idle_fences = step_s, 0
            while (first := self._first_step()) is not last:
                self._release(min(self._device_start(first) + step_s, fence.done_at))
            self._release(self._device_start(last) + step_s if fence.was_idle else fence.done_at)

    def settle_overdue(self, now: float, *, finally_: bool = False) -> None:
        """Passes on those that should be finished by now: no more fences may come."""
        self.settle()
        while self._held:
            expected = self._device_start(self._first_step()) + self._device_step_s
            fence = self._fenced[0].fence if self._fenced else None
            if fence and fence.is_watched and not finally_:
                return
            patience_s = (
                _FENCED_PATIENCE_S + 2 * self._device_step_s if fence else _UNFENCED_PATIENCE_S
            )
            if expected + patience_s > now and not finally_:
                return
            self._release(expected)

    def _first_step(self) -> Step:
        first = self._held[0]
        assert isinstance(first, Step)
        return first

    def _device_start(self, step: Step) -> float:
        ready = step.began + step.own_input_s + max(step.timing.compilation_s, 0.0)
        return max(self._device_ended, min(ready, step.ended))

    def _most_work_s(self, last: Step, fence: Fence) -> float:
        """The most that each step up to `last` can have given the device to do."""
        assert fence.done_at is not None
        starts = []
        for item in self._held:
            if isinstance(item, Step):
                starts.append(self._device_start(item))
            if item is last:
                break
        # A stall on the host, such as a compilation, is no work to share out.
        if not fence.was_idle and last.ended - last.began > 2 * self.mean_step_s and starts[1:]:
            starts[-1] = max(starts[-1], last.ended)
        shares_s = ((fence.done_at - start) / (len(starts) - i) for i, start in enumerate(starts))
        return max(min(shares_s), 0.0)

    def _release(self, device_ended: float) -> None:
        step = self._first_step()
        self._held.popleft()
        if step.fence:
            self._fenced.popleft()
        self._device_ended = device_ended
        self._pass_step(step, max(step.ended, device_ended))
        while self._held and isinstance(phase := self._held[0], Phase):
            self._held.popleft()
            self._pass_phase(phase)

    def _pass_phase(self, phase: Phase) -> None:
        duration_s = phase.ended - max(phase.began, self.ended or phase.began)
        if duration_s <= 0:
            return
        if phase.is_in_step:
            self._own_phases_s += duration_s
        elif self.ended is not None:
            self._gap_phases_s += duration_s
        self._sink.add_phase(phase.name, duration_s, phase.ended)

    def _pass_step(self, step: Step, ended: float) -> None:
        before = step.began if self.ended is None else self.ended
        self.ended = ended = max(ended, before)
        free_at = before + step.queued_s
        gap_s = max(step.began - free_at - self._gap_phases_s, 0.0)
        duration_s = max(ended - before - self._gap_phases_s - self._own_phases_s, 0.0)
        self._gap_phases_s = self._own_phases_s = 0.0
        if step.failed_as:
            self._sink.add_phase(step.failed_as, duration_s, ended)
            return
        # The fetch comes last in the gap, so the device's work hides the rest first.
        gap_input_s = min(step.gap_input_s, gap_s)
        idle_s = min(step.gap_idle_s, gap_s - gap_input_s)
        timing = step.timing
        timing.duration_s = duration_s - idle_s
        timing.between_s = gap_s - gap_input_s - idle_s
        if timing.input_s is not None:
            hidden_s = max(free_at - step.began, 0.0)
            timing.input_s = gap_input_s + max(step.own_input_s - hidden_s, 0.0)
        # So that one stall, or the first step, does not stand for all.
        recent_s = min(timing.duration_s, 4 * self.mean_step_s or timing.duration_s)
        self.mean_step_s += (recent_s - self.mean_step_s) / 8
        if idle_s:
            self._sink.add_phase(IDLE, idle_s, ended)
        self._sink.add_step(step, ended, gap_input_s)


class Crowd:
    """Takes over from a ledger once steps overlap. Those that are open share each moment."""

    def __init__(self, sink: Sink, since: float) -> None:
        self._sink = sink
        self._now = since
        # What a step that had always been open would have had.
        self._share_s = 0.0
        self._open: dict[int, float] = {}

    def begin(self, step: Step) -> None:
        self._advance(step.began)
        self._open[id(step)] = self._share_s

    def end(self, step: Step) -> None:
        self._advance(step.ended)
        own_s = self._share_s - self._open.pop(id(step))
        if step.failed_as:
            self._sink.add_phase(step.failed_as, own_s, step.ended)
            return
        step.timing.duration_s = step.ended - step.began
        step.timing.shared_s = step.timing.duration_s - own_s
        step.timing.input_s = None
        self._sink.add_step(step, step.ended, 0.0)

    def forget(self, step: Step) -> None:
        self._open.pop(id(step), None)

    def _advance(self, now: float) -> None:
        if now <= self._now:
            return
        if self._open:
            self._share_s += (now - self._now) / len(self._open)
        else:
            self._sink.add_phase(IDLE, now - self._now, now)
        self._now = now

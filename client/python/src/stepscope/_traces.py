"""Which of a loop's steps are traced, who pays for that, and where the traces go."""

from __future__ import annotations

import collections
import contextlib
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stepscope._lane import Request
from stepscope._ledger import Step
from stepscope._line_up import LineUp
from stepscope._log import Warnings
from stepscope._module_paths import Roots
from stepscope._schedule import BudgetSchedule, Schedule
from stepscope._scopes import Scopes
from stepscope._sender import Sender
from stepscope._timing import INT64
from stepscope._tracers import Wishes

if TYPE_CHECKING:
    from stepscope._hook import Hook

_USUAL_STEPS = 15
_MOST_LEAKED_BYTES = 512 << 20


@contextlib.contextmanager
def guard(warnings: Warnings) -> Iterator[None]:
    """Keeps a framework's failure to trace out of the training loop."""
    try:
        yield
    except Exception as error:
        warnings.once("tracing", f"could not trace a step: {error!r}")


class Traces:
    """The schedule spends the overhead budget, and captures have an allowance of their own."""

    _leaked_bytes = 0  # By all of this process's hooks.

    def __init__(self, hook: Hook, sender: Sender, now: float) -> None:
        self.schedule = (
            BudgetSchedule(hook.warmup_steps, hook.overhead, sender, now)
            if hook.overhead and not hook.trace_every
            else Schedule(hook.warmup_steps, hook.trace_every)
        )
        self._sender = sender
        self._captures = sender.captures
        self._warnings = hook.pusher._warnings
        self._overhead = hook.overhead
        self._roots = Roots()
        # Of the last traced step: its capture or 0, and what went wrong.
        self._capture_id = 0
        self._failure = ""
        self._usual_s: collections.deque[float] = collections.deque(maxlen=_USUAL_STEPS)
        self._line_up = LineUp()
        if hook.overhead or hook.trace_every or hook.capture_steps:
            with contextlib.suppress(Exception):
                self._line_up.enrol(hook.pusher._model)
        if hook.capture_steps:
            self._captures.allow(hook.capture_steps)
        else:
            self._captures.forbid("the job takes no captures: give its hook capture_steps=N")

    def choose(self, step: Step, index: int) -> None:
        step.is_due = self.schedule.due(index, step.began)
        step.claim = self._captures.claim(index, step.began)
        if step.is_traced and Traces._leaked_bytes >= _MOST_LEAKED_BYTES:
            obstacle = f"ROCm's tracer has leaked {_MOST_LEAKED_BYTES >> 20} MiB"
            self._warnings.once("obstacle", f"steps are timed, but not traced: {obstacle}")
            self.schedule = Schedule(0, None)
            self._captures.forbid(obstacle)
            step.is_due, step.claim = False, None
        if step.is_traced:
            self._capture_id = step.claim.capture.id if step.claim else 0

    def wishes(self, step: Step) -> Wishes:
        return Wishes(step.has_stack, Scopes(self._roots, self._warnings))

    def line_up(self, index: int, step_s: float) -> None:
        self._line_up.meet(index, step_s, self._capture_id)

    def keeps(self, step: Step, ran_optimizer: bool) -> bool:
        return step.claim is not None or self.schedule.is_typical(ran_optimizer)

    def push(self, step: Step, request: Request) -> bool:
        request.claim = step.claim
        if step.timing.step in INT64:
            request.step = step.timing.step
        is_queued = self._sender.add(request)
        if step.claim:
            step.claim.is_queued = is_queued
        return is_queued

    def abandon(self, step: Step, reason: str | None = None) -> None:
        """Call once no trace of the step is to come, so that no capture waits for one."""
        if step.claim:
            self._captures.abandon(step.claim, reason or f"could not trace: {self._failure}")

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        with guard(self._warnings):
            try:
                yield
            except Exception as error:
                self._failure = str(error) or repr(error)
                raise

    def charge(self, cost_s: float) -> None:
        """Counts time spent on the last trace."""
        if self._capture_id:
            self._charge_captures(cost_s)
        else:
            self.schedule.charge(cost_s)

    def timed(self, step: Step, now: float) -> None:
        """Called for every step but the first."""
        duration_s = step.timing.duration_s
        if step.claim is None:
            self.schedule.timed(duration_s, step.is_due, now)
            self._usual_s.append(duration_s)
        elif self._usual_s:
            self._charge_captures(max(duration_s - statistics.median(self._usual_s), 0.0))

    def count_side_effects(self, profiler_stays: bool, leaked_bytes: int) -> None:
        """Of a trace that has just ended."""
        schedule = self.schedule
        schedule.profiler_stays = profiler_stays
        Traces._leaked_bytes += leaked_bytes
        schedule.leaked_bytes = Traces._leaked_bytes
        if schedule.lasting_slowdown > self._overhead:
            self._warnings.once(
                "lasting",
                f"steps have been {schedule.lasting_slowdown:.0%} slower since the first trace, "
                "because CUDA's profiler stays attached. Traces are now rarer. `overhead=0` never "
                "starts it, and TEARDOWN_CUPTI=1 detaches it, which is not safe with CUDA graphs.",
            )

    def _charge_captures(self, cost_s: float) -> None:
        self._captures.charge(cost_s)
        self.schedule.overlook(cost_s)

"""What all hooks share: they time every step, and trace those that the schedule chooses."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import math
import random
import statistics
import threading
import time
import weakref
from collections.abc import Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from stepscope import _devices, _loader_workers, _probes, _tracers
from stepscope._ledger import PROFILING, Crowd, Fence, Ledger, Phase, Step
from stepscope._meter import Meter
from stepscope._pulse import Pulse
from stepscope._report import Report
from stepscope._timing import Timing
from stepscope._traces import Traces

if TYPE_CHECKING:
    from stepscope._hook import Hook

FAILED = "(failed steps)"
UNFINISHED = "(unfinished steps)"
AFTER_TRAINING = "after training"
# A fence costs about 0.2 ms, so there is one for each so much time of steps.
_FENCE_EVERY_S = 0.15
_FIRST_FENCED_STEPS = 32
_MOST_FRESH_STEPS = 256
_RECENT_TRACES = 3
_LAST_FENCE_WAIT_S = 2.0
# A long phase is reported in parts, so that it shows while it lasts.
_PHASE_PART_S = 2.0


class Loop:
    """One process's steps and phases. Any thread may run them, also several at once."""

    def __init__(self, hook: Hook) -> None:
        self.sender = hook.pusher._sender or hook.pusher._start()
        self.warnings = hook.pusher._warnings
        self.framework = hook.framework
        self.traces = Traces(hook, self.sender, perf_counter())
        self.report = Report(self.sender, self.traces)
        self.sender.facts.flops_per_token = hook.flops_per_token
        self.sender.facts.peak_tflops = hook.peak_tflops
        for name, duration_s in hook.early_phases_s.items():
            self.report.add_phase(name, duration_s, perf_counter())
        hook.early_phases_s = {}
        self._devices: _devices.Devices | None = None
        self._has_fences = True
        self._probe()
        self._meter = Meter(_weak_call(self._is_device_busy))
        # The last step of this thread or task.
        self._last_here: contextvars.ContextVar[Step | None] = contextvars.ContextVar(
            "step", default=None
        )
        self._random = random.Random()
        self._is_async = False
        self._steps_to_look = 0  # At the devices.
        # How long the last drain took, and those that ended the latest traced steps.
        self._drain_s = self._queued_s = 0.0
        self._drains_s: collections.deque[float] = collections.deque(maxlen=_RECENT_TRACES)

        # Guards all below. A signal's handler may flush while it is held.
        self._lock = threading.RLock()
        self._ledger = Ledger(self.report)
        self._crowd: Crowd | None = None
        self._last: Step | None = None
        self._index = self._number = self._phase_fenced_index = -1
        # The open phases, innermost last. None stands for a step, which interrupts them.
        self._phases: list[str | None] = []
        self._phase_began = 0.0
        # The host's time in phases, in the gap and in the step.
        self._phases_s = [0.0, 0.0]
        self._fresh: collections.deque[Step | Phase] = collections.deque()
        # The sender keeps this loop, but not the hook, until it has its last steps.
        self.sender.before_packing = self._catch_up
        self.sender.has_hook = True
        self._pulse = Pulse(self.sender, _weak_call(self._progress))
        self._pulse.start()

    @property
    def is_in_step(self) -> bool:
        """In this thread or task."""
        last = self._last_here.get()
        return last is not None and last.is_open

    @property
    def mean_step_s(self) -> float:
        """Of recent steps."""
        return self._ledger.mean_step_s

    def begin(
        self, number: int | None = None, *, is_own_number: bool = True, at: float | None = None
    ) -> Step:
        """`at` is for a step that shows itself only later. It is not before the last one's end."""
        if number is not None:
            try:
                number = int(number)
            except Exception as error:
                self.warnings.once("number", f"a step's number is malformed: {error}")
                number = None
        with self._lock:
            now = at or perf_counter()
            self._index = index = self._index + 1
            self._number = self._number + 1 if number is None else number
            step = Step(Timing(self._number, 0.0, input_s=0.0), now)
            last, self._last = self._last, step
            if last is None:
                self.sender.facts.has_own_numbers = is_own_number and number is not None
            elif last.is_open and not self._crowd:
                self._become_crowded(last)
            try:
                is_serving = bool(self._crowd) or self._last_here.get() is not last
                self._pulse.begin_step(self._number, is_serving=is_serving)
                if self._crowd:
                    self._crowd.begin(step)
                else:
                    self._begin_alone(step, last, index)
                self._last_here.set(step)
            except BaseException:
                self._abandon(step)
                raise
        return step

    def end(
        self,
        step: Step,
        examples: int | None = None,
        tokens: int | None = None,
        *,
        completed: bool = True,
        unfinished_as: str = FAILED,
        at: float | None = None,
    ) -> None:
        # A copy of a hook, or the child of a fork, may hold another loop's step.
        if not step.is_open or not (self._crowd or step is self._last):
            return
        try:
            self._end(step, examples, tokens, None if completed else unfinished_as, at)
        except BaseException:
            self._abandon(step)
            raise

    def open_phase(self, name: str) -> bool:
        """False for a thread that runs beside the loop, and so takes none of its time."""
        with self._lock:
            if self._crowd or threading.get_ident() != self._meter.thread:
                return False
            # Or the work that is still queued could be taken for the phase's, or the reverse.
            steps_s = (self._index - self._phase_fenced_index) * self._ledger.mean_step_s
            if self._is_async and not self._meter.is_in_step and steps_s > _FENCE_EVERY_S / 2:
                self._phase_fenced_index = self._index
                self._fence_last()
            self._cut_phase(perf_counter())
            self._phases.append(name)
            self._meter.pause(True)
            self._pulse.move(name)
            return True

    def close_phase(self, name: str) -> None:
        with self._lock:
            if not self._crowd and name in self._phases:
                self._cut_phase(perf_counter())
                self._leave(name)
                self._pulse.move(self._open_phase())

    def name_gap(self, name: str) -> None:
        """Makes a phase of the time since the last step or phase."""
        with self._lock:
            if not self._crowd and not self._phases and self._last:
                self._add_phase(name, self._phase_began, perf_counter())
                self._phase_began = perf_counter()

    def charge(self, since: float) -> None:
        """Moves the time since then from the steps to the budget."""
        with self._lock:
            now = perf_counter()
            self.traces.charge(now - since)
            if not self._crowd and not (self._phases and self._phases[-1]):
                self._add_phase(PROFILING, since, now)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Guards a block, and charges its time."""
        began = perf_counter()
        is_open = self.open_phase(PROFILING)
        try:
            with self.traces.guard():
                yield
        finally:
            if is_open:
                self.close_phase(PROFILING)
            self.traces.charge(perf_counter() - began)

    def drain(self) -> None:
        """Waits for the device, so that a trace holds all of a step's work and no other."""
        devices = self._find_devices()
        with self._lock:
            self._digest()
            if (step := self._ledger.last_unfenced) and (fence := self._fence()):
                self._ledger.add_fence(step, fence)
        began = perf_counter()
        has_queue = devices.drain()
        with self._lock:
            self._drain_s = perf_counter() - began if has_queue else 0.0
            if step := self._ledger.last_unfenced:
                self._ledger.add_fence(step, Fence(perf_counter(), was_idle=True))
            self._poll()

    def line_up_ranks(self) -> None:
        self.traces.line_up(self._index, self._ledger.mean_step_s)

    def keeps_trace(self, step: Step) -> bool:
        """Asked as a traced step is about to end."""
        return not self._crowd and self.traces.keeps(step, _probes.totals.ran_optimizer)

    def close(self) -> None:
        self._meter.is_closed = True

    def _end(
        self,
        step: Step,
        examples: int | None,
        tokens: int | None,
        failed_as: str | None,
        at: float | None,
    ) -> None:
        if problem := step.timing.count(examples, tokens):
            self.sender.refuse(problem)
        step.failed_as = FAILED if problem else failed_as
        if failed_as:
            self.traces.abandon(step, "a step did not finish")
        # Finding them takes a moment, which is the hook's and not the job's.
        if not at and self._devices is None and self._steps_to_look <= 1 and self._find_framework():
            with self.tracing():
                self._find_devices()
        with self._lock:
            step.ended, step.is_open = at or perf_counter(), False
            if self._crowd:
                self._crowd.end(step)
            else:
                self._end_alone(step)
            self._pulse.end_step(self._open_phase(), completed=failed_as is None)

    def _open_phase(self) -> str:
        return (not self._crowd and self._phases and self._phases[-1]) or ""

    def _progress(self) -> object:
        """A device may work off many steps while the host waits for one."""
        return _probes.totals.fetches, self._ledger.ended

    def _abandon(self, step: Step) -> None:
        """After Ctrl-C inside the hook. A notebook goes on, and no step must stay open."""
        with self._lock:
            step.ended, step.is_open = step.ended or perf_counter(), False
            self._meter.is_in_step = False
            self.traces.abandon(step, "a step was interrupted")
            if self._crowd:
                self._crowd.forget(step)
            elif None in self._phases:
                self._leave(None)

    def _begin_alone(self, step: Step, last: Step | None, index: int) -> None:
        meter = self._meter
        if self._phases:
            self._cut_phase(step.began)
            meter.pause(False)
        self._phases.append(None)
        meter.thread, meter.began, meter.is_in_step = threading.get_ident(), step.began, True
        if last:
            step.gap_s = step.began - last.ended - self._phases_s[0]
            step.queued_s = 0.0 if self._is_async or last.is_traced else self._queued_s
        # A server takes each request on another thread or task, and waits in between.
        if self._last_here.get() is not last:
            step.gap_idle_s = step.gap_s
        if index & (index - 1) == 0 or index % 256 == 0:
            meter.callers.learn()
            self._probe()
        self.traces.choose(step, index)

    def _end_alone(self, step: Step) -> None:
        meter, phases = self._meter, self._phases
        if phases[-1]:
            self._cut_phase(step.ended)
            meter.pause(False)
        self._phase_began = step.ended
        step.own_s = step.ended - step.began - self._phases_s[1]
        self._phases_s = [0.0, 0.0]
        meter.read(step)
        meter.is_in_step = False
        self._leave(None)
        self.traces.schedule.ended(self._index, step.ended, step.is_due, step.timing.ran_optimizer)
        self._fresh.append(step)
        step.is_async = self._is_async
        self._steps_to_look -= 1
        if step.is_traced:
            self._drains_s.append(self._drain_s)
            self._queued_s = statistics.median_low(self._drains_s)
        if self._steps_to_look <= 0 or step.is_traced:
            step.is_async = self._is_async = self._has_fences and self._find_devices().has_fences()
            self._fence_last()

    def _digest(self) -> None:
        """Does the sums for many steps at once.

        A step leaves the CPU's caches cold, and after one this code is eight times slower.
        """
        while self._fresh:
            item = self._fresh.popleft()
            if isinstance(item, Phase):
                self._ledger.add_phase(item)
                continue
            sees_input = self._meter.find_waits(item)
            # TensorFlow can fetch inside its graph, where only a trace sees it.
            if self.framework == "tensorflow" and not sees_input:
                item.timing.input_s = None
            self._ledger.add_step(item)
        self._meter.step_s = self._ledger.mean_step_s
        while self.sender.shrinking_s:
            self.traces.schedule.charge(self.sender.shrinking_s.popleft())

    def _fence_last(self) -> None:
        with self._lock:
            # The fence comes first, since the device goes on meanwhile.
            last = self._last
            needs_one = last and last.is_async and not last.is_open and not last.fence
            fence = self._fence() if needs_one else None
            self._digest()
            if fence and (step := self._ledger.last_unfenced):
                self._ledger.add_fence(step, fence)
            self._poll()
            if not self._has_fences:
                self._ledger.settle_overdue(perf_counter(), finally_=True)
            steps = _FENCE_EVERY_S / max(self._ledger.mean_step_s, _FENCE_EVERY_S / 500)
            # A fixed count could fall in step with the job's own waits.
            steps = math.floor(steps * self._random.uniform(0.5, 1.5))
            if self._index < _FIRST_FENCED_STEPS:
                steps = 1
            elif not self._is_async:
                steps = _MOST_FRESH_STEPS
            self._steps_to_look = steps

    def _fence(self) -> Fence | None:
        try:
            return self._devices.fence() if self._devices and self._has_fences else None
        except Exception as error:
            self._lose_fences(error)
            return None

    def _poll(self) -> None:
        try:
            if self._devices and self._has_fences:
                self._devices.poll()
        except Exception as error:
            self._lose_fences(error)
        self._ledger.settle()

    def _lose_fences(self, error: Exception) -> None:
        self._has_fences = False
        if threading.main_thread().is_alive():  # Otherwise Python is ending.
            self.warnings.once("fences", f"steps are timed on the host alone: {error!r}")

    def _is_device_busy(self) -> bool:
        fence = self._fence()
        return fence is not None and not fence.was_idle

    def _find_framework(self) -> str | None:
        """Not before the first step's end, by when it has shown itself."""
        self.framework = self.framework or _tracers.detect(self.warnings)
        self.sender.captures.can_stack = self.framework in (None, "torch")
        return self.framework

    def _find_devices(self) -> _devices.Devices:
        if self._devices is None and (framework := self._find_framework()):
            try:
                self._devices = _devices.DEVICES[framework]()
                self.sender.facts.devices = self._devices.count()
            except Exception as error:
                self._devices = _NO_DEVICES
                self._lose_fences(error)
        return self._devices or _NO_DEVICES

    def _probe(self) -> None:
        _probes.attach()
        _loader_workers.probe()
        if problems := _probes.problems:
            self.warnings.once("probes", f"cannot time a loader or a compiler: {problems[0]}")

    def _cut_phase(self, now: float) -> None:
        """Accounts for the innermost phase so far."""
        if self._phases and (name := self._phases[-1]):
            self._add_phase(name, self._phase_began, now)
        self._phase_began = now

    def _add_phase(self, name: str, began: float, ended: float) -> None:
        is_in_step = self._meter.is_in_step
        if is_in_step and self._last and began < self._last.began:
            began = self._last.began
        self._phases_s[is_in_step] += ended - began
        self._fresh.append(Phase(name, began, ended, is_in_step))

    def _leave(self, entry: str | None) -> None:
        phases = self._phases
        if phases[-1] == entry:
            phases.pop()
        else:  # Generators can close them out of order.
            del phases[len(phases) - 1 - phases[::-1].index(entry)]
        if phases or entry:
            self._meter.pause(bool(phases and phases[-1]))

    def _become_crowded(self, open_step: Step) -> None:
        self._digest()
        self._ledger.settle_overdue(open_step.began, finally_=True)
        self._crowd = Crowd(self.report, self._ledger.ended or open_step.began)
        self._crowd.begin(open_step)
        self.sender.captures.forbid("its steps overlap, so none can be traced")
        self._meter.is_closed = self._meter.is_paused = True

    def _catch_up(self, flush_timeout_s: float | None) -> None:
        """Passes on what the loop may never come back to; in a flush, all that it holds."""
        is_flush = flush_timeout_s is not None
        deadline = perf_counter() + min(flush_timeout_s or 0, _LAST_FENCE_WAIT_S)
        is_own_thread = threading.get_ident() == self._meter.thread
        if is_flush and is_own_thread and not self._crowd:
            self._fence_last()
        while is_flush and self._ledger.is_waiting and perf_counter() < deadline:
            time.sleep(0.002)
            with self._lock:
                if is_own_thread:
                    self._poll()
                self._ledger.settle()
        with self._lock:
            now = perf_counter()
            is_in_phase = not self._crowd and self._phases and self._phases[-1]
            if is_in_phase and (is_flush or now > self._phase_began + _PHASE_PART_S):
                self._cut_phase(now)
            self._digest()
            self._ledger.settle_overdue(now, finally_=is_flush)


_NO_DEVICES = _devices.Devices()


def _weak_call(method: Any) -> Any:
    """A background thread must not keep a forgotten hook alive."""
    reference = weakref.WeakMethod(method)
    return lambda *arguments: (alive := reference()) and alive(*arguments)

"""The hook for hand-written loops."""

from __future__ import annotations

import contextlib
import os
import threading
from time import perf_counter
from typing import TYPE_CHECKING, Any

from stepscope import _endings, _tracers
from stepscope._hook import Hook, HookOptions
from stepscope._lane import Request
from stepscope._ledger import Step
from stepscope._loop import FAILED, Loop
from stepscope._pulse import PAUSE
from stepscope._pusher import Pusher
from stepscope._watch import Watch

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# A trace is given up once its step has taken this long, and still calls models again and again.
_OVERRUN_S, _OVERRUN_STEPS, _OVERRUN_CALLS = 0.25, 10, 8


class Profiler:
    """Times every step of a TensorFlow, PyTorch or JAX loop, and traces a few.

        profiler = stepscope.Profiler("resnet")
        for batch in loader:
            with profiler.step():
                train(batch)

    The time between two blocks belongs to the second step. Threads and asyncio tasks may share a
    profiler; once their steps overlap, none is traced.

    Args:
        model: the name that queries use.
        framework: whose profiler to run; by default, that of the one in use.
        options: see HookOptions.
    """

    def __init__(
        self,
        model: str,
        *,
        framework: _tracers.Framework | None = None,
        **options: Unpack[HookOptions],
    ) -> None:
        if framework is not None and framework not in _tracers.TRACERS:
            raise ValueError(
                f"framework must be one of {list(_tracers.TRACERS)}, not {framework!r}"
            )
        self._hook = Hook(model, framework, **options)

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._hook.pusher

    def step(
        self, number: int | None = None, *, examples: int | None = None, tokens: int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Wraps one training step. A step that raises is not reported, nor is one inside another.

        Args:
            number: the step's number; by default one more than the last, from 0. Give the global
                step, and those that a restart does again are known.
            examples: how many this worker processes in it, for throughput.
            tokens: the same, for throughput and MFU. A tensor would be waited for in every step.
        """
        return Block(self._hook, number, examples, tokens)

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Wraps work that is no step's, such as "eval" or "checkpoint", inside a step or not."""
        return self._hook.phase(name)

    def pause(self) -> contextlib.AbstractContextManager[None]:
        """The phase "pause", which may last for any time without being a hang."""
        return self.phase(PAUSE)

    def close(self) -> None:
        """Delivers what is queued, and tells that this worker has ended, as the exit would."""
        self.pusher.close()
        if loop := self._hook.started_loop():
            loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Block:
    """One step, and its trace if it is due."""

    __slots__ = ("_hook", "_loop", "_number", "_step", "_trace", "examples", "tokens")

    def __init__(
        self, hook: Hook, number: int | None, examples: int | None, tokens: int | None
    ) -> None:
        self._hook = hook
        self._number = number
        self.examples = examples
        self.tokens = tokens
        self._step: Step | None = None
        self._trace: _Trace | None = None

    def __enter__(self) -> None:
        self.begin()

    def begin(self, at: float | None = None) -> None:
        """`at` is in the past, and too late for a trace."""
        loop = self._loop = self._hook.loop()
        if loop.is_in_step:
            return
        try:
            step = self._step = loop.begin(self._number, at=at)
            if step.is_traced and at:
                loop.traces.abandon(step, "a step called no module, so its start was not seen")
            elif step.is_traced:
                self._trace = _Trace(loop, step)
                self._trace.start()
        except BaseException:  # Ctrl-C, after which a notebook goes on.
            self.end(completed=False)
            raise

    def __exit__(self, error_type: object, error: BaseException | None, *_: object) -> None:
        if error is not None:
            _endings.note(error)
        self.end(completed=error_type is None)

    def end(self, completed: bool, *, unfinished_as: str = FAILED, at: float | None = None) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        try:
            if self._trace:
                self._trace.stop(completed and not at)
        except BaseException:
            completed = False
            raise
        finally:
            self._loop.end(
                step,
                self.examples,
                self.tokens,
                completed=completed,
                unfinished_as=unfinished_as,
                at=at,
            )


class _Trace:
    # A process has one profiler, and a second would crash it.
    _turn: Any = threading.Lock()

    def __init__(self, loop: Loop, step: Step) -> None:
        self._loop = loop
        self._step = step
        self._held_turn: Any = None
        self._tracer: _tracers.Tracer | None = None
        self._watch: Watch | None = None
        self._thread = threading.get_ident()
        self._deadline, self._late_calls = 0.0, 0

    def start(self) -> None:
        loop = self._loop
        if not _Trace._turn.acquire(blocking=False):
            loop.traces.abandon(self._step, "another hook of this process was tracing")
            return
        self._held_turn = _Trace._turn
        with loop.traces.guard():
            loop.drain()
            if loop.framework is None:
                raise RuntimeError("none of TensorFlow, PyTorch and JAX is in use")
            tracer = _tracers.TRACERS[loop.framework]()
            with loop.tracing():
                wishes = loop.traces.wishes(self._step)
                tracer.start(wishes)
                self._tracer = tracer
                with loop.traces.guard():
                    loop.line_up_ranks()
                self._watch = Watch(tracer.entries(), lambda: self.stop(completed=False))
                tracer.mark(self._step.timing.step)
            self._deadline = perf_counter() + _OVERRUN_S + _OVERRUN_STEPS * loop.mean_step_s
            if wishes.scopes and not self._step.has_stack:
                wishes.scopes.before_outermost = self._stop_if_overrun

    def _stop_if_overrun(self) -> None:
        """A step that turns out to hold a whole validation would fill the memory with events."""
        if threading.get_ident() == self._thread and perf_counter() > self._deadline:
            self._late_calls += 1
            if self._late_calls > _OVERRUN_CALLS:
                self.stop(completed=False)

    def stop(self, completed: bool) -> None:
        loop = self._loop
        tracer, self._tracer = self._tracer, None
        try:
            if self._watch:
                self._watch.close()
            if tracer and completed:
                with loop.traces.guard():
                    loop.drain()
        finally:
            try:
                if tracer:
                    self._deliver(tracer, completed and loop.keeps_trace(self._step))
            finally:
                reason = "a step raised, ran far too long, or started a profiler of its own"
                loop.traces.abandon(self._step, None if completed else reason)
                turn, self._held_turn = self._held_turn, None
                if turn:
                    turn.release()

    def _deliver(self, tracer: _tracers.Tracer, is_kept: bool) -> None:
        loop = self._loop
        with loop.tracing():
            data = tracer.stop()
            loop.traces.count_side_effects(tracer.stays, tracer.leaked_bytes)
            if is_kept:
                wait_us = loop.report.take_usual_wait_s() * 1e6
                loop.traces.push(self._step, Request("trace", data, input_wait_us=wait_us))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Trace, "_turn", threading.Lock()))

"""The hook for `torch.profiler`."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager, ExitStack
from time import perf_counter
from typing import TYPE_CHECKING, Any

from torch.autograd.profiler import profile as autograd_profile
from torch.profiler import ProfilerAction
from torch.profiler import profile as torch_profile

from stepscope import _gloo, _quiet, _tracers
from stepscope._hook import Hook, HookOptions
from stepscope._lane import Request
from stepscope._ledger import Step
from stepscope._loop import Loop
from stepscope._pusher import Pusher
from stepscope._traces import guard
from stepscope._watch import Watch

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["TraceHandler"]


class TraceHandler:
    """An `on_trace_ready` handler, with a schedule that keeps to the overhead budget.

        handler = stepscope.torch.TraceHandler("resnet")
        with torch.profiler.profile(schedule=handler.schedule, on_trace_ready=handler) as profile:
            for batch in loader:
                train(batch)
                profile.step()

    Under any other schedule it pushes the traces that it is given, and no timings.

    Args:
        model: the name that queries use.
        batch_size: this worker's, for throughput.
        options: see HookOptions.
    """

    def __init__(
        self, model: str, *, batch_size: int | None = None, **options: Unpack[HookOptions]
    ) -> None:
        self._hook = Hook(model, "torch", **options)
        self._batch_size = batch_size
        self._step: Step | None = None
        # A traced step that has ended, until its trace is ready; when; and whether to keep that.
        self._stopping: tuple[Step, float, bool] | None = None
        # When the profiler was left to start.
        self._starting_since = 0.0
        self._watch: Watch | None = None
        # Takes back what a traced step has changed.
        self._undo = ExitStack()
        _quiet.hush_kineto()

    def __getstate__(self) -> dict[str, Any]:
        unset = dict.fromkeys(("_step", "_stopping", "_watch"))
        return {**self.__dict__, **unset, "_undo": ExitStack()}

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._hook.pusher

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps work that is no step's, such as "checkpoint"."""
        return self._hook.phase(name)

    def schedule(self, step: int) -> ProfilerAction:
        """Called by `profile.step()`, which so tells how long each step takes."""
        loop = self._hook.loop()
        self._end_watch()
        self._undo.close()
        # The profile may have another `on_trace_ready`.
        if self._stopping:
            loop.traces.abandon(self._stopping[0], "the handler is not its `on_trace_ready`")
        # Step 0 is that of a new profile, such as the next epoch's.
        if self._step:
            self._end(loop, self._step, completed=step > 0)
        self._step = loop.begin(step, is_own_number=False)
        if not self._step.is_traced:
            return ProfilerAction.NONE
        with loop.traces.guard():
            loop.drain()
        with loop.tracing():
            wishes = loop.traces.wishes(self._step)
            if profile := _calling_profile():
                _gloo.protect(profile, self._undo)
                if wishes.stack:
                    self._add_stack(profile)
            # By then it has done all that takes time.
            self._watch = Watch(
                [(autograd_profile, "_start_trace")], lambda: self._start(loop, wishes)
            )
        self._starting_since = perf_counter()
        return ProfilerAction.RECORD_AND_SAVE

    def __call__(self, profile: Any) -> None:
        stopping, self._stopping = self._stopping, None
        if self._step is None:
            with guard(self.pusher._warnings):
                self.pusher.push_trace(_tracers.export_kineto(profile))
        # Otherwise it is of the step that the last `profile.step()` began, which never ran.
        elif stopping:
            step, since, is_kept = stopping
            loop = self._hook.loop()
            with loop.traces.guard():
                trace = _tracers.export_kineto(profile)
                loop.traces.count_side_effects(
                    _tracers.torch_profiler_stays(), _tracers.torch_profiler_leak(trace)
                )
                if is_kept:
                    loop.traces.push(step, Request("trace", trace))
            loop.traces.abandon(step)
            loop.charge(max(since, self._starting_since if self._watch else 0))
            self._starting_since = perf_counter()
        else:
            self._undo.close()

    def _end(self, loop: Loop, step: Step, completed: bool) -> None:
        is_stopping = step.is_traced and completed
        if is_stopping:
            with loop.traces.guard():
                loop.drain()
            with loop.tracing():
                _gloo.wait_for_threads()
        is_kept = is_stopping and loop.keeps_trace(step)
        # The last `profile.step()` of an epoch begins a step that never runs.
        loop.end(step, self._batch_size, completed=completed, unfinished_as="between profiles")
        self._stopping = (step, perf_counter(), is_kept) if is_stopping else None

    def _add_stack(self, profile: Any) -> None:
        # With acc_events, the inner profiler of the last trace is used again.
        for each in (profile, profile.profiler):
            if each is not None and not each.with_stack:
                each.with_stack = True
                self._undo.callback(setattr, each, "with_stack", False)

    def _start(self, loop: Loop, wishes: _tracers.Wishes) -> None:
        self._end_watch()
        with loop.traces.guard():
            if wishes.scopes:
                self._undo.callback(wishes.scopes.close)
                wishes.scopes.open()
            loop.line_up_ranks()
        loop.charge(self._starting_since)

    def _end_watch(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None


def _calling_profile() -> Any:
    """A schedule is told only the step's number, and the job may have wrapped it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == torch_profile.__module__:
            caller = frame.f_locals.get("self")
            if isinstance(caller, torch_profile):
                return caller
    return None

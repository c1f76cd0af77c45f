"""The hook for TensorFlow's sessions and estimators."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from stepscope import _quiet
from stepscope._hook import Hook, HookOptions
from stepscope._lane import Request
from stepscope._ledger import Step
from stepscope._pusher import Pusher
from stepscope._traces import guard

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SessionRunHook"]


class SessionRunHook(tf.compat.v1.train.SessionRunHook):
    """`MonitoredTrainingSession(hooks=[stepscope.tensorflow.SessionRunHook("resnet")])`.

    Each `run` of the session is a step, numbered from 0.

    Args:
        model: the name that queries use.
        batch_size: this worker's, for throughput.
        options: see HookOptions.
    """

    def __init__(
        self, model: str, *, batch_size: int | None = None, **options: Unpack[HookOptions]
    ) -> None:
        self._hook = Hook(model, "tensorflow", **options)
        self._batch_size = batch_size
        self._described = False
        self._step: Step | None = None

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._hook.pusher

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps work that is no step's, such as "checkpoint"."""
        return self._hook.phase(name)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._described = False
        self._abandon_step()
        if loop := self._hook.started_loop():
            loop.name_gap("between sessions")
        with guard(self.pusher._warnings):
            self.pusher.set_graph(session.graph.as_graph_def())

    def before_run(self, run_context: Any) -> Any:
        self._abandon_step()
        self._step = self._hook.loop().begin()
        if not self._step.is_traced:
            return None
        with guard(self.pusher._warnings):
            _hush_next_run(run_context.session)
        # The partition graphs hold the fused ops, and do not change.
        options = tf.compat.v1.RunOptions(
            trace_level=tf.compat.v1.RunOptions.FULL_TRACE,
            output_partition_graphs=not self._described,
        )
        return tf.compat.v1.train.SessionRunArgs(None, options=options)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        loop = self._hook.loop()
        if not (step := self._step):
            return
        if step.is_traced and loop.keeps_trace(step):
            with loop.tracing():
                request = Request("run_metadata", run_values.run_metadata.SerializeToString())
                self._described |= loop.traces.push(step, request)
            loop.traces.abandon(step)
        loop.end(step, self._batch_size)

    def end(self, session: Any) -> None:
        self.pusher.flush()

    def _abandon_step(self) -> None:
        """The last run may have raised."""
        if self._step:
            self._hook.loop().end(self._step, completed=False)


def _hush_next_run(session: Any) -> None:
    """No hook is called after a run that raises, so the run itself must end the hush."""

    def run(*arguments: Any, **keywords: Any) -> Any:
        del session.run
        with _quiet.without_profiler_lines():
            return session.run(*arguments, **keywords)

    if "run" not in vars(session):
        session.run = run

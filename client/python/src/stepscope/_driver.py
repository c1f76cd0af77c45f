"""Steps and phases for a hook that is told of their ends in calls of their own."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from typing import Any

from stepscope._batches import Size, add
from stepscope._hook import Hook
from stepscope._loop import FAILED, UNFINISHED
from stepscope._profiler import Block
from stepscope._sharing import Group
from stepscope._watch import Shadow

_NOTHING = Size(0, 0)
# By thread. Few frameworks tell a callback that training has raised, which leaves a trace running.
_open: dict[int, Driver] = {}


class Driver:
    """It can be pickled."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.is_training = False
        # For what no callback is told. It is lifted when the training ends.
        self.shadow = Shadow()
        # If other ranks count the same batches.
        self.group: Group | None = None
        self._block: Block | None = None
        self._size: Size | None = None
        self._phase: contextlib.ExitStack | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_block": None, "_phase": None}

    @property
    def is_in_step(self) -> bool:
        return self._block is not None

    @property
    def is_in_phase(self) -> bool:
        return self._phase is not None

    def begin_training(self) -> None:
        # An exception may have left a step open.
        if driver := _open.get(threading.get_ident()):
            driver.end_step(completed=False)
        self.enter_phase(None)
        self.name_gap("between trainings")
        self.is_training = True

    def begin_step(self, number: int | None = None, *, at: float | None = None) -> None:
        self.end_step(completed=False)
        self._block, self._size = Block(self.hook, number, None, None), _NOTHING
        _open[threading.get_ident()] = self
        self._block.begin(at)

    def count(self, size: Size | None) -> None:
        """Adds a batch to the step. One of unknown size leaves the whole step without one."""
        self._size = add(self._size, size)

    def end_step(
        self, *, completed: bool = True, unfinished_as: str = FAILED, at: float | None = None
    ) -> None:
        block, self._block = self._block, None
        if block:
            _open.pop(threading.get_ident(), None)
            if self._size and self._size is not _NOTHING:
                counts = self.group.divide(*self._size) if self.group else self._size
                block.examples, block.tokens = counts
            block.end(completed, unfinished_as=unfinished_as, at=at)

    def enter_phase(self, name: str | None) -> None:
        """Ends the last one."""
        phase, self._phase = self._phase, None
        if phase:
            phase.close()
        if name:
            self._phase = contextlib.ExitStack()
            self._phase.enter_context(self.hook.phase(name))

    def name_gap(self, name: str) -> None:
        """Makes a phase of the time since the last step or phase."""
        if loop := self.hook.started_loop():
            loop.name_gap(name)

    def end_training(self) -> None:
        self.is_training = False
        self.shadow.lift()
        self.enter_phase(None)
        self.end_step(completed=False, unfinished_as=UNFINISHED)
        self.hook.pusher.flush()


def _abandon_trace() -> None:
    if driver := _open.get(threading.get_ident()):
        driver.end_step(completed=False)


atexit.register(_abandon_trace)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)

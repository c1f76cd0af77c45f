"""Finds the steps of a PyTorch loop that nobody has marked.

A step begins at the first call of a model, and ends once the optimizer has stepped. That is where
its owner would put `profiler.step()`, so loading, logging and validation lie between steps.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import multiprocessing.util
import os
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch._dynamo import eval_frame  # An optimizer has imported it.

from stepscope import _batches, _claims, _endings, _loader_workers, _probes
from stepscope._driver import Driver
from stepscope._first_call import FirstCall
from stepscope._hook import Hook
from stepscope._log import logger
from stepscope._loop import AFTER_TRAINING, FAILED, UNFINISHED
from stepscope._rounds import Rounds

_MARK = "_is_followed_by_stepscope"


class _Search:
    """One process's. The hook is made at the first step's end, so a mere model starts none."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._rounds = Rounds()
        self._feed = _batches.Feed()
        self._driver: Driver | None = None
        self._thread = threading.get_ident()
        self._depth = 0  # Optimizers and scalers wrap each other.
        self._is_closed = False
        # When a step that has not been opened is taken to have begun.
        self._since = perf_counter()
        self._first_call = FirstCall(self._on_first_call)
        self._first_call.arm()
        _probes.attach()
        _probes.on_batch = self._on_batch
        _loader_workers.probe()
        _claims.on_hook = self.close

    def add(self, optimizer: Any) -> None:
        self._rounds.add(optimizer)
        # Up to now, the job was still being set up.
        if not self._driver and not self._is_closed:
            self._thread, self._since = threading.get_ident(), perf_counter()
            self._first_call.arm(has_missed=True)

    def enter(self) -> bool:
        """Whether the step of an optimizer that begins now is followed, and needs `leave`."""
        if not self._driver:
            self._thread = threading.get_ident()
        if self._is_closed or threading.get_ident() != self._thread or _is_capturing():
            return False
        self._depth += 1
        return True

    def leave(self, optimizer: Any) -> None:
        """With None if the step has raised."""
        self._depth -= 1
        # Inside backward, each parameter has an optimizer of its own.
        if optimizer is not None and not self._depth and torch._C._current_graph_task_id() == -1:
            self._guard(self._on_optimizer, optimizer)

    def close(self) -> None:
        """At the exit, or for another hook."""
        if self._is_closed:
            return
        self._end()
        if self._driver:
            self._driver.hook.pusher.close()

    def _end(self) -> None:
        self._is_closed = True
        _probes.on_batch = None
        if self._driver and threading.get_ident() == self._thread:
            if stepped_at := self._rounds.stepped_at:
                self._driver.end_step(at=stepped_at)
            name = FAILED if _endings.sign else UNFINISHED
            self._driver.end_step(completed=False, unfinished_as=name)
            self._driver.name_gap(AFTER_TRAINING)
        self._first_call.close()

    def _on_first_call(self) -> None:
        if not self._driver:
            self._since = perf_counter()
        elif not _is_capturing():
            self._guard(self._driver.begin_step)

    def _on_batch(self, sampler: Any, batch: Any) -> None:
        if threading.get_ident() == self._thread:
            self._guard(self._feed.add, sampler, batch)

    def _on_optimizer(self, optimizer: Any) -> None:
        now = perf_counter()
        driver = self._driver or self._start()
        has_missed = not driver.is_in_step
        if has_missed:
            self._first_call.disarm()
            driver.begin_step(at=self._since)
        split_at, is_end = self._rounds.step(optimizer, now)
        if split_at:
            driver.end_step(at=split_at)
            driver.begin_step(at=split_at)
        if is_end:
            driver.count(self._feed.take(optimizer))
            driver.group = self._feed.group
            _probes.totals.ran_optimizer = True  # Even if a scaler has skipped it.
            driver.end_step(at=now if has_missed else None)
            self._since = perf_counter()
            self._first_call.arm(has_missed=has_missed)

    def _start(self) -> Driver:
        _claims.on_hook = bool
        with _claims.attaching():
            self._driver = Driver(Hook(self._model, "torch"))
        _claims.on_hook = self.close
        # Before the queue's last wait. The children of multiprocessing skip atexit.
        atexit.register(_end_at_exit)
        if multiprocessing.parent_process():
            multiprocessing.util.Finalize(None, _end_at_exit, exitpriority=1)
        return self._driver

    def _guard(self, call: Callable[..., object], *arguments: Any) -> None:
        try:
            call(*arguments)
        except Exception as error:
            logger.warning("stepscope: no more steps will be found: %r", error)
            with contextlib.suppress(Exception):
                self._end()


_search: _Search | None = None


def follow(model: str, optimizer: Any) -> None:
    """Call as an optimizer is made."""
    global _search
    if not _search:
        if _claims.has_hook:
            return
        _search = _Search(model)
    _search.add(optimizer)
    _wrap_step(type(optimizer), 0)
    # It skips the optimizer if the gradients overflow, and the loop counts a step all the same.
    _wrap_step(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler, 1)


def _wrap_step(owner: Any, place: int) -> None:
    """From outside, since PyTorch runs its own hooks inside a range that a trace must not cut.

    `place` is that of the optimizer among the arguments.
    """
    original = owner.step
    if getattr(original, _MARK, False):
        return
    enter, leave = map(torch.compiler.disable, (_enter, _Search.leave))
    # The first came with PyTorch 2.3.
    is_compiling = (
        getattr(torch.compiler, "is_dynamo_compiling", None) or torch._dynamo.is_compiling
    )

    def step(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling() or not (search := enter()):
            return original(*arguments, **keywords)
        stepped = None
        try:
            result = original(*arguments, **keywords)
            stepped = arguments[place] if arguments[place:] else keywords.get("optimizer")
            return result
        finally:
            leave(search, stepped)

    eval_frame.skip_code(step.__code__)
    setattr(step, _MARK, True)
    owner.step = functools.wraps(original)(step)


def _enter() -> _Search | None:
    return _search if _search and _search.enter() else None


def _is_capturing() -> bool:
    """What a CUDA graph records does not run, and must not be waited for."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _end_at_exit() -> None:
    if _search and not _search._is_closed:
        _search._end()


def _forget_parent() -> None:
    global _search
    if _search and _search._driver:
        _claims.has_hook = _claims.has_own_hook
    _search, _probes.on_batch, _claims.on_hook = None, None, bool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)

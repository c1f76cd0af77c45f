"""Tells when a PyTorch loop begins its next step: at its first call of a model."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from stepscope import _probes
from stepscope._module_calls import CALL, calls
from stepscope._stacks import walk

# Steps mostly begin with the same module. All are watched only this often.
_LEARN_EVERY_STEPS = 256
_MOST_CLASSES = 8

_Site = tuple[tuple[int, int], ...]


class FirstCall:
    """A call without gradients, or in `eval()` mode, is a validation's. But not if the last step
    began with the same one, as it does with a teacher or a frozen encoder.

    Args:
        begin: called once for each `arm`, on that thread. It must not raise.
    """

    def __init__(self, begin: Callable[[], None]) -> None:
        self._begin = begin
        self._is_open = calls.open()
        self._caller = getattr(getattr(torch.nn.Module, "_wrapped_call_impl", None), "__code__", 0)
        self._thread: int | None = None  # While it is armed.
        self._arms = 0
        self._classes: list[type] = []
        # Of the first call that did not train since the last step, and since the one before.
        self._site: _Site = ()
        self._last_site: _Site = ()
        self._is_evaluating = False  # The last module that was called.

    def arm(self, *, has_missed: bool = False) -> None:
        if not self._is_open:
            return
        self._arms = arms = self._arms + 1
        self._thread = threading.get_ident()
        self._last_site, self._site, self._is_evaluating = self._site, (), False
        is_learning = has_missed or arms & (arms - 1) == 0 or arms % _LEARN_EVERY_STEPS == 0
        calls.before_compiled = self._on_compiled
        calls.intercept(self._on_call, () if is_learning else self._classes)

    def disarm(self) -> None:
        if self._thread is not None:
            self._thread = None
            calls.before_compiled = bool
            calls.intercept(None)

    def close(self) -> None:
        self.disarm()
        if self._is_open:
            self._is_open = False
            calls.close()

    def _on_call(self, module: Any) -> Any:
        # TorchScript looks at every attribute.
        if self._thread == threading.get_ident() and sys._getframe(2).f_code is self._caller:
            self._is_evaluating = not module.training
            # Transforms and losses are modules too.
            if self._may_begin() and next(module.parameters(), None) is not None:
                if type(module) not in self._classes:
                    self._classes = [type(module), *self._classes[: _MOST_CLASSES - 1]]
                if self._fire():
                    return getattr(module, CALL)
        return vars(module).get(CALL)

    def _on_compiled(self) -> None:
        if self._thread == threading.get_ident() and self._may_begin():
            self._fire()

    def _trains(self) -> bool:
        return torch.is_grad_enabled() and not self._is_evaluating

    def _may_begin(self) -> bool:
        if (self._site and not self._trains()) or self._thread in _probes.fetching:
            return False
        # A model that is being exported would take the profiler's ops with it.
        return not (torch.jit.is_tracing() or getattr(torch.compiler, "is_compiling", bool)())

    def _fire(self) -> bool:
        if not self._trains():
            self._site = tuple((id(each.f_code), each.f_lasti) for each in walk(sys._getframe()))
            if self._site != self._last_site:
                return False
        self.disarm()
        self._begin()
        return True

"""Sees the calls of PyTorch modules, out of the compiler's sight.

Forward hooks would do, but torch.compile warns of them and compiles them in, copies of a model keep
them, and they turn off fast paths. Instead this stands in for `Module._compiled_call_impl`, which
every call looks up and nothing holds on to. It steps aside while compiled code runs, so that the
compiler and its guards only ever see PyTorch's own.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

CALL = "_compiled_call_impl"
# Compiled code calls this of the compiler's as it begins, and again from that frame as it ends.
_SWITCH = "_maybe_set_eval_frame"

# Gives what a call of the module is to run, or None for the usual.
Find = Callable[[Any], Callable[..., Any] | None]


class _StandIn:
    """It comes before a module's own, which `Module.compile` sets. TorchScript would compile a
    `property`."""

    def __init__(self, find: Find) -> None:
        self._find = find

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """dill and cloudpickle save a script's classes whole. They get PyTorch's own None."""
        return type(None), ()

    def __get__(self, module: Any, _: object = None) -> Callable[..., Any] | None:
        return None if module is None else self._find(module)

    def __set__(self, module: Any, compiled: object) -> None:
        vars(module)[CALL] = compiled


class ModuleCalls:
    """A process has one. Between `open` and `close`, which nest, it follows compiled code."""

    def __init__(self) -> None:
        # Called before a thread enters compiled code.
        self.before_compiled: Callable[[], object] = bool
        self._lock = threading.RLock()
        self._users = 0
        # By thread, the frame through which it has entered compiled code.
        self._compiled: dict[int, FrameType] = {}
        self._stand_in: _StandIn | None = None
        self._classes: tuple[type, ...] = ()
        self._changed: tuple[type, ...] = ()

    @property
    def is_in_compiled_code(self) -> bool:
        """Also in what the compiler has left to Python."""
        return threading.get_ident() in self._compiled

    def open(self) -> bool:
        """False if this PyTorch lacks the private names."""
        import torch
        from torch._dynamo import eval_frame  # Optimizers and the profiler have imported it.

        with self._lock:
            if not self._users:
                self._module, self._compiler = torch.nn.Module, eval_frame
                self._switch: Any = getattr(eval_frame, _SWITCH, None)
                if not (self._switch and hasattr(self._module, CALL)):
                    return False
                eval_frame.skip_code(self._on_switch.__code__)
                setattr(eval_frame, _SWITCH, self._on_switch)
            self._users += 1
            return True

    def close(self) -> None:
        with self._lock:
            self._users -= 1
            self.intercept(None)
            if not self._users:
                setattr(self._compiler, _SWITCH, self._switch)
                self._compiled.clear()

    def intercept(self, find: Find | None, classes: Iterable[type] = ()) -> None:
        """Replaces the last `find`. Changing a class slows its lookups, so name few, if any."""
        with self._lock:
            self._stand_in = _StandIn(find) if find else None
            self._classes = tuple(classes) or (self._module,)
            self._apply()

    def _apply(self) -> None:
        with self._lock:
            changed, self._changed = self._changed, ()
            for each in changed:
                if each is self._module:
                    setattr(each, CALL, None)
                else:
                    delattr(each, CALL)
            if self._stand_in and not self._compiled:
                self._changed = self._classes
                for each in self._classes:
                    setattr(each, CALL, self._stand_in)

    def _on_switch(self, callback: object) -> Any:
        """While the switch is on, the compiler would take any Python function that this calls."""
        thread, frame = threading.get_ident(), sys._getframe(1)
        if thread not in self._compiled:
            if callback is not None:
                self.before_compiled()
                self._compiled[thread] = frame
                self._apply()
        elif self._compiled[thread] is frame:
            before = self._switch(callback)
            del self._compiled[thread]
            self._apply()
            return before
        return self._switch(callback)

    def _forget(self) -> None:
        """A loader's worker may be forked at any time."""
        self._lock = threading.RLock()
        self.before_compiled = bool
        if self._users:
            self._users = 1
            self.close()


calls = ModuleCalls()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=calls._forget)

"""Opens a profiler range around each call of a PyTorch module, for the length of a traced step.

Forward hooks would do, but torch.compile warns of them and compiles them in, copies of a model keep
them, and they turn off fast paths. Instead this stands in for `Module._compiled_call_impl`, which
every call looks up and nothing holds on to. It steps aside while compiled code runs, so that the
compiler and its guards only ever see PyTorch's own.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepscope._log import Warnings
from stepscope._module_paths import Paths, Roots

_RANGE = "stepscope.module: "
_CALL = "_compiled_call_impl"
# Compiled code calls this of the compiler's as it begins, and again from that frame as it ends.
_SWITCH = "_maybe_set_eval_frame"


class _Thread(threading.local):
    def __init__(self) -> None:
        # The open ranges with their paths, innermost last.
        self.ranges: list[tuple[str, Any]] = []


class _StandIn:
    """It comes before a module's own, which `Module.compile` sets. TorchScript would compile a
    `property`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __get__(self, module: Any, _: object = None) -> Callable[..., Any] | None:
        return None if module is None else functools.partial(self._call, module)

    def __set__(self, module: Any, compiled: object) -> None:
        vars(module)[_CALL] = compiled


class Scopes:
    """Used once. A process has one that is open, as it has one profiler."""

    _open: Scopes | None = None

    def __init__(self, roots: Roots, warnings: Warnings) -> None:
        self._paths = Paths(roots)
        self._warnings = warnings
        self._thread = _Thread()
        self._lock = threading.RLock()
        # By thread, the frame through which it has entered compiled code.
        self._compiled: dict[int, FrameType] = {}

    def open(self) -> None:
        import torch
        from torch._dynamo import eval_frame  # The profiler has imported it.

        if Scopes._open:
            Scopes._open.close()
        self._module, self._compiler = torch.nn.Module, eval_frame
        self._range: Any = getattr(torch._C._profiler, "_RecordFunctionFast", None)
        self._switch: Any = getattr(eval_frame, _SWITCH, None)
        if not (self._range and self._switch and hasattr(self._module, _CALL)):
            self._warnings.once("scopes", f"cannot record modules in PyTorch {torch.__version__}")
            return
        eval_frame.skip_code(self._on_switch.__code__)
        Scopes._open = self
        setattr(eval_frame, _SWITCH, self._on_switch)
        self._stand_in()

    def close(self) -> None:
        """Call before the profiler stops: a range that ends later writes into freed memory."""
        self._remove()
        ranges = self._thread.ranges
        while ranges:
            ranges.pop()[1].__exit__(None, None, None)

    def _call(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        call = vars(module).get(_CALL) or module._call_impl
        ranges = self._thread.ranges
        caller = ranges[-1][0] if ranges else None
        try:
            path = self._paths.find(module, caller)
        except Exception as error:
            self._warnings.once("scopes", f"cannot name a {type(module).__name__}: {error!r}")
            path = None
        # A wrapper has the path of what it wraps.
        if path is None or path == caller:
            return call(*arguments, **keywords)
        opened = self._range(_RANGE + path)
        opened.__enter__()
        ranges.append((path, opened))
        try:
            return call(*arguments, **keywords)
        finally:
            if ranges:
                ranges.pop()[1].__exit__(None, None, None)

    def _on_switch(self, callback: object) -> Any:
        """While the switch is on, the compiler would take any Python function that this calls."""
        thread, frame = threading.get_ident(), sys._getframe(1)
        if thread not in self._compiled:
            if callback is not None:
                self._compiled[thread] = frame
                self._stand_in()
        elif self._compiled[thread] is frame:
            before = self._switch(callback)
            del self._compiled[thread]
            self._stand_in()
            return before
        return self._switch(callback)

    def _stand_in(self) -> None:
        with self._lock:
            if Scopes._open is self:
                setattr(self._module, _CALL, None if self._compiled else _StandIn(self._call))

    def _remove(self) -> None:
        with self._lock:
            if Scopes._open is not self:
                return
            Scopes._open = None
            setattr(self._module, _CALL, None)
            setattr(self._compiler, _SWITCH, self._switch)


def _forget() -> None:
    """A loader's worker may be forked in a traced step."""
    if scopes := Scopes._open:
        scopes._lock = threading.RLock()
        scopes._remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)

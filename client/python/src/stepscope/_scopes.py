"""Opens a profiler range around each call of a PyTorch module, for the length of a traced step."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from stepscope._log import Warnings
from stepscope._module_calls import CALL, calls
from stepscope._module_paths import Paths, Roots

_RANGE = "stepscope.module: "


class _Thread(threading.local):
    def __init__(self) -> None:
        # The open ranges with their paths, innermost last. A closure's has none.
        self.ranges: list[tuple[str | None, Any]] = []


class Scopes:
    """Used once. A process has one that is open, as it has one profiler."""

    _open: Scopes | None = None

    def __init__(self, roots: Roots, warnings: Warnings) -> None:
        self._paths = Paths(roots)
        self._warnings = warnings
        self._thread = _Thread()
        # Called before each call of a module by other code than a module's.
        self.before_outermost: Callable[[], object] = bool

    def open(self) -> None:
        import torch

        if Scopes._open:
            Scopes._open.close()
        self._range: Any = getattr(torch._C._profiler, "_RecordFunctionFast", None)
        if not (self._range and calls.open()):
            self._warnings.once("scopes", f"cannot record modules in PyTorch {torch.__version__}")
            return
        Scopes._open = self
        calls.intercept(lambda module: functools.partial(self._call, module))

    def close(self) -> None:
        """Call before the profiler stops: a range that ends later writes into freed memory."""
        if Scopes._open is self:
            Scopes._open = None
            calls.close()
        ranges = self._thread.ranges
        while ranges:
            ranges.pop()[1].__exit__(None, None, None)

    def _call(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        call = vars(module).get(CALL) or module._call_impl
        ranges = self._thread.ranges
        caller = ranges[-1][0] if ranges else None
        if caller is None:
            self.before_outermost()
            if Scopes._open is not self:
                return call(*arguments, **keywords)
        try:
            path = self._paths.find(module, caller)
        except Exception as error:
            self._warnings.once("scopes", f"cannot name a {type(module).__name__}: {error!r}")
            path = None
        # A wrapper has the path of what it wraps.
        if path is None or path == caller:
            return call(*arguments, **keywords)
        return self._in_range(path, call, *arguments, **keywords)

    def _in_range(self, path: str | None, call: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if Scopes._open is not self:
            return call(*arguments, **keywords)
        ranges = self._thread.ranges
        opened = self._range(_RANGE + (path or ""))
        opened.__enter__()
        ranges.append((path, opened))
        try:
            return call(*arguments, **keywords)
        finally:
            if ranges:
                ranges.pop()[1].__exit__(None, None, None)


def mark_closure(_: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """An optimizer's pre-hook. A closure gets the main model's range, or its time would be the
    optimizer's."""
    import torch

    if torch.compiler.is_compiling() or not (scopes := Scopes._open) or calls.is_in_compiled_code:
        return None
    closure = arguments[1] if arguments[1:] else keywords.get("closure")
    if not callable(closure) or isinstance(closure, torch.nn.Module):
        return None
    marked = functools.wraps(closure)(functools.partial(scopes._in_range, None, closure))
    if arguments[1:]:
        return (arguments[0], marked, *arguments[2:]), keywords
    return arguments, {**keywords, "closure": marked}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Scopes, "_open", None))

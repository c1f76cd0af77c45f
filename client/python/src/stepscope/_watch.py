"""Puts code of ours before a framework's functions, for a while."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

# A module or class, and the name of a function in it.
Entry = tuple[Any, str]


class Watch:
    """Until closed, calls `give_way` before this thread runs any of `entries`.

    A process has one profiler at a time, and the job's own comes first.
    """

    def __init__(self, entries: Iterable[Entry], give_way: Callable[[], None]) -> None:
        self._give_way = give_way
        self._thread = threading.get_ident()
        self._originals = [(owner, name, getattr(owner, name)) for owner, name in entries]
        for owner, name, original in self._originals:
            setattr(owner, name, self._wrap(original))

    def close(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())

    def _wrap(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def entry(*arguments: Any, **keywords: Any) -> Any:
            if self._originals and threading.get_ident() == self._thread:
                self._give_way()
            return original(*arguments, **keywords)

        return entry


class Shadow:
    """Covers one method of one object. A copy covers nothing."""

    def __init__(self) -> None:
        self._undo: Callable[[], object] = bool

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Shadow, ()

    def cover(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        """`function` is given the method, and then its arguments."""
        self.lift()
        original = getattr(owner, name)
        if name in vars(owner):
            self._undo = functools.partial(setattr, owner, name, original)
        else:
            self._undo = functools.partial(delattr, owner, name)
        setattr(owner, name, functools.wraps(original)(functools.partial(function, original)))

    def lift(self) -> None:
        undo, self._undo = self._undo, bool
        undo()

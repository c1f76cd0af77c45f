"""Who counts this process's steps under `stepscope run`, so that none counts twice.

The program's own hook comes first, then an attached callback, and then the search for a plain loop.
"""

import contextlib
import os
from collections.abc import Callable, Iterator

has_own_hook = False
has_hook = False
# Called when any hook is made.
on_hook: Callable[[], object] = bool
_is_attaching = False


def claim(model: str, server: str) -> None:
    """Call for each pusher that is made, or that arrives from another process."""
    global has_hook, has_own_hook
    if not os.environ.get("STEPSCOPE_ATTACH"):
        return
    from _stepscope_boot import note

    note("model", model, server)
    has_hook = True
    has_own_hook |= not _is_attaching
    on_hook()


@contextlib.contextmanager
def attaching() -> Iterator[None]:
    """A hook that is made in this block is not the program's own."""
    global _is_attaching
    _is_attaching = True
    try:
        yield
    finally:
        _is_attaching = False

"""Lets a PyTorch job's ranks begin a traced step together.

Their profilers take different times to start, and the quickest rank would show the difference as
communication. A barrier could hang the job, so they meet in the process group's store, and give up
after a moment.
"""

import collections
import os
import time
from typing import Any

from stepscope._launcher import torch_store

_PATIENCE_S = 0.5
# After so many misses in a row, the ranks are taken to run each at its own pace.
_MOST_MISSES = 3
_hooks: collections.Counter[str] = collections.Counter()


class LineUp:
    def __init__(self) -> None:
        self._store: Any = None
        self._key = ""
        # By capture, or under 0 for the schedule: a rank may refuse one, or hear of it late.
        self._misses: collections.Counter[int] = collections.Counter()

    def enrol(self, model: str) -> None:
        """Only ranks that have a hook are waited for."""
        if (store := torch_store()) is None:
            return
        _hooks[model] += 1
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        self._key = f"stepscope/line-up/{restarts}/{_hooks[model]}/{model}"
        store.add(self._key, 1)
        self._store = store

    def meet(self, index: int, step_s: float, capture_id: int) -> None:
        # A group that has been destroyed may have taken its store's server along.
        if self._store is None or self._misses[capture_id] >= _MOST_MISSES or torch_store() is None:
            return
        self._misses[capture_id] += 1
        began = time.monotonic()
        key = f"{self._key}/{index}"
        arrived, ranks = self._store.add(key, 1), self._store.add(self._key, 0)
        while arrived < ranks:
            waited_s = time.monotonic() - began
            if waited_s > _PATIENCE_S + step_s:
                return
            # The store's own wait would log its timeout into the job's output.
            time.sleep(max(ranks * 50e-6, min(waited_s, step_s) / 100))
            arrived = self._store.add(key, 0)
        del self._misses[capture_id]

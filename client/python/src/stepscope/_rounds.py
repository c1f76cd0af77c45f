"""Tells which step of which optimizer ends a step of the loop.

Where several take turns, as in a GAN, a round of them is one step. Nothing says how many there are,
so the one that joined last ends each round, until another comes twice without it.
"""

import weakref
from typing import Any, NamedTuple


class Turn(NamedTuple):
    # If set, it has turned out that a step ended at this earlier time.
    split_at: float | None
    is_end: bool


_END = Turn(None, True)


class Rounds:
    """Keeps no optimizer alive."""

    def __init__(self) -> None:
        self._known: weakref.WeakSet[Any] = weakref.WeakSet()
        # Those made since any last stepped. They replace the others, as in a sweep.
        self._fresh: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_fresh = False
        # The ids of the one that steps in every round, and of the one that ends it.
        self._leader = self._closer = 0
        # By id, when each stepped in the open round.
        self._stepped: dict[int, float] = {}
        # Whether those are newcomers, which may belong to the round before.
        self._are_late = False

    @property
    def stepped_at(self) -> float | None:
        """When the open round has ended, if it gets no further and still makes a step."""
        return max(self._stepped.values()) if self._leader in self._stepped else None

    def add(self, optimizer: Any) -> None:
        """Call as it is made."""
        self._fresh.add(optimizer)
        self._has_fresh = True

    def step(self, optimizer: Any, now: float) -> Turn:
        key, split_at = id(optimizer), None
        if key == self._closer and not (self._stepped or self._has_fresh):  # The usual case.
            return _END
        if optimizer not in self._known:
            self._known.add(optimizer)
            is_end = optimizer in self._fresh or not self._closer
            self._leader, self._closer = key if is_end else self._leader, key
            self._are_late |= not self._stepped
        elif key in self._stepped:
            split_at, is_end = max(self._stepped.values()), True
            self._leader = self._closer = key
        else:
            is_end = key == self._closer
            if self._are_late:
                self._stepped, self._are_late = {}, False
        self._stepped[key] = now
        self._fresh.clear()
        self._has_fresh = False
        if is_end:
            self._stepped, self._are_late = {}, False
        return Turn(split_at, is_end)

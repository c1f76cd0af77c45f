"""Decides for how long a worker has been still, and may be. docs/python.md gives the limits.

A worker is not still while it begins or ends a step or phase of any hook, fetches a batch, finishes
collectives or queued steps, reads or writes much, or moves on in its code. So a sleep, a lock, a
polling loop, a held GIL and a wait in a collective are still, and most evaluations and checkpoints
are not. The loop is the innermost one from which steps begin, so the end of an epoch is outside it.

A limit grows with the longest stall that the job has come back from. Waits for other ranks raise
only the limit of such waits, so waiting out a peer's checkpoint excuses no stall of its own.
"""

import collections
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from stepscope import _board, _places, _recorder
from stepscope._board import LONGEST_S, Board, Patience
from stepscope._link import Look, Setup
from stepscope._places import Stack
from stepscope._process import Usage

OVERDUE_S = 3.0
ORDINARY_LIMIT_S = 10.0
LONG_LIMIT_S = 300.0
# Only after this long is a worker taken to wait for others, and not merely to pass a collective.
SETTLED_S = 2.0
BUSY_CORES = 0.25
_OVERDUE_STEPS = 3
_LIMIT_FACTOR = 4
_RECENT_STEPS = 15
_REAL_BYTES_PER_S = 256 << 10
_VARIED_CALLS = 5


class Verdict(NamedTuple):
    still_s: float
    limit_s: float  # 0 for none.
    waits_for_peers: bool
    is_waiting: bool  # By its stack or its collectives.

    @property
    def is_hung(self) -> bool:
        return 0 < self.limit_s < self.still_s


class Judge:
    """Call `tick` at least once a second, and `see` while the step is overdue."""

    def __init__(self, board: Board, setup: Setup, now: float) -> None:
        self._board = board
        self._setup = setup
        self._ticked_at = self._progress_at = now
        self._moved_at = board.times[_board.MOVED_AT]
        self._ended = board.counts[_board.STEPS], board.times[_board.ENDED_AT]
        self._steps_s: collections.deque[float] = collections.deque(maxlen=_RECENT_STEPS)
        self._begin_stretch(self._moved_at)

    def _begin_stretch(self, now: float) -> None:
        """One lasts until the loop next begins or ends a step or a phase."""
        counts = self._board.counts
        self._told_patience = Patience(max(counts[_board.PATIENCE], counts[_board.LAST_PATIENCE]))
        self._patience = Patience.ORDINARY
        self._spent_s: dict[Patience, float] = {}
        self._spent_until = self._seen_at = now
        self._look: Look | None = None
        self._usage = Usage()
        self._places: set[object] = set()
        self._busy_at: float | None = None
        self._waits = self._is_waiting = False
        self.unfinished: _recorder.Unfinished | None = None

    def overdue_at(self) -> float:
        usual_s = _OVERDUE_STEPS * statistics.median(self._steps_s or [0.0])
        # There must be time to see it get on before it reaches any limit.
        due_s = max(OVERDUE_S, min(usual_s, self._limit_s(Patience.ORDINARY) / 2))
        return self._board.times[_board.ENDED_AT] + due_s

    def tick(self, now: float) -> None:
        board = self._board
        # The relay was suspended, and so was the job.
        if now - self._ticked_at > ORDINARY_LIMIT_S / 2:
            self._progress_at = self._spent_until = now
        self._ticked_at = now
        steps, ended_at = board.counts[_board.STEPS], board.times[_board.ENDED_AT]
        if steps > self._ended[0]:
            self._steps_s.append((ended_at - self._ended[1]) / (steps - self._ended[0]))
            self._ended = steps, ended_at
        if (moved_at := board.times[_board.MOVED_AT]) != self._moved_at:
            # The job has come back from all that. The board outlives a relay.
            self._spend(max(moved_at, self._spent_until))
            for patience, spent_s in self._spent_s.items():
                if patience is not Patience.ENDLESS:
                    index = LONGEST_S + patience
                    board.times[index] = max(board.times[index], spent_s)
            self._moved_at = moved_at
            self._begin_stretch(moved_at)

    def see(self, look: Look, usage: Usage, now: float) -> None:
        stack = look.samples[-1] if look.samples else ()
        loops = self._board.read(_board.LOOPS) or []
        inside = _places.inside_loop(stack, loops)
        stacks = [_places.inside_loop(each, loops) or each for each in look.samples]
        places = {self._place(each) for each in stacks}
        is_polling = any(frame.whiles for frame in inside or stack) and not any(
            map(self._is_in_framework, stacks)
        )

        has_moved = len(places) > 1 or self._is_varied(stacks)
        if last := self._look:
            seconds = now - self._seen_at
            has_moved |= usage.io_bytes - self._usage.io_bytes > _REAL_BYTES_PER_S * seconds
            # Taking the GIL for long, or letting go of it, counts too.
            has_moved |= places != self._places or look.progress != last.progress
            has_run = usage.thread_ns != self._usage.thread_ns and not is_polling
            has_run |= usage.other_cpu_s - self._usage.other_cpu_s > BUSY_CORES * seconds
            if has_run and not look.holds_gil:
                self.note_work(now)
        if has_moved:
            self._progress_at = now
        if has_moved or look.holds_gil:
            self.unfinished = None
        elif look.dumps is not None:
            self.unfinished = _recorder.cut(look.dumps)
        self._look, self._usage, self._places, self._seen_at = look, usage, places, now

        libraries = self._setup.libraries
        is_settled = self.still_s(now) >= SETTLED_S and not look.holds_gil
        self._waits = is_settled and (
            look.is_on_waiting_line or _places.waits_for_peers(stack, libraries)
        )
        self._is_waiting = self._waits or bool(self.unfinished and self.unfinished.entries)
        if look.samples:
            self._patience = self._find_patience(look, inside is not None, now)
        elif look.holds_gil:  # It may be anywhere. A stopped process is where it was.
            self._patience = max(self._patience, Patience.LONG)
        self._spend(now)

    def note_progress(self, now: float) -> None:
        self._progress_at = now

    def note_work(self, now: float) -> None:
        """The job is busy, though it cannot be seen to get on."""
        self._busy_at = now

    def still_s(self, now: float) -> float:
        return max(now - max(self._moved_at, self._progress_at), 0.0)

    def verdict(self, now: float) -> Verdict:
        # Until it has been seen, it may be anywhere.
        patience = max(self._told_patience, self._patience if self._look else Patience.LONG)
        return Verdict(self.still_s(now), self._limit_s(patience), self._waits, self._is_waiting)

    def _find_patience(self, look: Look, is_in_loop: bool, now: float) -> Patience:
        stack = look.samples[-1]
        if _places.is_idle(stack) or (self._setup.is_interactive and not is_in_loop):
            return Patience.ENDLESS
        if not is_in_loop or _places.is_compiling(stack):
            return Patience.LONG
        if self._is_waiting:
            return Patience.WAITING
        # Native code that works for long looks the same as code that spins.
        is_busy = self._busy_at is not None and now - self._busy_at < ORDINARY_LIMIT_S
        if is_busy and not look.loader:
            return Patience.LONG
        return Patience.ORDINARY

    def _spend(self, now: float) -> None:
        patience = max(self._told_patience, self._patience)
        self._spent_s[patience] = self._spent_s.get(patience, 0.0) + now - self._spent_until
        self._spent_until = now

    def _limit_s(self, patience: Patience) -> float:
        if patience is Patience.ENDLESS:
            return 0.0
        longest_s = max(self._board.times[LONGEST_S : LONGEST_S + patience + 1])
        least_s = LONG_LIMIT_S if patience is Patience.LONG else ORDINARY_LIMIT_S
        return max(least_s, _LIMIT_FACTOR * longest_s)

    def _place(self, stack: Stack) -> object:
        """All of a `while` loop is one place. Any other change of place uses something up."""
        for depth in reversed(range(len(stack))):
            if whiles := stack[depth].whiles:
                return stack[depth + 1 :], stack[depth][:2], whiles[0]
        return stack

    def _is_varied(self, stacks: Sequence[Stack]) -> bool:
        """Work can be in a `while` loop too, and then shows in many places or in a framework."""
        calls = {tuple(frame[:2] for frame in stack) for stack in stacks}
        return len(calls) >= _VARIED_CALLS or len(set(filter(self._is_in_framework, stacks))) > 1

    def _is_in_framework(self, stack: Stack) -> bool:
        return bool(stack) and stack[0].file.startswith(self._setup.libraries)

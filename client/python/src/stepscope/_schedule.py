"""Chooses the steps to trace. Steps go by their index: how many the loop has begun before.

A trace's cost is measured, and the next trace waits until that is a small enough share of the
time. Ranks would each measure differently, and a synchronous job would then pay for every rank's
traces. So rank 0 alone chooses, seconds ahead, and the others find its choice in the server's
acknowledgements. A collective would be simpler, but can hang a job.
"""

import math
import random
import statistics
from typing import NamedTuple, Protocol

from stepscope._launcher import Place

# The rest of the budget is for timings and for error.
_TRACING_SHARE = 0.25
# The CPU time of sending a trace, which the loop cannot see.
_SENDING_S = 0.003
# Tracing slows a step by about this much. More is charged if it shows.
_MIN_SLOWDOWN = 0.13
# The server takes the first trace for warm-up. These follow it, in step with no short period.
_OPENING = (2, 7, 9)
# The longest cycle of gradient accumulation that is traced whole.
_MAX_CYCLE_STEPS = 128
# However cheap traces are, they are a tenth of the job's age apart, within these bounds, at a
# budget of 1%. A larger budget brings them closer.
_MIN_GAP_S = 5.0
_MAX_GAP_S = 30.0
_MAX_JOB_TRACES_PER_S = 20
# A plan takes up to this long to reach every rank.
_NOTICE_STEPS = 4
_NOTICE_S = 1.5
# A rank chooses for itself after this many of its own gaps without word from rank 0.
_PATIENCE_GAPS = 2
# Step time has shifted if the medians of two blocks in a row are this far off.
_SHIFT = 1.15
_BLOCK_STEPS = 8
_BLOCK_S = 0.5
# Traces come half as often for each so much memory that they have leaked.
_LEAK_STEP_BYTES = 32 << 20


class Plan(NamedTuple):
    last_index: int
    next_index: int


class Link(Protocol):
    """How ranks share a plan."""

    place: Place
    heard_plan: Plan | None

    def announce_plan(self, plan: Plan) -> None: ...


class Schedule:
    """Traces at a fixed interval, or never."""

    def __init__(self, first: int, every: int | None) -> None:
        self._first = first
        self._every = every
        # Set if the profiler stays attached after its first trace, and may slow every step.
        self.profiler_stays = False
        self.lasting_slowdown = 0.0
        self.leaked_bytes = 0

    def due(self, index: int, now: float) -> bool:
        """Whether to trace this step. Called for every step, in order."""
        return bool(
            self._every and index >= self._first and (index - self._first) % self._every == 0
        )

    def is_typical(self, ran_optimizer: bool) -> bool:
        """Whether the step that is being traced stands for others."""
        return True

    def ended(self, index: int, now: float, was_due: bool, ran_optimizer: bool) -> None:
        """Called for every step."""

    def timed(self, duration_s: float, was_due: bool, now: float) -> None:
        """Called for every step but the first, maybe some steps late."""

    def charge(self, cost_s: float) -> None:
        """Counts time spent starting, stopping, exporting or shrinking a trace."""

    def overlook(self, cost_s: float) -> None:
        """Leaves out time that a capture took, which would pass for slower steps."""


class BudgetSchedule(Schedule):
    """Traces as often as a share of the loop's time pays for.

    With gradient accumulation it traces from one step of the optimizer to the next.
    """

    def __init__(self, first: int, overhead: float, link: Link, now: float) -> None:
        super().__init__(first, None)
        self._overhead = overhead
        self._link = link
        self._leads = link.place.rank == 0
        self._began = now
        self._opening = [first + offset for offset in _OPENING]
        self._next: int | None = first
        # The steps from `_next` on are traced until the optimizer runs.
        self._is_in_cycle = False
        self._update: int | None = None  # The last step in which the optimizer ran.
        self._traces = 0
        # Of the last trace.
        self._last = 0
        self._ended = now
        self._min_gap_s = _MIN_GAP_S
        # What is yet to be added to the debt, and when that will be paid off.
        self._cost_s = 0.0
        self._durations_s: list[float] = []
        self._paid_at = now
        # Measured over the steps that follow a trace.
        self._step_s: float | None = None
        self._levels = _Levels()
        self._has_borrowed = self._borrows = False
        self._untouched_s: list[float] = []  # Steps before the first trace.
        # The job's own generator must not advance.
        self._random = random.Random()
        # An earlier launch may have left its plan under this run.
        self._announce(0)

    def due(self, index: int, now: float) -> bool:
        if self._is_in_cycle and self._next is not None:
            return index >= self._next
        follows = not self._leads and not self._opening and self._traces
        heard = self._link.heard_plan if follows else None
        if heard and heard.last_index < index <= heard.next_index:
            self._next = heard.next_index
        if self._next is None and now >= self._ended + self._min_gap_s / 4:
            self._plan(index, now)
        if self._levels.has_shifted and not (self._borrows or self._has_borrowed):
            self._hurry(index)
        if self._next is None or index < self._next:
            return False
        return not (self._traces and self._is_accumulating(index - 1))

    def is_typical(self, ran_optimizer: bool) -> bool:
        # An optimizer makes its state in its first step.
        return not (ran_optimizer and self._update is None and self._traces)

    def ended(self, index: int, now: float, was_due: bool, ran_optimizer: bool) -> None:
        is_first_update = ran_optimizer and self._update is None
        if ran_optimizer:
            self._update = index
        if was_due:
            self._traces += 1
            self._is_in_cycle = self._traces > 1 and self._is_accumulating(index)
            if not self._is_in_cycle:
                self._finish(index, now)
        if is_first_update and self._traces > 1 and index < self._first + _MAX_CYCLE_STEPS:
            # The traces so far had no optimizer. The rest of a cycle makes them a whole one.
            kept = self._traces - 1 - was_due
            self._opening, self._is_in_cycle, self._next = [], True, index + 1 + kept

    def timed(self, duration_s: float, was_due: bool, now: float) -> None:
        if was_due:
            self._durations_s.append(duration_s)
        elif not self._traces:
            self._untouched_s = [*self._untouched_s[-_BLOCK_STEPS:], duration_s]
        elif self._leads and (block_s := self._levels.add(duration_s, now)):
            # By the extremes, so that noise does not pass for a slowdown.
            if self.profiler_stays and len(self._untouched_s) >= 3:
                self.lasting_slowdown = max(min(block_s) / max(*self._untouched_s, 1e-6) - 1, 0.0)
            self._untouched_s = []

    def charge(self, cost_s: float) -> None:
        self._cost_s += cost_s

    def overlook(self, cost_s: float) -> None:
        self._ended += cost_s

    def _is_accumulating(self, index: int) -> bool:
        """Whether the optimizer has yet to run for the step at `index`."""
        return self._update is not None and 0 < index - self._update < _MAX_CYCLE_STEPS

    def _finish(self, index: int, now: float) -> None:
        self._last, self._ended, self._step_s = index, now, None
        self._opening = [later for later in self._opening if later > index]
        self._next = self._opening[0] if self._opening else None
        self._levels = _Levels()
        self._has_borrowed, self._borrows = self._borrows, False
        self._min_gap_s = max(
            min((now - self._began) / 10, _MAX_GAP_S) * min(0.01 / self._overhead, 1),
            _MIN_GAP_S,
            self._link.place.world_size / _MAX_JOB_TRACES_PER_S,
        ) * 2 ** min(self.leaked_bytes / _LEAK_STEP_BYTES, 64)

    def _hurry(self, index: int) -> None:
        """Brings the next trace forward after a shift. The one after it pays for both."""
        notice = max(math.ceil(_NOTICE_S / self._levels.step_s), _NOTICE_STEPS)
        self._borrows = self._next is not None and self._next > index + 2 * notice
        if self._borrows:
            self._announce(index + notice)

    def _plan(self, index: int, now: float) -> None:
        steps = index - self._last - 1
        if steps < 1:
            return
        if self._step_s is None:
            self._step_s = self._add_debt((now - self._ended) / steps)
        gap_s = max(self._paid_at - self._ended, self._min_gap_s)
        if self._leads:
            wait_s = max(self._ended + gap_s - now, 0.75 * self._min_gap_s)
            steps = max(math.ceil(wait_s / self._step_s), _NOTICE_STEPS)
            # The jitter keeps traces out of step with whatever the job does every so often.
            self._announce(index + steps + self._random.randrange(max(steps // 5, 6)))
        elif now > self._ended + _PATIENCE_GAPS * gap_s:
            # Ranks that round to different powers still share the steps of the larger.
            least_steps = max((_PATIENCE_GAPS + 1) * gap_s / self._step_s, _NOTICE_STEPS)
            period = 3 ** math.ceil(math.log(least_steps, 3))
            self._next = math.ceil(index / period) * period

    def _add_debt(self, mean_step_s: float) -> float:
        """Returns the step time to plan with."""
        for duration_s in self._durations_s:
            # Beyond this it is a hiccup, such as a compilation, and not the tracer's doing.
            slower_s = min(duration_s - mean_step_s, 2 * mean_step_s)
            self._cost_s += max(slower_s, _MIN_SLOWDOWN * duration_s) + _SENDING_S
        # Tracing cannot stop the profiler's lasting cost, so some goes on whatever that is.
        share = max(self._overhead - self.lasting_slowdown, self._overhead / 10) * _TRACING_SHARE
        # A trace that came too early leaves its debt to the next.
        self._paid_at = max(self._paid_at, self._ended) + self._cost_s / share
        # A trace empties the device's queue, so the steps just after it seem to take no time.
        step_s = max(mean_step_s, min(self._durations_s, default=0) / 3, 1e-6)
        self._cost_s, self._durations_s = 0.0, []
        return step_s

    def _announce(self, upcoming: int) -> None:
        if self._leads and upcoming:
            self._next = upcoming
        if self._leads and self._link.place.world_size > 1:
            self._link.announce_plan(Plan(self._last, upcoming))


class _Levels:
    """Holds blocks of steps against the first."""

    def __init__(self) -> None:
        self.has_shifted = False
        self.step_s = 0.0
        self._block_s: list[float] = []
        self._block_began: float | None = None
        self._level_s: float | None = None
        self._was_off = False

    def add(self, duration_s: float, now: float) -> list[float] | None:
        """Returns the block that this completes."""
        self._block_s.append(duration_s)
        if self._block_began is None:
            self._block_began = now
        if len(self._block_s) < _BLOCK_STEPS or now < self._block_began + _BLOCK_S:
            return None
        block_s, self._block_s, self._block_began = self._block_s, [], None
        # Means would jump with each checkpoint.
        self.step_s = max(statistics.median(block_s), 1e-6)
        self._level_s = self._level_s or self.step_s
        is_off = not 1 / _SHIFT < self.step_s / self._level_s < _SHIFT
        self.has_shifted, self._was_off = is_off and self._was_off, is_off
        return block_s

"""Watches one thread's loop: its loaders, its stack, and the process's pauses."""

from __future__ import annotations

import inspect
import random
import threading
import time
import weakref
from collections.abc import Callable
from time import perf_counter

from stepscope import _probes, _pulse
from stepscope._ledger import Fetches, Step
from stepscope._log import logger
from stepscope._stacks import Callers, Doing, Sample, Shares

# A sample costs the job about 100 us. They start out close, so that a short job has some.
_FIRST_PERIOD_S = 0.005
_PERIOD_S = 0.16
_LONGEST_PERIOD_S = 1.0
_MOST_SAMPLES = 1024
# Whether a wait inside a step is hidden is asked of the device only this often.
_ASK_ABOVE_S = 0.002
_ASK_EVERY_S = 0.1
# Less waiting than this may be a progress bar's or an epoch's start, and not the loop's input.
_LEAST_INPUT_SHARE = 0.05


class Meter:
    """Only `thread` calls it, apart from the sampler and `find_waits`.

    Args:
        is_device_busy: for a wait inside a step.
    """

    def __init__(self, is_device_busy: Callable[[], bool]) -> None:
        self.thread = threading.get_ident()
        self.callers = Callers()
        self.is_in_step = False
        # In a phase, or for good.
        self.is_paused = False
        self.is_closed = False
        # How long steps take, and when the last began.
        self.step_s = 0.0
        self.began = self._first_began = perf_counter()
        self._all_s = self._all_input_s = 0.0
        self._is_device_busy = is_device_busy
        self._asked_at, self._was_busy = 0.0, False
        self._samples: list[Sample] = []
        self._gap_shares, self._own_shares = Shares(), Shares()
        self._fetches: Fetches = {}
        # Those of the last step, and the loaders that feed the loop in chunks.
        self._feeders: Fetches | None = None
        self._chunked: set[int] = set()
        self._collection_s = _probes.totals.collection_s
        self._compilation_s = _probes.compilation_s()
        _probes.listen(self)
        threading.Thread(
            target=_sample, args=[weakref.ref(self)], name="stepscope-sampler", daemon=True
        ).start()

    def fetched(self, loader: int, batches: int, wait_s: float) -> None:
        if self.is_paused or threading.get_ident() != self.thread:
            return
        fetches = self._fetches.setdefault(loader, [0, 0.0, 0.0, 0.0])
        fetches[0] += batches
        # A generator that shuffles or packs takes many batches at once, every so often.
        if fetches[0] == 2 and self.callers.is_feeding_loop(inspect.currentframe()):
            self._chunked = {loader}
        fetches[1 + self.is_in_step + (self.is_in_step and self._is_hidden(wait_s))] += wait_s

    def pause(self, is_paused: bool) -> None:
        """What a phase collects or compiles is no step's."""
        if is_paused != self.is_paused:
            self.is_paused = is_paused
            sign = -1 if is_paused else 1
            self._collection_s += sign * _probes.totals.collection_s
            self._compilation_s += sign * _probes.compilation_s()

    def read(self, step: Step) -> None:
        """Gives `step` what was seen since the last one."""
        timing, totals = step.timing, _probes.totals
        timing.ran_optimizer, totals.ran_optimizer = totals.ran_optimizer, False
        collection_s, compilation_s = totals.collection_s, _probes.compilation_s()
        timing.collection_s = collection_s - self._collection_s
        timing.compilation_s = compilation_s - self._compilation_s
        self._collection_s, self._compilation_s = collection_s, compilation_s
        if self._fetches:
            step.fetches, self._fetches = self._fetches, {}
        if self._samples:
            step.samples, self._samples = self._samples, []

    def find_waits(self, step: Step) -> bool:
        """Call for each step that was read, in order and on any thread. Returns whether the loop's
        input is in sight: this step has fetched, or the waits so far are too long to be strays."""
        has_fetched = False
        gap_s, own_s, fetches = step.gap_s, step.own_s, step.fetches or {}
        for loader, (batches, gap_wait_s, own_wait_s, _) in fetches.items():
            # Many batches from a loader that fed no step before are a validation's.
            is_known = self._feeders is None or loader in self._feeders or loader in self._chunked
            if batches <= 1 or is_known:
                has_fetched = True
                step.gap_input_s += gap_wait_s
                step.own_input_s += own_wait_s
            gap_s -= gap_wait_s
            own_s -= own_wait_s
        self._feeders = fetches

        in_gap: list[Sample] = []
        in_step: list[Sample] = []
        for sample in step.samples:
            if sample.doing is not Doing.LOADING:
                (in_gap if sample.is_in_gap else in_step).append(sample)
        gap_s, own_s = max(gap_s, 0.0), max(own_s, 0.0)
        fetching, waiting = self._gap_shares.of(gap_s, in_gap)
        own_fetching, _ = self._own_shares.of(own_s, in_step)
        step.gap_input_s += fetching * gap_s
        step.gap_idle_s += waiting * gap_s
        step.own_input_s += own_fetching * own_s
        self._all_s += step.gap_s + step.own_s
        # A fetch that is being compiled into a graph waits for no data.
        input_s = step.gap_input_s + step.own_input_s - step.timing.compilation_s
        self._all_input_s += max(input_s, 0.0)
        return has_fetched or self._all_input_s > _LEAST_INPUT_SHARE * self._all_s

    def _is_hidden(self, wait_s: float) -> bool:
        if wait_s > _ASK_ABOVE_S and perf_counter() > self._asked_at + _ASK_EVERY_S:
            self._asked_at, self._was_busy = perf_counter(), self._is_device_busy()
        return self._was_busy

    def _period_s(self) -> float:
        now = perf_counter()
        period_s = min(max((now - self._first_began) / 20, _FIRST_PERIOD_S), _PERIOD_S)
        return min(max(period_s, self.step_s / 2, (now - self.began) / 16), _LONGEST_PERIOD_S)

    def _take_sample(self, weight_s: float) -> None:
        if self.is_paused:
            return
        samples = self._samples
        if len(samples) < _MOST_SAMPLES and (
            sample := self.callers.sample(self.thread, weight_s, not self.is_in_step)
        ):
            samples.append(sample)


def _sample(reference: weakref.ref[Meter]) -> None:
    """Holds the meter only while it is awake, so that it ends with the hook."""
    jitter = random.Random()  # The job's own generator must not advance.
    period_s = 0.0
    try:
        while (meter := reference()) and not meter.is_closed:
            _pulse.count_turn()
            if period_s:
                meter._take_sample(period_s)
            period_s = meter._period_s()
            del meter
            time.sleep(period_s * jitter.uniform(0.5, 1.5))
    except Exception as error:
        logger.warning("stepscope: cannot tell where slow steps are: %r", error)

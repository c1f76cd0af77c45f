"""Hands a ledger's steps and phases to the sender, and tells the schedule how long they take."""

import time
from time import perf_counter

from stepscope._ledger import PROFILING, Step
from stepscope._sender import Sender
from stepscope._stacks import Doing, Locator, heaviest
from stepscope._traces import Traces

# Work between steps that takes this share of them gets a location, so often.
_LOCATED_SHARE = 0.05
_LOCATE_EVERY_S = 0.5


class Report:
    def __init__(self, sender: Sender, traces: Traces) -> None:
        self._sender = sender
        self._traces = traces
        self._locator = Locator()
        self._located_at = 0.0
        self._steps = 0
        self._compilation_left_s = 0.0
        # The waits before steps, since the last traced one.
        self._waits_s, self._waits = 0.0, 0
        self._usual_wait_s = 0.0

    def take_usual_wait_s(self) -> float:
        """For a trace. The traced step's own wait says little, since loaders stall in turns."""
        # Traces that follow each other closely would otherwise go by a step or two.
        if self._waits:
            self._usual_wait_s = self._waits_s / self._waits
        if self._waits >= 32:
            self._waits_s, self._waits = 0.0, 0
        return self._usual_wait_s

    def add_step(self, step: Step, ended: float, gap_input_s: float) -> None:
        timing = step.timing
        if self._steps:
            self._traces.timed(step, ended)
        # Python frames can make a step several times as long, which is no stall of the job's.
        if step.has_stack:
            self.add_phase(PROFILING, timing.duration_s, ended)
            return
        work_s = timing.duration_s - (timing.input_s or 0.0)
        self._steps += 1
        # A compilation behind the device's queue can outlast its step. The next ones get the rest.
        compilation_s = max(timing.compilation_s, 0.0) + self._compilation_left_s
        timing.compilation_s = min(compilation_s, timing.duration_s)
        self._compilation_left_s = compilation_s - timing.compilation_s if step.is_async else 0.0
        if self._steps > 1:
            self._waits_s += gap_input_s
            self._waits += 1
            samples = step.samples
            # Those in a loader may then be of the input, which is no part of the work.
            if samples and 4 * (timing.input_s or 0.0) > work_s:
                samples = [each for each in samples if each.doing is Doing.WORKING]
            timing.location = self._locator.locate(work_s, timing.ran_optimizer, samples)
        if (
            step.samples
            and not timing.location
            and timing.between_s > _LOCATED_SHARE * timing.duration_s
            and ended > self._located_at + _LOCATE_EVERY_S
        ):
            in_gap = (
                each
                for each in step.samples
                if each.is_in_gap and each.path and each.doing is Doing.WORKING
            )
            timing.location = heaviest((each.path[-1], each) for each in in_gap)
            self._located_at = ended if timing.location else self._located_at
        timing.time_ns = self._sender.facts.end_ns = _wall_ns(ended)
        self._sender.add_timing(timing)

    def add_phase(self, name: str, duration_s: float, ended: float) -> None:
        if not self._steps:
            self._sender.facts.early_phases_s += duration_s
        self._sender.facts.end_ns = _wall_ns(ended)
        self._sender.add_phase(name, duration_s)


def _wall_ns(moment: float) -> int:
    return time.time_ns() - int((perf_counter() - moment) * 1e9)

"""What is sent of a loop's time. ingest.proto describes the fields."""

from dataclasses import dataclass
from typing import Any

from stepscope import _protos

# The server takes no longer stretch.
MAX_DURATION_S = 86_400
INT64 = range(-(2**63), 2**63)


@dataclass(slots=True)
class Timing:
    step: int
    duration_s: float
    examples: int | None = None
    tokens: int | None = None
    time_ns: int = 0
    input_s: float | None = None
    between_s: float = 0.0
    collection_s: float = 0.0
    compilation_s: float = 0.0
    shared_s: float = 0.0
    ran_optimizer: bool = False
    location: str = ""

    def count(self, examples: int | None, tokens: int | None) -> str | None:
        """Takes those, and says what is wrong. The server would reject a whole request for it."""
        try:
            self.examples = examples = None if examples is None else int(examples)
            self.tokens = tokens = None if tokens is None else int(tokens)
        except Exception as error:
            return f"a timing is malformed: {error}"
        if (
            self.step in INT64
            and 0 <= self.duration_s <= MAX_DURATION_S
            and (examples is None or 0 <= examples < INT64.stop)
            and (tokens is None or 0 <= tokens < INT64.stop)
        ):
            return None
        return (
            f"a timing is out of range: step {self.step}, {self.duration_s} s, "
            f"{examples} examples, {tokens} tokens"
        )

    def add_to(self, timings: Any) -> None:
        duration_us = min(self.duration_s, MAX_DURATION_S) * 1e6
        step = timings.steps.add(step=self.step, duration_us=duration_us, examples=self.examples)
        step.time.seconds, step.time.nanos = divmod(self.time_ns, 1_000_000_000)
        if self.tokens is not None:
            step.tokens = self.tokens
        if self.input_s is not None:
            step.input_us = _part_us(self.input_s, duration_us)
        # Most are 0, and setting one costs as much as the step's whole hook.
        if self.between_s:
            step.between_steps_us = _part_us(self.between_s, duration_us)
        if self.collection_s:
            step.garbage_collection_us = _part_us(self.collection_s, duration_us)
        if self.compilation_s:
            step.compilation_us = _part_us(self.compilation_s, duration_us)
        if self.shared_s:
            step.shared_us = _part_us(self.shared_s, duration_us)
        if self.ran_optimizer:
            step.ran_optimizer = True
        if self.location:
            step.location = clean(self.location)


def _part_us(part_s: float, duration_us: float) -> float:
    """Whole microseconds are smaller in the store."""
    return max(min(round(part_s * 1e6), duration_us), 0)


def clean(text: str) -> str:
    """A file's name may hold what is not UTF-8."""
    return text.encode(errors="replace").decode()


@dataclass(slots=True)
class LoopFacts:
    end_ns: int = 0
    early_phases_s: float = 0.0
    has_own_numbers: bool = True
    flops_per_token: float = 0.0
    peak_tflops: float = 0.0
    devices: int = 1

    def add_to(self, timings: Any) -> None:
        loop = timings.loop
        if self.end_ns:
            loop.end_time.seconds, loop.end_time.nanos = divmod(self.end_ns, 1_000_000_000)
        loop.early_phases_us = self.early_phases_s * 1e6
        loop.has_own_numbers = self.has_own_numbers
        loop.flops_per_token = self.flops_per_token
        loop.peak_tflops = self.peak_tflops
        loop.devices = self.devices


def add_phase(timings: Any, name: str, duration_s: float, time_ns: int) -> None:
    while duration_s > 0:
        part_s = min(duration_s, MAX_DURATION_S)
        timings.phases.add(name=name, duration_us=part_s * 1e6, time=_protos.timestamp(time_ns))
        duration_s -= part_s

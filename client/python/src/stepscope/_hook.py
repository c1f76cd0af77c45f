"""The options that all hooks share, and the loop that each process starts from them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from stepscope import _capture, _loader_workers, _relay
from stepscope._loop import Loop
from stepscope._pusher import Pusher, PusherOptions
from stepscope._timing import clean

if TYPE_CHECKING:
    from typing_extensions import Unpack


class HookOptions(PusherOptions, total=False):
    """The keywords that every hook takes: those of Pusher, and these.

    Attributes:
        overhead: the share of the loop's time that profiling may take; 0.01. With 0, no step is
            traced.
        warmup_steps: how many steps pass before the first trace; 5.
        trace_every: traces one step in so many, whatever that costs.
        capture_steps: the most steps that one `stepscope capture` may trace; 8. With 0 the job
            refuses captures, as it does by default if it traces no other step.
        flops_per_token: the model's, forward and backward, for MFU.
        peak_tflops: of each device, for MFU; else that of the device's model, if it is known.
    """

    overhead: float
    warmup_steps: int
    trace_every: int | None
    capture_steps: int | None
    flops_per_token: float | None
    peak_tflops: float | None


class Hook:
    """A hook's options, and its loop in the present process. It can be pickled."""

    def __init__(
        self,
        model: str,
        framework: str | None,
        *,
        overhead: float = 0.01,
        warmup_steps: int = 5,
        trace_every: int | None = None,
        capture_steps: int | None = None,
        flops_per_token: float | None = None,
        peak_tflops: float | None = None,
        **options: Unpack[PusherOptions],
    ) -> None:
        if not 0 <= overhead < 1:
            raise ValueError(f"overhead is a fraction, such as 0.01 for 1%, not {overhead}")
        if not isinstance(warmup_steps, int) or warmup_steps < 0:
            raise ValueError(f"warmup_steps must be a count, not {warmup_steps!r}")
        if trace_every is not None and (not isinstance(trace_every, int) or trace_every < 1):
            raise ValueError(f"trace_every must be a count of 1 or more, not {trace_every!r}")
        if capture_steps is None:
            capture_steps = _capture.DEFAULT_STEPS if overhead or trace_every else 0
        if not isinstance(capture_steps, int) or capture_steps < 0:
            raise ValueError(f"capture_steps must be a count, not {capture_steps!r}")
        for name, value in (("flops_per_token", flops_per_token), ("peak_tflops", peak_tflops)):
            if value is not None and not 0 < float(value) < 1e18:
                raise ValueError(f"{name} must be a number above 0, not {value!r}")
        self.pusher = Pusher(model, **options)
        self.pusher._serve_hook()
        self.framework = framework
        self.overhead = overhead
        self.warmup_steps = warmup_steps
        self.trace_every = trace_every
        self.capture_steps = capture_steps
        self.flops_per_token = float(flops_per_token or 0)
        self.peak_tflops = float(peak_tflops or 0)
        # Phases before the first step. The loop waits for that, by when the rank is known.
        self.early_phases_s: dict[str, float] = {}
        self._loop: Loop | None = None
        # A loader's workers start before the first step.
        _loader_workers.probe()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loop": None, "early_phases_s": {}}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        name = clean(str(name)) or "(unnamed)"
        if loop := self.started_loop():
            is_open = loop.open_phase(name)
            try:
                yield
            finally:
                if is_open:
                    loop.close_phase(name)
            return
        began, early_s = perf_counter(), self.early_phases_s
        inner_s = -sum(early_s.values())
        try:
            yield
        finally:
            # If steps have begun inside it, the time before them is start-up.
            inner_s += sum(early_s.values())
            early_s[name] = early_s.get(name, 0.0) + perf_counter() - began - inner_s

    def started_loop(self) -> Loop | None:
        loop = self._loop
        # The child of a fork has no sender yet.
        return loop if loop and loop.sender is self.pusher._sender else None

    def loop(self) -> Loop:
        if loop := self.started_loop():
            return loop
        with _relay.fork_lock:
            self._loop = self.started_loop() or Loop(self)
            return self._loop

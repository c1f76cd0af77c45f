"""A made-up clock, device and framework for the hooks."""

import collections
import threading

from harness import kineto
from stepscope import _capture, _devices, _hook, _ledger, _loop, _meter, _probes, _report, _tracers


class Machine(_devices.Devices, _tracers.Tracer):
    """The device queues up to `depth` launches. Starting and stopping a trace take 3 s each."""

    def __init__(self, monkeypatch):
        self.now = 1000.0
        self.depth = 32
        self.tracing = None
        self.broken = None
        self.stacks = []  # Whether each trace had Python frames.
        self._ends = collections.deque([0.0], maxlen=1000)
        self._fences = []
        monkeypatch.setitem(_tracers.TRACERS, "torch", lambda: self)
        monkeypatch.setitem(_devices.DEVICES, "torch", lambda: self)
        for module in (_capture, _hook, _loop, _meter, _report):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)
        # What the real threads would do depends on the real clock.
        monkeypatch.setattr(_meter, "_sample", lambda _: None)
        self._catch_up = catch_up = _loop.Loop._catch_up
        own_thread = threading.current_thread()

        def only_here(loop, timeout_s):
            if threading.current_thread() is own_thread:
                self.wait()
                catch_up(loop, timeout_s)

        monkeypatch.setattr(_loop.Loop, "_catch_up", only_here)

    def host(self, seconds):
        self.now += seconds
        self.poll()

    def fetch(self, seconds, loader=1):
        self.host(seconds)
        for listener in filter(None, (each() for each in _probes._listeners if seconds)):
            listener.fetched(loader, 1, seconds)

    def launch(self, seconds):
        if len(self._ends) >= self.depth:
            self.host(max(self._ends[-self.depth] - self.now, 0))
        self._ends.append(max(self._ends[-1], self.now) + seconds)

    def wait(self):
        self.now = max(self.now, self._ends[-1])
        self.poll()

    def tick(self, profiler):
        """As the sender does before each request."""
        self._catch_up(profiler._hook.loop(), None)

    def has_fences(self):
        return True

    def fence(self):
        if self._ends[-1] <= self.now:
            return _ledger.Fence(self.now, was_idle=True)
        self._fences.append((self._ends[-1], _ledger.Fence()))
        return self._fences[-1][1]

    def poll(self):
        while self._fences and self._fences[0][0] <= self.now:
            end, fence = self._fences.pop(0)
            fence.done_at = end

    def drain(self):
        self.wait()
        return True

    def start(self, wishes):
        assert self.tracing is None
        if self.broken == "start":
            raise RuntimeError("cannot start")
        self.stacks.append(wishes.stack)
        self.host(3)

    def mark(self, number):
        self.tracing = number

    def entries(self):
        return []

    def stop(self):
        number, self.tracing = self.tracing, None
        if self.broken == "stop":
            raise RuntimeError("cannot stop")
        self.host(3)
        return kineto(number)

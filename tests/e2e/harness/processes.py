"""Made-up processes that send timings, as a hook would."""

import random
from datetime import timedelta

from tests.e2e.harness.jobs import START, steps_payload
from tests.e2e.harness.steps import commit
from tests.support import pb


def at(seconds):
    return START + timedelta(seconds=seconds)


class Process:
    """One worker's process, with a clock that its steps and phases move on."""

    def __init__(self, model, start_s=0, *, rank=0, worker=None, run="run", **facts):
        self.source = {"model": model, "run": run, "worker": worker or f"rank-{rank}"}
        self.source |= {"labels": {"rank": str(rank)}, "start_time": at(start_s)}
        self.now_s = self._last_step_s = start_s
        self._facts = {"has_own_numbers": True, **facts}
        self._steps, self._phases, self._traces = [], [], []

    def step(self, number, seconds, **fields):
        self._last_step_s = self.now_s = self.now_s + seconds
        time = at(self.now_s)
        self._steps.append({"step": number, "duration_us": seconds * 1e6, "time": time, **fields})
        return self

    def steps(self, numbers, seconds, **fields):
        for number in numbers:
            self.step(number, seconds(number) if callable(seconds) else seconds, **fields)
        return self

    def trace(self, ops, peak_bytes=None):
        steps = steps_payload(ops, peak_bytes)
        self._traces.append(pb.PushRequest(source=self.source, time=at(self.now_s), steps=steps))
        return self

    def phase(self, name, seconds):
        self.now_s += seconds
        time = at(self._last_step_s)
        self._phases.append({"name": name, "duration_us": seconds * 1e6, "time": time})
        return self

    def wait(self, seconds):
        self.now_s += seconds
        return self

    def requests(self):
        loop = {**self._facts, "end_time": at(self.now_s)}
        timings = [{"steps": self._steps[i : i + 40]} for i in range(0, len(self._steps), 40)]
        timings.append({"phases": self._phases, "loop": loop})
        return self._traces + [pb.PushRequest(source=self.source, timings=t) for t in timings]


def send(client, *processes):
    requests = [request for process in processes for request in process.requests()]
    random.Random(0).shuffle(requests)
    commit(client, requests)

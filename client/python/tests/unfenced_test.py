"""A wait for data is unknown if a device may work meanwhile, and no fence can tell."""

import pytest

import stepscope
from simulation import Machine
from stepscope import _sender


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def train(machine, monkeypatch):
    """Gives each step's wait, and the one that a trace would be sent with."""
    timings = []
    monkeypatch.setattr(_sender.Sender, "add_timing", lambda _, timing: timings.append(timing))
    monkeypatch.setattr(_sender.Sender, "add_phase", lambda *_: None)
    monkeypatch.setattr(_sender.Sender, "add", lambda *_: True)

    def train(before_step=bool):
        with stepscope.Profiler("m", framework="torch", trace_every=10**6) as profiler:
            for step in range(300):
                before_step(step)
                machine.fetch(0.02)
                with profiler.step():
                    machine.launch(0.03)
            usual_s = profiler._hook.loop().report.take_usual_wait_s()
        return [timing.input_s for timing in timings], usual_s

    return train


@pytest.mark.parametrize("queues_work", [False, True])
def test_without_fences_only_the_hosts_own_wait_is_known(machine, train, queues_work):
    machine.has_fences, machine.queues_work = bool, lambda: queues_work
    waits_s, usual_s = train()
    if queues_work:
        assert (waits_s, usual_s) == ([None] * 300, 0)
    else:
        assert waits_s[20:] == pytest.approx([0.02] * 280)


@pytest.mark.parametrize("method", ["fence", "has_fences"])
def test_the_wait_is_unknown_once_fences_are_lost(machine, train, warnings, method):
    def fail():
        raise RuntimeError("the device is away")

    waits_s, _ = train(lambda step: step == 100 and setattr(machine, method, fail))
    assert set(waits_s[20:90]) == {0}
    assert not any(waits_s[90:110])
    assert waits_s[110:] == [None] * 190
    assert sum("on the host alone" in each for each in warnings()) == 1

"""A wait for data counts only while the device is idle, also where no fence can tell."""

import statistics

import pytest

import stepscope
from simulation import Machine
from stepscope import _sender

WORK_S = 0.03


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def train(machine, monkeypatch):
    """Gives the mean wait for data, and the mean time between steps, of the last 100 steps."""
    timings = []
    monkeypatch.setattr(_sender.Sender, "add_timing", lambda _, timing: timings.append(timing))
    monkeypatch.setattr(_sender.Sender, "add_phase", lambda *_: None)
    monkeypatch.setattr(_sender.Sender, "add", lambda *_: True)

    def train(before_step):
        with stepscope.Profiler("m", framework="torch", trace_every=150) as profiler:
            for step in range(300):
                before_step(step)
                with profiler.step():
                    machine.launch(WORK_S)
        last = timings[-100:]
        return (
            statistics.mean(each.input_s for each in last),
            statistics.mean(each.between_s for each in last),
        )

    return train


@pytest.mark.parametrize("fetch_s", [0.02, 0.05])
def test_the_devices_work_hides_as_much_of_a_wait(machine, train, fetch_s):
    machine.has_fences = bool
    assert train(lambda _: machine.fetch(fetch_s)) == pytest.approx((max(fetch_s - WORK_S, 0), 0))


def test_a_loop_that_reads_its_loss_first_hides_nothing(machine, train):
    machine.has_fences = bool
    assert train(lambda _: (machine.wait(), machine.fetch(0.02))) == pytest.approx((0.02, 0))


def test_a_pause_of_the_host_is_not_taken_for_a_devices_work(machine, train):
    machine.has_fences, machine.launch = bool, machine.host
    machine.drain = lambda: machine.host(0.005)
    assert train(lambda _: machine.fetch(0.02)) == pytest.approx((0.02, 0))


def test_a_wait_stays_hidden_once_fences_are_lost(machine, train, warnings):
    def fail():
        raise RuntimeError("the device is away")

    def before_step(step):
        if step == 100:
            machine.fence = fail
        machine.fetch(0.02)

    assert train(before_step) == (0, 0)
    assert sum("on the host alone" in each for each in warnings()) == 1

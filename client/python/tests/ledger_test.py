"""A hook's timings and phases against the clock, on a made-up asynchronous device."""

import random

import pytest

import stepscope
from simulation import Machine
from stepscope import _probes, _sender


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def sent(monkeypatch):
    """Takes the place of the sender's queue, since no server is needed."""
    sent = {"steps": [], "phases": {}}

    def add_phase(_, name, duration_s):
        sent["phases"][name] = sent["phases"].get(name, 0) + duration_s

    monkeypatch.setattr(_sender.Sender, "add_timing", lambda _, t: sent["steps"].append(t))
    monkeypatch.setattr(_sender.Sender, "add_phase", add_phase)
    monkeypatch.setattr(_sender.Sender, "add", lambda *_: True)
    return sent


def durations_s(sent, first=0):
    return [timing.duration_s for timing in sent["steps"][first:]]


def make_profiler(**options):
    return stepscope.Profiler("m", **{"framework": "torch", "trace_every": 10**6, **options})


@pytest.mark.parametrize("seed", range(60))
def test_timings_and_phases_add_up_to_the_clock(machine, sent, seed):
    dice = random.Random(seed)
    machine.depth = dice.choice([1, 8, 64])
    scale_s = dice.choice([1e-3, 0.02, 1])

    def maybe(chance):
        return dice.expovariate(1 / scale_s) * dice.choice([0.1, 1, 30]) * (dice.random() < chance)

    def pause(profiler):
        with profiler.phase(dice.choice("ab")):
            machine.host(maybe(1))
            if dice.random() < 0.5:
                machine.launch(maybe(1))
                machine.wait()

    began = machine.now
    completed = 0
    with make_profiler(warmup_steps=dice.randrange(5), trace_every=dice.randint(1, 40)) as profiler:
        for step in range(200):
            if step:
                machine.fetch(maybe(0.3))
                machine.host(maybe(0.3))
            try:
                with profiler.step():
                    machine.host(maybe(0.5))
                    machine.fetch(maybe(0.1))
                    machine.launch(maybe(0.9))
                    if dice.random() < 0.03:
                        pause(profiler)
                    if dice.random() < 0.1:
                        machine.wait()
                    if dice.random() < 0.02:
                        raise ArithmeticError
                completed += 1
            except ArithmeticError:
                pass
            if dice.random() < 0.05:
                pause(profiler)
            if dice.random() < 0.1:
                machine.tick(profiler)
        with profiler.step():
            machine.wait()

    assert len(sent["steps"]) == completed + 1
    total_s = sum(durations_s(sent)) + sum(sent["phases"].values())
    assert total_s == pytest.approx(machine.now - began, rel=1e-9)
    for timing in sent["steps"]:
        assert min(timing.input_s, timing.between_s) >= 0
        assert timing.input_s + timing.between_s <= timing.duration_s + 1e-6


@pytest.mark.parametrize("step_s", [0.012, 0.5])
@pytest.mark.parametrize("read_every", [1, 10, 1000])
@pytest.mark.parametrize("pause_every", [20, 1000])
def test_a_wait_is_spread_over_the_steps_that_caused_it(
    machine, sent, step_s, read_every, pause_every
):
    with make_profiler(trace_every=70) as profiler:
        for step in range(1, 300):
            with profiler.step():
                machine.launch(step_s)
                if step % read_every == 0:
                    machine.wait()
            if step % pause_every == 0:
                with profiler.pause():
                    machine.wait()
                    machine.host(3)
        machine.wait()
    assert durations_s(sent) == pytest.approx([step_s] * 299)
    assert sent["phases"].get("pause", 0) == pytest.approx(3 * (299 // pause_every))


def test_a_long_traced_step_is_not_copied_to_others(machine, sent):
    work_s = [2 if step == 5 else 0.1 for step in range(80)]
    with make_profiler() as profiler:
        for each_s in work_s:
            with profiler.step():
                machine.launch(each_s)
        machine.wait()
    assert durations_s(sent) == pytest.approx(work_s)


@pytest.mark.parametrize("is_before_launch", [False, True])
def test_a_stall_of_the_host_stays_with_its_step(machine, sent, is_before_launch):
    with make_profiler() as profiler:
        for step in range(500):
            with profiler.step():
                machine.host(2 * (is_before_launch and step % 50 == 49))
                machine.launch(0.01)
                if step % 10 == 9:
                    machine.wait()
                machine.host(2 * (not is_before_launch and step % 50 == 49))
    slow = [timing.step for timing in sent["steps"] if timing.duration_s > 0.04]
    assert slow == list(range(49, 500, 50))


@pytest.mark.parametrize("is_in_step", [False, True])
@pytest.mark.parametrize(("wait_s", "lost_s"), [(0.02, 0), (0.1, 0.07)])
def test_only_a_wait_that_leaves_the_device_idle_is_input(
    machine, sent, wait_s, lost_s, is_in_step
):
    with make_profiler() as profiler:
        for _ in range(300):
            machine.fetch(wait_s * (not is_in_step))
            with profiler.step():
                machine.fetch(wait_s * is_in_step)
                machine.launch(0.03)
        machine.wait()
    waits_s = [timing.input_s for timing in sent["steps"][10:]]
    assert waits_s == pytest.approx([lost_s] * 290, abs=1e-9)


def test_a_batch_that_is_fetched_while_the_device_works_is_free(machine, sent):
    with make_profiler() as profiler:
        for _ in range(50):
            with profiler.step():
                machine.launch(0.2)
                machine.fetch(0.1)
                machine.wait()
    assert {timing.input_s for timing in sent["steps"][1:]} == {0}


def test_a_compilation_behind_the_devices_queue_counts_in_full(machine, sent, monkeypatch):
    monkeypatch.setattr(_probes.totals, "compilation_s", 0.0)
    with make_profiler() as profiler:
        for step in range(200):
            with profiler.step():
                if step % 20 == 10:
                    machine.host(0.1)
                    _probes.totals.compilation_s += 0.1
                machine.launch(0.02)
    assert sum(timing.compilation_s for timing in sent["steps"]) == pytest.approx(1)
    assert all(timing.compilation_s <= timing.duration_s for timing in sent["steps"])


def test_a_validations_loader_is_not_input(machine, sent):
    with make_profiler() as profiler:
        for step in range(20):
            for _ in range(30 * (step == 10)):
                machine.fetch(0.1, loader=2)
            machine.fetch(0.5)
            with profiler.step():
                machine.host(1)
    assert (sent["steps"][10].input_s, sent["steps"][10].between_s) == pytest.approx((0.5, 3))


def test_the_innermost_phase_has_the_time(machine, sent):
    with make_profiler(warmup_steps=100) as profiler:
        with profiler.phase("load"):
            machine.host(7)
        with profiler.step():
            machine.host(1)
        with profiler.phase("eval"):
            machine.host(2)
            with profiler.phase("save"):
                machine.host(3)
            with profiler.step():
                machine.host(1)
            machine.host(2)
    assert (sent["phases"], durations_s(sent)) == ({"load": 7, "eval": 4, "save": 3}, [1, 1])

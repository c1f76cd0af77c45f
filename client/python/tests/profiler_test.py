"""Profiler against a real server, with a made-up clock and framework."""

import pickle

import pytest

import stepscope
from simulation import Machine
from stepscope import _probes


@pytest.fixture
def framework(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def make_profiler(server, model, framework):
    return lambda **options: stepscope.Profiler(
        model, **{"server": server.address, "framework": "torch", "flush_timeout_s": 60, **options}
    )


def train(profiler, framework, steps, wait_s=0.25, work_s=0.5):
    for _ in range(steps):
        framework.fetch(wait_s)
        with profiler.step(examples=8):
            framework.host(work_s)


def traced(client, model, **selection):
    return {
        row.step: row.breakdown for row in client.steps(model, **selection).steps if row.breakdown
    }


def test_every_step_is_timed_without_the_cost_of_tracing(make_profiler, framework, client, model):
    with make_profiler(trace_every=10) as profiler:
        train(profiler, framework, 30)
    rows = sorted(client.steps(model).steps, key=lambda row: row.step)
    assert [(row.step, row.examples) for row in rows] == [(step, 8) for step in range(30)]
    assert [row.duration_us for row in rows] == [500_000] + [750_000] * 29
    assert {step: part.input_us for step, part in traced(client, model).items()} == dict.fromkeys(
        (5, 15, 25), 250_000
    )


def test_the_default_budget_holds(make_profiler, framework, client, model):
    with make_profiler() as profiler:
        train(profiler, framework, 20_000)
    traces = client.summary(model).steps
    assert 0.0015 < 6 * traces / framework.now < 0.01


def test_no_overhead_means_no_traces(make_profiler, framework, client, model):
    with make_profiler(overhead=0) as profiler:
        train(profiler, framework, 20)
    summary = client.summary(model)
    assert (summary.steps, summary.timed_steps) == (0, 20)


def test_ranks_agree_through_the_server(make_profiler, framework, client, model, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    # Rank 1 would choose far rarer steps for itself.
    with make_profiler(overhead=0.5) as leader, make_profiler(worker="other") as follower:
        for _ in range(200):
            for rank, profiler in enumerate((leader, follower)):
                monkeypatch.setenv("RANK", str(rank))
                train(profiler, framework, 1)
                # Steps take no real time, so this stands in for the seconds of notice.
                assert profiler.pusher.flush(60)
    steps = traced(client, model, workers=["rank-0"]).keys()
    assert len(steps) > 4
    assert traced(client, model, workers=["other"]).keys() == steps


def test_steps_may_have_numbers_of_their_own(make_profiler, client, model):
    with make_profiler(warmup_steps=1, trace_every=100) as profiler:
        for number in (1000, 1001, None):
            with profiler.step(number):
                pass
    assert sorted(row.step for row in client.steps(model).steps) == [1000, 1001, 1002]
    assert list(traced(client, model)) == [1001]


def test_a_pause_is_no_part_of_a_step(make_profiler, framework, client, model):
    with make_profiler(overhead=0) as profiler:
        train(profiler, framework, 2)
        with profiler.pause():
            framework.now += 100
        train(profiler, framework, 2)
    assert client.summary(model).step_time.max_us == 750_000


def test_a_trace_has_the_usual_wait_and_not_its_own(make_profiler, framework, client, model):
    with make_profiler(warmup_steps=41, trace_every=100) as profiler:
        for _ in range(21):
            train(profiler, framework, 1, wait_s=1)
            train(profiler, framework, 1, wait_s=0)
    assert traced(client, model)[41].input_us == 500_000


def test_tokens_and_mfu(make_profiler, framework, client, model):
    with make_profiler(overhead=0, flops_per_token=6e9, peak_tflops=100) as profiler:
        for _ in range(4):
            with profiler.step(tokens=2500):
                framework.host(0.5)
    summary = client.summary(model)
    assert (summary.tokens_per_second, summary.mfu) == pytest.approx((5000, 0.3))


def test_a_query_sees_the_steps_and_phases_that_have_just_ended(
    make_profiler, framework, client, model
):
    profiler = make_profiler(overhead=0)
    train(profiler, framework, 3)
    with profiler.phase("eval"):
        framework.host(9)
    summary = client.summary(model)
    assert (summary.timed_steps, summary.wall_time.phases[0].time_us) == (3, 9e6)
    profiler.close()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_step_that_raises_is_left_out(make_profiler, framework, client, model, error):
    with make_profiler(warmup_steps=0, trace_every=1) as profiler:
        with pytest.raises(error), profiler.step():
            raise error
        assert framework.tracing is None
        train(profiler, framework, 1)
    assert [row.step for row in client.steps(model).steps] == [1]


@pytest.mark.parametrize("broken", ["start", "stop"])
def test_a_failing_profiler_costs_one_warning(
    make_profiler, framework, client, model, warnings, broken
):
    with make_profiler(warmup_steps=0, trace_every=1) as profiler:
        framework.broken = broken
        train(profiler, framework, 3)
        framework.broken = None
        train(profiler, framework, 1)
    summary = client.summary(model)
    assert (summary.steps, summary.timed_steps) == (1, 4)
    [warning] = warnings()
    assert f"cannot {broken}" in warning


def test_without_a_framework_steps_are_only_timed(
    make_profiler, framework, client, model, warnings
):
    with make_profiler(framework=None) as profiler:
        train(profiler, framework, 10)
    assert client.summary(model).timed_steps == 10
    [warning] = warnings()
    assert "none of TensorFlow, PyTorch and JAX" in warning


def test_an_inner_step_is_ignored(make_profiler, client, model):
    with make_profiler() as profiler, profiler.step(), profiler.step():
        pass
    assert client.summary(model).timed_steps == 1


def test_a_profiler_can_be_sent_to_another_process(make_profiler, framework, client, model):
    with make_profiler() as profiler:
        train(profiler, framework, 2)
        with pickle.loads(pickle.dumps(profiler)) as copy:
            train(copy, framework, 3)
    assert client.summary(model).timed_steps == 5


@pytest.mark.parametrize(
    "options",
    [
        {"overhead": 1},
        {"trace_every": 0},
        {"warmup_steps": -1},
        {"capture_steps": -1},
        {"framework": "caffe"},
        {"peak_tflops": 0},
    ],
)
def test_bad_options_are_refused_before_the_loop(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        stepscope.Profiler("m", **options)


def test_a_probe_that_does_not_fit_costs_only_a_warning(
    make_profiler, framework, client, model, monkeypatch, warnings
):
    attached = []
    waiting = {"pickle": lambda module: module.has_moved, "pytest": attached.append}
    monkeypatch.setattr(_probes, "_waiting", waiting)
    monkeypatch.setattr(_probes, "problems", [])
    _probes.attach()
    assert attached == [pytest]
    with make_profiler() as profiler:
        train(profiler, framework, 3)
    assert client.summary(model).timed_steps == 3
    assert ["has_moved" in each for each in warnings()] == [True]

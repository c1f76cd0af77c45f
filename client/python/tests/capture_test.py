"""Captures through a real server, with a made-up clock and framework."""

import contextlib

import pytest

import stepscope
from simulation import Machine
from stepscope import _client, _traces


@pytest.fixture
def framework(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def make_profiler(server, model, framework):
    """Each has run a few steps, and by default traces none by itself."""
    with contextlib.ExitStack() as stack:

        def make(**options):
            usual = {"server": server.address, "framework": "torch", "warmup_steps": 10**6}
            profiler = stepscope.Profiler(model, flush_timeout_s=60, **{**usual, **options})
            train(stack.enter_context(profiler), framework, 4)
            return profiler

        yield make


def train(profiler, framework, steps, traced_s=0.5):
    for _ in range(steps):
        with profiler.step():
            framework.host(0.5 if framework.tracing is None else traced_s)
        # Steps take no real time, so this stands in for the sender's rounds.
        assert profiler.pusher.flush(60)


@pytest.fixture
def ask(client, model):
    """Starts a capture, and gives a function that tells how it is doing."""

    def ask(**options):
        reply = client.capture(model, wait_s=0, **options)
        return lambda: client.capture_status(model, reply.run, reply.capture_id)

    return ask


def outcome(reply):
    [worker] = reply.workers
    assert reply.done and worker.done
    return worker.stored_steps, worker.reason


def test_the_client_waits_until_the_steps_are_stored(
    make_profiler, framework, client, model, monkeypatch
):
    profiler = make_profiler()
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: framework.now)})
    clock.sleep = lambda _: train(profiler, framework, 1)
    monkeypatch.setattr(_client, "time", clock)
    reply = client.capture(model, steps=2, stack=True)
    assert outcome(reply) == (2, "")
    # It hears after step 4, and gives 1.2 s of notice from the end of that.
    assert reply.steps == [8, 9]
    train(profiler, framework, 10)
    assert framework.stacks == [True, True]
    kept = client.kept_steps(model).steps
    assert [each.step for each in kept if "captured" in each.reasons] == [8, 9]


def test_a_job_grants_no_more_than_its_limit(make_profiler, framework, ask):
    profiler, status = make_profiler(capture_steps=2), ask(steps=5)
    train(profiler, framework, 12)
    assert outcome(status()) == (2, "the job's hook has capture_steps=2")
    assert framework.stacks == [False, False]


@pytest.mark.parametrize("options", [{"capture_steps": 0}, {"overhead": 0}])
def test_a_job_can_refuse(make_profiler, framework, ask, options):
    profiler, status = make_profiler(**options), ask()
    train(profiler, framework, 8)
    assert outcome(status()) == (0, "the job takes no captures: give its hook capture_steps=N")
    assert framework.stacks == []


def test_a_job_may_trace_only_when_asked(make_profiler, framework, ask):
    profiler, status = make_profiler(overhead=0, capture_steps=1), ask()
    train(profiler, framework, 8)
    assert outcome(status()) == (1, "")


def test_costly_captures_are_followed_by_a_rest(make_profiler, framework, ask):
    profiler, status = make_profiler(), ask(steps=3)
    train(profiler, framework, 8)
    assert outcome(status()) == (3, "")
    status = ask()
    train(profiler, framework, 2)
    stored, reason = outcome(status())
    assert stored == 0 and "ask again in" in reason


@pytest.mark.parametrize("is_asked", [True, False])
def test_tracing_ends_once_the_tracer_has_leaked_enough(
    make_profiler, framework, ask, warnings, monkeypatch, is_asked
):
    monkeypatch.setattr(_traces.Traces, "_leaked_bytes", 0)
    framework.leaked_bytes = 200 << 20
    profiler = make_profiler(**({} if is_asked else {"warmup_steps": 0, "trace_every": 1}))
    status = ask(steps=8)
    train(profiler, framework, 12)
    reason = "ROCm's tracer has leaked 512 MiB"
    assert outcome(status()) == (3 * is_asked, reason)
    assert warnings() == [f"stepscope: steps are timed, but not traced: {reason}"]
    make_profiler(worker="next", warmup_steps=0)
    assert len(framework.stacks) == 3


def test_a_pusher_without_a_hook_refuses(make_pusher, ask):
    pusher = make_pusher()
    pusher.push_timing(0, 0.1)
    assert pusher.flush(60)
    status = ask()
    pusher.push_timing(1, 0.1)
    assert pusher.flush(60)
    assert "needs a hook" in outcome(status())[1]


@pytest.mark.parametrize("broken", ["start", "stop"])
def test_a_failed_trace_is_answered_for(make_profiler, framework, ask, broken):
    profiler, status = make_profiler(), ask(steps=2)
    train(profiler, framework, 5)
    framework.broken = broken
    train(profiler, framework, 1)
    assert outcome(status()) == (1, f"could not trace: cannot {broken}")


def test_a_rejected_trace_is_answered_for(make_profiler, framework, ask, monkeypatch):
    profiler, status = make_profiler(), ask()
    monkeypatch.setattr("simulation.kineto", lambda _: b"not a trace")
    train(profiler, framework, 6)
    stored, reason = outcome(status())
    assert stored == 0 and reason.startswith("a trace was rejected: ")


def test_a_step_that_raises_is_answered_for(make_profiler, framework, ask):
    profiler, status = make_profiler(), ask()
    train(profiler, framework, 4)
    with pytest.raises(ValueError), profiler.step():
        raise ValueError
    assert outcome(status()) == (
        0,
        "a step raised, ran far too long, or started a profiler of its own",
    )


def test_a_job_that_ends_says_how_far_it_got(make_profiler, framework, ask):
    profiler, status = make_profiler(), ask(steps=4)
    train(profiler, framework, 5)
    assert not status().done
    profiler.close()
    assert outcome(status()) == (1, "the job ended")


def test_a_full_queue_takes_captured_steps(make_profiler, framework, ask, own_server, model):
    profiler = make_profiler(server=own_server.address, max_queued_bytes=1)
    with stepscope.Client(own_server.address) as client:
        reply = client.capture(model, steps=3, wait_s=0)
        train(profiler, framework, 4)
        own_server.freeze()
        for _ in range(3):
            with profiler.step():
                framework.host(0.5)
        own_server.thaw()
        assert outcome(client.capture_status(model, reply.run, reply.capture_id)) == (3, "")


def test_python_frames_make_no_slow_step(make_profiler, framework, ask, client, model):
    profiler, status = make_profiler(), ask(stack=True)
    train(profiler, framework, 8, traced_s=2.5)
    assert outcome(status()) == (1, "")
    summary = client.summary(model)
    assert (summary.timed_steps, summary.step_time.max_us) == (11, 500_000)
    # With three seconds to start, and three to stop.
    [phase] = summary.wall_time.phases
    assert (phase.name, phase.time_us) == ("(profiling)", 8.5e6)


def test_the_schedule_goes_on_as_without_a_capture(make_profiler, framework, ask, client, model):
    def scheduled(run, asks):
        profiler = make_profiler(run=run, warmup_steps=5, overhead=0.5)
        profiler._hook.loop().traces.schedule._random.seed(0)
        train(profiler, framework, 11)
        status = ask(run=run) if asks else None
        train(profiler, framework, 8)
        captured = status().steps if status else []
        assert len(captured) == asks
        for _ in range(800):
            with profiler.step():
                framework.host(0.5)
        rows = client.steps(model, run=run).steps
        return sorted(row.step for row in rows if row.breakdown and row.step not in captured)

    plain = scheduled("plain", asks=False)
    assert len(plain) > 6
    assert scheduled("captured", asks=True) == pytest.approx(plain, abs=1)

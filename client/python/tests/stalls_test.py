"""What the heartbeats of stalled jobs say. The jobs mostly wait, so all run at once."""

import os
import signal
import subprocess
import sys
import time

import pytest

from harness import wait_until
from listener import Listener, own_place

# Each is stuck on the line that says so.
STILL = {
    "sleep": """
        def read_shard():
            time.sleep(600)  # Stuck.
        train(read_shard)
    """,
    "polling": """
        def read_shard():
            while not os.path.exists("/no/such/file"): time.sleep(0.01)  # Stuck.
        train(read_shard)
    """,
    "tight": """
        def read_shard():
            os.nice(10)
            while True: abs(0)  # Stuck.
        train(read_shard)
    """,
    "lock": """
        def read_shard():
            threading.Event().wait()  # Stuck.
        train(read_shard)
    """,
    "gil": """
        def read_shard():
            print("woke", ctypes.PyDLL(None).sleep(600))  # Stuck.
        train(read_shard)
    """,
    "gil_again": """
        def read_shard():
            hold_gil(7)
            time.sleep(0.1)
            ctypes.PyDLL(None).sleep(600)  # Stuck.
        train(read_shard)
    """,
    "between_steps": """
        def read_shard():
            yield from range(5)
            time.sleep(600)  # Stuck.
        for _ in read_shard():
            with profiler.step():
                pass
    """,
    "while_loop": """
        def read_shard():
            time.sleep(600)  # Stuck.
        step = 0
        while True:
            with profiler.step():
                step += 1
            try:
                1 / (6 - step)
            except ZeroDivisionError:
                read_shard()
    """,
    "deep": """
        import copy, queue, types
        def read_shard():
            nested = types.SimpleNamespace(__deepcopy__=queue.Queue().get)
            for _ in range(50):
                nested = [nested]
            copy.deepcopy(nested)  # Stuck.
        train(read_shard)
    """,
}
LONG = {
    "first_step": "with profiler.step(): time.sleep(600)",
    "phase": """
        def save():
            with profiler.phase("checkpoint"):
                hold_gil()
        train(save)
    """,
    "after_function": "train(); hold_gil()",
    "after_loop": """
        for _ in range(6):
            with profiler.step():
                pass
        time.sleep(600)
    """,
    "between_loops": """
        for epoch in range(2):
            for _ in range(6):
                with profiler.step():
                    pass
            time.sleep(600)
    """,
    "batches": """
        def evaluate():
            for _ in range(6000):
                time.sleep(0.1)
        train(evaluate)
    """,
    "other_hooks_phase": """
        other = stepscope.Profiler("other", overhead=0)
        train(profiler=other)
        def save():
            with other.phase("checkpoint"):
                time.sleep(600)
        train(save)
    """,
}
ENDLESS = {
    "pause": """
        def rest():
            with profiler.pause():
                time.sleep(600)
        train(rest)
    """,
    "server": """
        listening = socket.create_server(("127.0.0.1", 0))
        for request in range(7):
            if request == 6:
                listening.accept()
            with profiler.step():
                pass
    """,
    "threads": """
        for _ in range(2):
            threading.Thread(target=train).start()
        time.sleep(600)
    """,
    "prompt": """
        sys.ps1 = ">>> "
        train()
        time.sleep(600)
    """,
}
GETTING_ON = {
    "writes": """
        def save():
            with open(os.devnull, "wb") as file:
                while True:
                    file.write(bytes(1 << 20))
                    time.sleep(0.1)
        train(save)
    """,
    "child_writes": """
        import subprocess
        UPLOAD = '''
        import os, time
        parent = os.getppid()
        while os.getppid() == parent: os.write(1, bytes(1 << 20)); time.sleep(0.1)
        '''
        train(lambda: subprocess.run([sys.executable, "-c", UPLOAD], stdout=subprocess.DEVNULL))
    """,
    "moves": """
        def evaluate():
            for _ in range(6000):
                time.sleep(0.1)
                time.sleep(0.1)
        train(evaluate)
    """,
    "gil_in_turns": """
        def save():
            for _ in range(200):
                hold_gil(4)
        train(save)
    """,
    "other_hook": """
        def evaluate(other=stepscope.Profiler("other", overhead=0)):
            while True:
                with other.step():
                    time.sleep(0.1)
        train(evaluate)
    """,
}
OTHERS = {
    "healthy": """
        for step in range(100, 6000):
            with profiler.step(step):
                time.sleep(0.1)
    """,
    "spaced": """
        for step in range(6000):
            with profiler.step():
                time.sleep(0.1)
    """,
    "bare": "pusher = stepscope.Pusher('bare'); pusher.push_timing(0, 1); time.sleep(600)",
    "learns": """
        train(lambda: time.sleep(6))
        train(lambda: time.sleep(600))
    """,
    "recovers": """
        for step in range(6000):
            with profiler.step():
                time.sleep(6 if step == 5 else 0.1)
    """,
    "own_handlers": """
        for number in (signal.SIGURG, signal.SIGTERM):
            signal.signal(number, lambda number, _: print("got", number, flush=True))
        def signal_itself():
            os.kill(os.getpid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGURG)
            hold_gil()
        train(signal_itself)
    """,
    "same_worker": """
        train()
        second = stepscope.Profiler(os.environ["MODEL"], overhead=0)
        while True:
            with second.step():
                time.sleep(0.1)
    """,
    "relay_dies": """
        def kill_relay():
            profiler.pusher.flush(60)
            profiler.pusher._sender.relay.process.kill()
            time.sleep(600)  # Stuck.
        train(kill_relay)
    """,
    "stopped": "train(lambda: time.sleep(1) or os.kill(os.getpid(), signal.SIGSTOP))",
    "side_thread": """
        def prefetch():
            secret = "not to be sent"
            time.sleep(600)
        threading.Thread(target=prefetch, name="prefetcher", daemon=True).start()
        train(lambda: time.sleep(600))
    """,
}
# Each gets a tenth of the core that another program keeps busy.
CROWD = """
    def crowd():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os.nice(10)
"""
BUSY = {
    # The hook's threads queue for the GIL behind all of these, none of which keeps it for long.
    "pool": """
    sys.setswitchinterval(600)
    begin = threading.Barrier(60)
    def decode():
        begin.wait()
        while True:
            until = time.monotonic() + 0.5
            while time.monotonic() < until: pass
            time.sleep(0.01)
    def load():
        crowd()
        for _ in range(begin.parties):
            threading.Thread(target=decode, daemon=True).start()
        threading.Event().wait()
    train(load)
    """,
    "helper": """
    import hashlib
    def decode():
        crowd()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    def load():
        threading.Thread(target=decode, daemon=True).start()
        threading.Event().wait()
    train(load)
    """,
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    listener = Listener(tmp_path_factory.mktemp("jobs"))
    listener.asked_periods_s["spaced"] = 8
    sources = {**STILL, **LONG, **ENDLESS, **GETTING_ON, **OTHERS}
    yield {name: listener.start(name, source) for name, source in sources.items()}
    listener.close()


@pytest.mark.parametrize("name", STILL)
def test_a_still_worker_passes_its_limit_and_is_placed(jobs, name):
    job = jobs[name]
    beat = job.beat(lambda each: 0 < each.stall.limit_us < each.stall.still_us)
    # The server must not have to wait for the next period.
    assert 10e6 <= beat.stall.limit_us < beat.stall.still_us < beat.stall.limit_us + 3e6
    assert beat.stall.limit_us < 60e6
    frames = beat.stall.threads[0].frames
    assert own_place(frames) == ("read_shard", job.line("# Stuck."))
    assert len(frames) <= 64
    assert beat.stall.holds_gil == name.startswith("gil")
    assert not beat.stall.waits_for_peers and not beat.stall.recorder_dumps
    # Its sleep was not cut short, and nothing was printed.
    assert job.process.poll() is None and job.output == ""


@pytest.mark.parametrize("name", LONG)
def test_what_may_take_long_has_five_minutes(jobs, name):
    jobs[name].stall(age_s=11)
    assert jobs[name].beats[-1].stall.limit_us == 300e6
    assert not any(0 < each.stall.limit_us < each.stall.still_us for each in jobs[name].beats)


@pytest.mark.parametrize("name", ENDLESS)
def test_an_idle_worker_has_no_limit(jobs, name):
    stall = jobs[name].stall(age_s=7)
    assert stall.limit_us == 0 and stall.still_us > 0


@pytest.mark.parametrize("name", GETTING_ON)
def test_a_worker_that_gets_on_is_not_still(jobs, name):
    assert jobs[name].stall(age_s=13).still_us < 10e6


def test_busy_threads_are_not_hung_although_they_get_little_of_a_core(tmp_path):
    listener = Listener(tmp_path)
    neighbour = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        os.sched_setaffinity(neighbour.pid, {min(os.sched_getaffinity(0))})
        jobs = {name: listener.start(name, CROWD + source) for name, source in BUSY.items()}
        for name, job in jobs.items():
            job.stall(age_s=13)
            assert not any(0 < each.stall.limit_us < each.stall.still_us for each in job.beats), (
                name
            )
            assert job.beats[-1].stall.limit_us == 300e6, name
        # When the hook's threads get their rare turns is up to the system.
        jobs["pool"].beat(lambda each: each.stall.holds_gil)
    finally:
        neighbour.kill()
        neighbour.wait()
        listener.close()


def test_a_stopped_process_passes_its_limit(jobs):
    stall = jobs["stopped"].beat(lambda each: 0 < each.stall.limit_us < each.stall.still_us).stall
    assert stall.limit_us < 60e6 and not stall.holds_gil


def test_a_phase_is_told_although_the_gil_is_held_from_its_start(jobs):
    beat = jobs["phase"].beat(lambda each: each.stall.holds_gil)
    assert (beat.phase, beat.step, beat.steps) == ("checkpoint", 5, 5)


def test_heartbeats_come_every_period_with_the_source(jobs):
    job = jobs["healthy"]
    wait_until(lambda: len(job.beats) >= 3, "three heartbeats")
    first, _, third = job.requests[:3]
    elapsed_us = third.time.ToMicroseconds() - first.time.ToMicroseconds()
    beats = job.beats[:3]
    assert beats[2].uptime_us - beats[0].uptime_us == pytest.approx(2 * 5e6, abs=2e6)
    assert beats[2].period_us == 5e6 and elapsed_us < 3 * 5e6
    assert beats[2].step - beats[2].steps in (99, 100)
    launched_us = third.time.ToMicroseconds() - beats[2].uptime_us
    assert launched_us == pytest.approx(third.source.start_time.ToMicroseconds(), abs=3e6)
    assert (third.source.worker, third.source.labels["rank"]) == ("rank-0", "0")
    assert jobs["bare"].beats == []


def test_a_longer_period_is_announced_and_then_kept(jobs):
    job = jobs["spaced"]
    announced = job.beat(lambda each: each.period_us == 8e6)
    following = job.beat(lambda each: each.uptime_us > announced.uptime_us)
    assert job.beats[0].period_us == 5e6
    assert following.uptime_us - announced.uptime_us == pytest.approx(8e6, abs=1.5e6)


def test_the_limit_grows_with_what_the_job_has_come_back_from(jobs):
    stall = jobs["learns"].beat(lambda each: each.steps == 11 and each.HasField("stall")).stall
    assert stall.limit_us == pytest.approx(4 * 6e6, rel=0.4)


def test_the_end_of_a_stall_is_told(jobs):
    beat = jobs["recovers"].beat(lambda each: each.steps > 5 and not each.HasField("stall"))
    assert beat.steps < 5 + 4 / 0.1
    assert any(each.HasField("stall") for each in jobs["recovers"].beats)


def test_the_jobs_own_signal_handlers_stay_its_own(jobs):
    job = jobs["own_handlers"]
    stall = job.beat(lambda each: each.stall.holds_gil).stall
    assert job.output == f"got {signal.SIGTERM:d}\ngot {signal.SIGURG:d}\n"
    assert not stall.threads


def test_only_the_newest_hook_of_a_worker_speaks(jobs):
    job = jobs["same_worker"]
    job.beat(lambda each: each.steps > 100)
    assert not any(each.HasField("stall") for each in job.beats)
    assert sorted(each.steps for each in job.beats) == [each.steps for each in job.beats]


def test_a_relay_that_dies_in_a_stall_is_started_again(jobs):
    job = jobs["relay_dies"]
    assert own_place(job.stall().threads[0].frames) == ("kill_relay", job.line("# Stuck."))


def test_other_threads_follow_but_not_stepscopes_and_no_values(jobs):
    stall = jobs["side_thread"].stall()
    assert [thread.name for thread in stall.threads] == ["MainThread", "prefetcher"]
    files = {(frame.file, frame.is_library) for each in stall.threads for frame in each.frames}
    assert files == {("side_thread.py", False), ("threading.py", True)}
    assert b"not to be sent" not in stall.SerializeToString()
    assert len(jobs["gil"].stall().threads) == 1


def test_no_heartbeats_pile_up_while_the_server_is_away(tmp_path):
    listener = Listener(tmp_path)
    try:
        job = listener.start("away", OTHERS["healthy"])
        job.beat(bool)
        listener.is_away = True
        time.sleep(7)
        heard, listener.is_away = len(job.beats), False
        wait_until(lambda: job.beats[heard:], "a heartbeat")
        assert job.beats[heard].uptime_us > job.beats[0].uptime_us + 6e6
    finally:
        listener.close()

"""How a job's last heartbeat says that it ended."""

import signal
import sys
import time

import pytest

import stepscope
from harness import run_script, wait_until
from listener import Listener, own_place, word
from stepscope import _endings

_FAIL = """
def fail():
    raise ValueError("bad batch")  # Here.
"""
_CHILD = """
def in_child(work, method):
    child = multiprocessing.get_context(method).Process(target=work)
    child.start()
    child.join()
"""
FINISHED = {
    "returns": "train()",
    "exits": "train(sys.exit)",
    "os_exit": "train(); os._exit(0)",
    "catches": f"""{_FAIL}
try:
    train(fail)
except ValueError:
    pass
""",
    "request_fails": f"""{_FAIL}
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor() as pool:
    pool.submit(train, fail)
""",
    "closes": "train(); profiler.close(); os.kill(os.getpid(), 9)",
    "closes_and_exits": "train(); profiler.close(); sys.exit(3)",
    "catches_exit": "train()\ntry: sys.exit(3)\nexcept SystemExit: pass",
    "forked": f"{_CHILD}\nin_child(train, 'fork')",
    "spawned": f"{_CHILD}\nif __name__ == '__main__': in_child(train, 'spawn')",
    "child_dies": """
        train()
        if (child := os.fork()) == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        os.waitpid(child, 0)
    """,
    "becomes_another": """
        train()
        profiler.pusher.flush(60)
        os.execv(sys.executable, [sys.executable, "-c", "import time; time.sleep(3)"])
    """,
}
FAILED = {
    "raises": f"{_FAIL}\ntrain(fail)",
    "raises_later": f"{_FAIL}\ntrain()\nfail()",
    "thread_dies": f"{_FAIL}\nthreading.Thread(target=train, args=[fail]).start()",
    "in_with": f"{_FAIL}\nwith profiler: train(fail)",
    "in_child": f"""{_FAIL}{_CHILD}
def work():
    train()
    fail()
in_child(work, 'fork')
""",
    "launcher_exits": f"""{_FAIL}{_CHILD}
def work():
    try:
        train(fail)
    except ValueError:
        sys.exit(1)
in_child(work, 'fork')
""",
    "cleaning_up_raises": f"""{_FAIL}
try:
    train(fail)
finally:
    time.sleep(2)
    raise RuntimeError("[gloo] Connection closed by peer")
""",
    "ended_while_cleaning_up": f"""{_FAIL}
try:
    train(fail)
finally:
    time.sleep(2)
    os.kill(os.getpid(), signal.SIGTERM)
""",
}
KILLED = {
    "ctrl_c": ("train(lambda: os.kill(os.getpid(), 2) or time.sleep(60))", 2),
    "terminated": ("train(lambda: os.kill(os.getpid(), 15))", 15),
    "own_handler": (
        """
        signal.signal(15, lambda *_: sys.exit(1))
        train(lambda: os.kill(os.getpid(), 15) or time.sleep(60))
        """,
        15,
    ),
    "killed": ("train(lambda: os.kill(os.getpid(), 9))", 9),
    "killed_at_once": ("with profiler.step(): os.kill(os.getpid(), 9)", 9),
}
STATUS_10 = {
    "status": "train(); sys.exit(10)",
    "raised_status": "train(); raise SystemExit(10)",
    "status_of_main": """
        def main():
            train(profiler=stepscope.Profiler(os.environ["MODEL"], overhead=0, flush_timeout_s=60))
            gc.collect()
            return 10
        import gc
        sys.exit(main())
    """,
    "os_exit_status": "train(); os._exit(10)",
}
OTHERS = {
    "secret": "train(lambda: int('ftp://me:hunter@host'))",
    "long_message": "train(lambda: {}['x' * 100_000])",
}


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    listener = Listener(tmp_path_factory.mktemp("jobs"))
    yield listener
    listener.close()


@pytest.fixture(scope="module")
def jobs(listener):
    sources = FINISHED | FAILED | STATUS_10 | OTHERS | {n: job for n, (job, _) in KILLED.items()}
    return {name: listener.start(name, source) for name, source in sources.items()}


@pytest.mark.parametrize("name", FINISHED)
def test_finished(jobs, name):
    ending = jobs[name].ending()
    assert (word(ending, "state"), ending.exception, ending.signal) == ("FINISHED", "", 0)
    assert {word(each.ending, "state") for each in jobs[name].beats} <= {"UNSPECIFIED", "FINISHED"}
    assert "stepscope" not in jobs[name].output


@pytest.mark.parametrize("name", FAILED)
def test_failed(jobs, name):
    if name == "thread_dies" and sys.version_info < (3, 12):
        pytest.skip("nothing tells that the thread did not catch it")
    ending = jobs[name].ending()
    assert (word(ending, "state"), ending.exception) == ("FAILED", "ValueError: bad batch")
    assert own_place(ending.frames) == ("fail", jobs[name].line("# Here."))
    assert not ending.peer_fault
    if "cleaning_up" in name:
        assert ending.age_us > 2e6


@pytest.mark.parametrize("name", KILLED)
def test_killed(jobs, name):
    ending, number = jobs[name].ending(), KILLED[name][1]
    assert word(ending, "state") == "KILLED"
    assert ending.signal in ((0, 9) if number == 9 else (number,))
    if name == "terminated":
        assert jobs[name].process.returncode == -signal.SIGTERM and jobs[name].output == ""
        assert own_place(ending.frames) == ("<lambda>", jobs[name].line("os.kill"))


@pytest.mark.parametrize("name", STATUS_10)
def test_an_error_status_is_a_failure(jobs, name):
    ending = jobs[name].ending()
    assert (word(ending, "state"), ending.exception) == ("FAILED", "SystemExit: 10")
    assert jobs[name].process.returncode == 10 and jobs[name].output == ""


def test_the_server_takes_the_status_for_the_last_word(server, client, model):
    source = f"""
        import stepscope, threading
        profiler = stepscope.Profiler({model!r}, overhead=0, flush_timeout_s=60)
        def train():
            with profiler.step():
                pass
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()
        raise SystemExit(3)
    """
    run_script(source, server, status=3)
    status = client.status(model)
    assert status.state == "failed" and "SystemExit: 3" in status.incidents[0].message


@pytest.mark.parametrize(
    ("source", "status", "attempts", "words"),
    [
        ("def load():\n    raise OSError('no data')\nload()", 1, 2, "`load` (<string>:7): OSError"),
        ("with profiler: raise SystemExit(3)", 3, 2, "failed: SystemExit: 3"),
        ("pass", 0, 1, "has finished"),
        # A launcher that only hands its hook on.
        ("(os.wait() if os.fork() else train() or sys.exit()); sys.exit(3)", 3, 2, "has finished"),
    ],
)
def test_a_hook_reports_a_false_start(server, client, model, source, status, attempts, words):
    prelude = f"""import os, sys, stepscope
profiler = stepscope.Profiler({model!r}, run="pr", overhead=0, flush_timeout_s=60)
def train():
    with profiler.step():
        pass
"""
    run_script(prelude + "train()", server)
    run_script(prelude + source, server, status=status)
    reply = client.status(model)
    assert reply.attempts == attempts and words in reply.message


def test_a_secret_stays_on_the_worker(jobs):
    assert jobs["secret"].ending().exception.endswith("'ftp://me:***@host'")


def test_a_message_is_bounded(jobs):
    assert jobs["long_message"].ending().exception == "KeyError: '".ljust(1000, "x")


def test_each_hook_that_is_closed_has_its_ending(listener):
    for _ in range(2):
        options = {"server": listener.address, "overhead": 0, "flush_timeout_s": 60}
        with stepscope.Profiler("twice", **options) as profiler, profiler.step():
            pass
    last_by_start = {
        request.source.start_time.ToNanoseconds(): request.timings.heartbeat
        for request in listener.requests["twice"]
    }
    assert [word(each.ending, "state") for each in last_by_start.values()] == ["FINISHED"] * 2


def test_an_ending_is_tried_again(tmp_path):
    listener = Listener(tmp_path)
    try:
        job = listener.start("late", "train(lambda: time.sleep(600))")
        wait_until(lambda: job.beats, "a heartbeat")
        listener.is_away = True
        job.process.kill()
        time.sleep(2)
        listener.is_away = False
        ending = job.ending()
        assert word(ending, "state") == "KILLED" and ending.age_us > 1e6
    finally:
        listener.close()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer", "LOST"),
        ("RuntimeError: [gloo/transport/tcp/pair.cc:537] Read error: Connection reset", "LOST"),
        ("RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting", "TIMED_OUT"),
        ("DistBackendError: NCCL error: remote process exited or there was a network", "LOST"),
        ("DistBackendError: Watchdog caught collective operation timeout", "TIMED_OUT"),
        ("DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed.", "LOST"),
        ("JaxRuntimeError: DEADLINE_EXCEEDED: Barrier timed out.", "TIMED_OUT"),
        ("UnavailableError: Collective ops is aborted by: /job:worker/task:1 is down", "LOST"),
        ("DeadlineExceededError: Collective has timed out waiting for other workers", "TIMED_OUT"),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", None),
        ("RuntimeError: DataLoader timed out after 5 seconds", None),
        ("DistBackendError: NCCL error: unhandled cuda error", None),
    ],
)
def test_a_peers_fault_is_told_from_the_jobs_own(text, fault):
    assert _endings.find_peer_fault(text) == (fault and f"PEER_FAULT_{fault}")

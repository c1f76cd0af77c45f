"""Imports, exits, signals and forks, each in a job of its own."""

import signal
from pathlib import Path

import pytest

from harness import run_script, wait_until


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def test_a_job_loads_no_grpc_and_no_shared_descriptors(server, model):
    run_script(
        f"""
        import sys, stepscope
        from google.protobuf import descriptor_pb2, descriptor_pool

        pusher = stepscope.Pusher({model!r})
        pusher.push_timing(0, 0.1)
        assert pusher.flush(60)
        assert "grpc" not in sys.modules
        # This would clash with the package's own, were that in the default pool.
        file = descriptor_pb2.FileDescriptorProto(
            name="stepscope/v1/ingest.proto", package="stepscope.v1"
        )
        file.message_type.add(name="Source")
        descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
        """,
        server,
    )


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("raise RuntimeError", 1), ("os.killpg(0, 2); time.sleep(60)", -signal.SIGINT)],
)
def test_the_exit_delivers_what_is_queued(server, client, model, ending, status):
    result = run_script(
        f"""
        import os, signal, time, stepscope
        os.setpgrp()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pusher = stepscope.Pusher({model!r}, flush_timeout_s=60)
        for step in range(100):
            pusher.push_timing(step, 0.1)
        {ending}
        """,
        server,
        status,
    )
    assert "stepscope" not in result.stderr
    assert client.summary(model).timed_steps == 100


def test_the_exit_does_not_wait_for_a_server_that_was_never_there(own_server):
    own_server.kill()
    result = run_script(
        """
        import stepscope
        pusher = stepscope.Pusher("m", flush_timeout_s=3600)
        for step in range(100):
            pusher.push_timing(step, 0.1)
        """,
        own_server,
    )
    [line] = result.stderr.splitlines()
    assert own_server.address in line


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_nothing_outlives_a_job_whose_server_is_frozen(own_server, ending, status):
    own_server.freeze()
    result = run_script(
        f"""
        import os, stepscope
        pusher = stepscope.Pusher("m", flush_timeout_s=0.2)
        pusher.push_timing(0, 0.1)
        while not pusher._sender.relay.process:
            pusher.flush(0.1)
        print(pusher._sender.relay.process.pid, flush=True)
        {ending}
        """,
        own_server,
        status,
    )
    wait_until(lambda: has_ended(int(result.stdout)), "the relay to end")
    if status == 0:
        assert (
            result.stderr
            == f"stepscope: 1 profiles and timings were not delivered to {own_server.address}\n"
        )


def test_forks_neither_resend_nor_lose(server, client, model):
    result = run_script(
        f"""
        import os, sys, warnings, stepscope
        warnings.simplefilter("ignore", DeprecationWarning)
        pusher = stepscope.Pusher({model!r}, flush_timeout_s=60)
        for step in range(20):
            pusher.push_timing(step, 0.1)
            pusher.set_device(type="CPU")  # Keeps a call in flight.
            if (child := os.fork()) == 0:
                assert pusher.stats == stepscope.Stats()
                if step % 10 == 9:
                    pusher.push_timing(step, 0.3)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        """,
        server,
    )
    assert result.stderr == ""
    durations_us = sorted(step.duration_us for step in client.steps(model).steps)
    assert durations_us == [100_000] * 20 + [300_000] * 2


def test_children_of_multiprocessing_are_ranks_of_their_own(server, client, model):
    run_script(
        f"""
        import multiprocessing, os, stepscope
        profiler = stepscope.Profiler({model!r}, overhead=0, flush_timeout_s=60)

        def train(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="3")
            for _ in range(rank + 1):
                with profiler.step():
                    pass

        train(0)
        context = multiprocessing.get_context("fork")
        children = [context.Process(target=train, args=[r]) for r in (1, 2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        """,
        server,
    )
    timed = {worker.name: worker.activity.timed_steps for worker in client.workers(model)}
    assert timed == {"rank-0": 1, "rank-1": 2, "rank-2": 3}

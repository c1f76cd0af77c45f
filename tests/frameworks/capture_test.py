"""Captures of real jobs."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time

import pytest

import stepscope
from tests.support.database import Postgres
from tests.support.paths import ROOT, built
from tests.support.process import Process, free_port, wait_until
from tests.support.server import Server


def has_workers(client, model, count):
    with contextlib.suppress(stepscope.QueryError):
        timed = [client.summary(model, workers=[f"rank-{n}"]).timed_steps for n in range(count)]
        return min(timed) > 20


@contextlib.contextmanager
def running(stop_file, *arguments, **variables):
    """A job that ends, and must end well, once its file exists."""
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **variables}
    with Process([sys.executable, *map(str, arguments)], env, ROOT) as job:
        try:
            yield
        finally:
            stop_file.touch()
            assert job.wait() == 0 and "stepscope:" not in job.logs, job.logs


@pytest.fixture
def database(tmp_path, monkeypatch):
    # The build's environment has PostgreSQL.
    prefix = subprocess.check_output(
        [ROOT / "tools/env", "printenv", "BUILD_ENV_PREFIX"], text=True
    )
    monkeypatch.setenv("PATH", f"{prefix.strip()}/bin", prepend=os.pathsep)
    with Postgres(tmp_path / "database") as database:
        yield database


@pytest.mark.tried_twice
def test_every_rank_is_captured_in_5_s_through_two_replicas(database, tmp_path):
    stop_file = tmp_path / "stop"
    with (
        Server(store=database.url) as first,
        Server(store=database.url) as second,
        stepscope.Client(first.address) as asking,
        stepscope.Client(second.address) as reading,
        running(
            stop_file,
            *("-m", "torch.distributed.run", "--nproc-per-node", 2),
            *("--master-addr", "127.0.0.1", "--master-port", free_port()),
            *("-m", "tests.frameworks.gpt_jobs", "until_told", stop_file),
            *(first.address, second.address),
            MODEL="gpt",
            # So the traces travel packed.
            PATH=str(built("client/cli/stepscope").parent),
        ),
    ):
        wait_until(lambda: has_workers(asking, "gpt", 2), "both ranks")
        for steps, stack in ((1, False), (3, True)):
            began = time.monotonic()
            reply = asking.capture("gpt", steps=steps, stack=stack, wait_s=30)
            took_s = time.monotonic() - began
            print(f"{steps} steps, stack={stack}: {took_s:.2f} s")
            granted = min(steps, 2)
            assert reply.done and took_s < 5
            assert [worker.stored_steps for worker in reply.workers] == [granted] * 2
            assert len(reply.steps) == granted
            for step in reply.steps:
                assert reading.timeline("gpt", step).kept.workers == ["rank-0", "rank-1"]
        assert {worker.reason for worker in reply.workers} == {"the job's hook has capture_steps=2"}

        rows = reading.op_table("gpt", group_by="source").rows
        functions = {row.name.rpartition(": ")[2] for row in rows if "torch_gpt.py(" in row.name}
        assert functions >= {"forward", "train_step"}
        assert not [row.name for row in rows if "stepscope/_" in row.name]


JOBS = {
    "jax": """
    import jax

    profiler, ones = stepscope.Profiler(model, warmup_steps=10**6), jax.numpy.ones((99, 99))
    while not os.path.exists(stop_file):
        with profiler.step():
            ones @ ones
            time.sleep(0.02)
    """,
    "session": """
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    work = tf.tanh(tf.random.normal((9, 9)))
    hook = stepscope.tensorflow.SessionRunHook(model, warmup_steps=10**6)
    with tf.train.MonitoredSession(hooks=[hook]) as session:
        while not os.path.exists(stop_file):
            session.run(work)
            time.sleep(0.02)
    """,
    "handler": """
    import torch

    def multiply():
        net(torch.ones(9, 9) @ torch.ones(9, 9))
        time.sleep(0.02)

    net = torch.nn.Sequential(torch.nn.Linear(9, 9))
    handler = stepscope.torch.TraceHandler(model, warmup_steps=10**6)
    with torch.profiler.profile(schedule=handler.schedule, on_trace_ready=handler) as profile:
        while not os.path.exists(stop_file):
            multiply()
            profile.step()
    assert not profile.with_stack
    """,
}


@pytest.fixture
def captured(server, client, tmp_path):
    """Captures two steps with Python frames, and gives the model and the worker's reason."""

    def captured(name):
        model, stop_file, script = f"captured-{name}", tmp_path / "stop", tmp_path / "job.py"
        start = f"import os, time, stepscope\nmodel, stop_file = {model!r}, {str(stop_file)!r}"
        script.write_text(start + textwrap.dedent(JOBS[name]))
        with running(stop_file, script, STEPSCOPE_SERVER=server.address):
            wait_until(lambda: has_workers(client, model, 1), "the job")
            [worker] = client.capture(model, steps=2, stack=True, wait_s=60).workers
        assert worker.stored_steps == 2
        return model, worker.reason

    return captured


def test_a_trace_handler_captures_with_frames_and_modules(captured, client):
    model, reason = captured("handler")
    sources = [row.name for row in client.op_table(model, group_by="source").rows]
    assert not reason and [source for source in sources if source.endswith("multiply")], sources
    ops = client.op_table(model, scope="0").rows
    assert [row.occurrences for row in ops if row.name == "aten::addmm"] == [2]


@pytest.mark.parametrize("name", ["session", "jax"])
def test_other_frameworks_are_captured_without_frames(captured, name):
    assert captured(name)[1] == "Python frames are recorded only in PyTorch"

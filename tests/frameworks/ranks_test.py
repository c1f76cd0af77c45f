"""What the server says of real jobs that hang, die or lag. They mostly wait, so they overlap."""

import contextlib
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import stepscope
from tests.frameworks import hanging_jobs, ranks_jobs
from tests.support.process import wait_until
from tests.support.server import Server

CULPRIT = f"rank-{ranks_jobs.CULPRIT}"
NAMED_WITHIN_S = 20
HANGS = ["sleeps", "holds_gil", "stuck_loader", "mismatch", "times_out"]
SINGLE_HANGS = ["tensorflow", "jax"]
DEATHS = ["raises", "killed", "raises-spawn", "raises-torchrun", "killed-torchrun"]
FAULTS = HANGS + SINGLE_HANGS + DEATHS
SOUND = ["patient", "evaluates", "healthy"]
SLOW = ["slowed", "turns_slow"]


class Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Cluster:
    """Runs the jobs, and keeps what the server says of each, twice a second."""

    def __init__(self, folder, server, client, posts):
        self.folder, self.server, self.client, self.posts = folder, server, client, posts
        self.history = {model: [] for model in FAULTS + SOUND + SLOW}
        # When each was first named: the time, the status and the findings.
        self.named = {}
        self.is_done = threading.Event()
        self._processes = []

    def launch(self, *arguments, folder=None):
        env = {
            **os.environ,
            "FOLDER": str(folder or self.folder),
            "STEPSCOPE_SERVER": self.server.address,
            "STEPSCOPE_RUN": "run",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        with open(self.folder / "jobs.log", "ab") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments], env=env, stdout=log, stderr=log, process_group=0
            )
        self._processes.append(process)
        return process

    def launch_all(self):
        forked = [job for job in self.history if job not in SINGLE_HANGS and "-" not in job]
        self.launch(ranks_jobs.__file__, "fork", *forked)
        # While `patient` is in its first step, the timed jobs have the machine to themselves.
        self.let_go(["patient", *ranks_jobs.TIMED_JOBS])
        for model in ranks_jobs.TIMED_JOBS:
            self.wait_until_over(model)
        self.launch(ranks_jobs.__file__, "spawn", "raises")
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        torchrun += ["--nproc-per-node", str(ranks_jobs.RANKS), ranks_jobs.__file__, "torchrun"]
        for job in ("raises", "killed"):
            self.launch(*torchrun, job)
        for job in SINGLE_HANGS:
            self.launch(hanging_jobs.__file__, job)
        self.let_go([*FAULTS, "evaluates"])

    def let_go(self, models):
        for model in models:
            self.wait_for_note(f"{model}.ready")
        for model in models:
            (self.folder / f"{model}.go").touch()

    def end_all(self):
        # torchrun's ranks have groups of their own, and it passes only SIGTERM on to them.
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in self._processes:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, number)
                    process.wait(30)
        self._processes.clear()

    def wait_for_note(self, name):
        wait_until((self.folder / name).exists, name, 600)
        return (self.folder / name).read_text()

    def poll(self):
        while not self.is_done.wait(0.5):
            for model, history in self.history.items():
                with contextlib.suppress(stepscope.QueryError):  # It has not begun.
                    status = self.client.status(model)
                    history.append(status)
                    if model not in self.named and status.incidents and status.incidents[0].workers:
                        self.named[model] = time.time(), status, self.client.findings(model)

    def wait_until_named(self, model):
        """Gives the status and the findings of that moment."""
        fault_time = float(self.wait_for_note(f"{model}.fault"))
        named_time, status, findings = wait_until(lambda: self.named.get(model), f"{model}'s name")
        print(f"{model}: named after {named_time - fault_time:.1f} s: {status.message}")
        assert 0 < named_time - fault_time < NAMED_WITHIN_S
        return status, findings

    def wait_until_over(self, model):
        def is_over():
            workers = self.history[model][-1].workers if self.history[model] else []
            return workers and all(each.state not in ("running", "hung") for each in workers)

        wait_until(is_over, f"{model} to end", 300)
        return self.history[model][-1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with contextlib.ExitStack() as stack:
        webhook = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Webhook))
        webhook.posts = []
        threading.Thread(target=webhook.serve_forever).start()
        stack.callback(webhook.shutdown)
        url = f"http://127.0.0.1:{webhook.server_port}/"
        server = stack.enter_context(Server("--notify", url, store=folder / "store"))
        client = stack.enter_context(stepscope.Client(server.address))
        cluster = Cluster(folder, server, client, webhook.posts)
        stack.callback(cluster.end_all)
        poller = threading.Thread(target=cluster.poll)
        poller.start()
        stack.callback(poller.join)
        stack.callback(cluster.is_done.set)
        cluster.launch_all()
        yield cluster


def place(model):
    """Of a job's fault, as `(ranks_jobs.py:41)`."""
    path = Path((hanging_jobs if model in SINGLE_HANGS else ranks_jobs).__file__)
    mark = f"# The fault of {model.partition('-')[0]}."
    [line] = [i + 1 for i, text in enumerate(path.read_text().splitlines()) if mark in text]
    return f"({path.name}:{line})"


def check_blame(status, findings, kind, worker):
    [incident] = status.incidents
    assert (incident.kind, incident.workers) == (kind, [worker])
    assert [each.worker for each in status.workers if each.is_blamed] == [worker]
    assert (findings.findings[0].kind, findings.findings[0].worker) == (kind, worker)
    assert worker in incident.message


@pytest.mark.parametrize("model", HANGS + SINGLE_HANGS)
def test_a_hang_is_named_with_its_line(cluster, model):
    status, findings = cluster.wait_until_named(model)
    check_blame(status, findings, "hang", "rank-0" if model in SINGLE_HANGS else CULPRIT)
    assert status.state == "hung"
    assert status.stacks[0].location.endswith(place(model))
    assert place(model) in status.incidents[0].message
    assert place(model) in findings.findings[0].message
    if model in HANGS:
        [own, others] = status.stacks
        assert (own.workers, len(others.workers)) == ([CULPRIT], ranks_jobs.RANKS - 1)
        assert others.waits_in.name == ("barrier" if model == "times_out" else "all_reduce")
    if model == "mismatch":
        assert "broadcast" in status.message and "all_reduce" in status.message
    if model == "stuck_loader":
        assert [each.name for each in own.threads[:2]] == ["loader worker 1", "MainThread"]


@pytest.mark.parametrize("model", DEATHS)
def test_the_first_to_die_is_named(cluster, model):
    status, findings = cluster.wait_until_named(model)
    check_blame(status, findings, "stopped_worker", CULPRIT)
    # Those that follow it change nothing.
    status = cluster.wait_until_over(model)
    check_blame(status, cluster.client.findings(model), "stopped_worker", CULPRIT)
    first = status.workers[0]
    if model.startswith("raises"):
        assert (status.state, first.state) == ("failed", "failed")
        assert first.exception == "ValueError: bad batch"
        assert place(model) in status.incidents[0].message
    else:
        assert (status.state, first.state) == ("killed", "killed")


@pytest.mark.parametrize("model", SOUND + SLOW)
def test_a_sound_job_raises_nothing_at_any_time(cluster, model):
    last = cluster.wait_until_over(model)
    assert [each.state for each in last.workers] == ["finished"] * ranks_jobs.RANKS
    for status in cluster.history[model]:
        states = {status.state, *(each.state for each in status.workers)}
        assert states <= {"running", "finished", None} and not status.incidents, status
    kinds = {finding.kind for finding in cluster.client.findings(model).findings}
    assert not kinds & {"hang", "stopped_worker"}
    if model == "patient":
        workers = [each for status in cluster.history[model] for each in status.workers]
        assert max(each.age_us for each in workers) > 50e6
        assert "checkpoint" in {each.phase for each in workers}


def test_the_step_without_a_slow_rank_is_predicted(cluster):
    truth_us = float(cluster.wait_for_note("healthy.step_s")) * 1e6
    cluster.wait_until_over("slowed")
    [straggler] = cluster.client.stragglers("slowed").stragglers
    print(f"said {straggler.step_at_pace_us} us, truth {truth_us:.0f}: {straggler.message}")
    assert (straggler.worker, straggler.since_step) == (CULPRIT, None)
    assert straggler.step_at_pace_us == pytest.approx(truth_us, rel=0.1)
    assert not cluster.client.stragglers("healthy").stragglers


def test_a_rank_that_turns_slow_is_named_with_since_when(cluster):
    cluster.wait_until_over("turns_slow")
    [straggler] = cluster.client.stragglers("turns_slow").stragglers
    print(f"said step {straggler.since_step}, truth {ranks_jobs.SLOW_FROM_STEP}")
    assert straggler.worker == CULPRIT
    assert straggler.since_step == pytest.approx(ranks_jobs.SLOW_FROM_STEP, abs=8)


@pytest.mark.parametrize("model", SLOW)
def test_the_slow_rank_comes_last_in_collectives(cluster, model):
    cluster.wait_until_over(model)
    [straggler] = cluster.client.stragglers(model).stragglers
    reply = cluster.client.collectives(model, start_time=straggler.since_time)
    row = reply.rows[0]
    # A weight and a bias of 32-bit floats.
    assert (row.kind, row.bytes) == ("all_reduce", 4 * ranks_jobs.WIDTH * (ranks_jobs.WIDTH + 1))
    assert row.last_worker == reply.workers[0].worker == CULPRIT
    if model == "slowed":
        # Three of four ranks wait.
        assert row.waiting_us == pytest.approx(0.75 * ranks_jobs.SLOWDOWN_S * 1e6, rel=0.5)


def test_answers_outlast_the_job_and_the_server_and_each_is_told_once(cluster, tmp_path):
    def posts_of(model):
        return [post for post in cluster.posts if post["model"] == model]

    for model in SOUND + SLOW:
        cluster.wait_until_over(model)
    wait_until(lambda: all(map(posts_of, FAULTS)), "a post for each fault")
    cluster.end_all()
    for model in FAULTS:
        cluster.wait_until_over(model)
    cluster.server.kill()
    cluster.server.start()
    # The same runs again, which now go well.
    again = [*HANGS, "raises", "killed"]
    for model in again:
        (tmp_path / f"{model}.go").touch()
    cluster.launch(ranks_jobs.__file__, "fork-again", *again, folder=tmp_path).wait(300)

    for model in FAULTS:
        status, worker = cluster.client.status(model), CULPRIT
        if model in again:
            assert (status.attempt, status.state) == (2, "finished")
        elif model in SINGLE_HANGS:
            worker = "rank-0"
        [incident] = status.incidents
        kind = "stopped_worker" if model in DEATHS else "hang"
        assert (incident.attempt, incident.kind, incident.workers) == (1, kind, [worker])
        if not model.startswith("killed"):
            assert place(model) in incident.message
            first = cluster.client.status(model, run="run", attempt=1)
            assert first.stacks[0].location.endswith(place(model))
        [post] = posts_of(model)
        assert worker in post["text"]
    assert not [post for model in SOUND for post in posts_of(model)]

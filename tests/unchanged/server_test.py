"""Which server a job gets, and for how long. These jobs need no framework."""

import re
import socket
import time
import urllib.request

import pytest

import stepscope
from tests.support.server import Server
from tests.unchanged.conftest import Folder

# It pushes ten steps, says where, and pushes ten more once its input ends.
JOB = """
import os, stepscope, sys
pusher = stepscope.Pusher(sys.argv[1], labels={"size": sys.argv[2]})
for step in range(20):
    pusher.push_timing(step, float(sys.argv[2]) * (1 + step % 2 / 100))
    if step == 9:
        assert pusher.flush(60)
        print(os.environ["STEPSCOPE_SERVER"], flush=True)
        sys.stdin.read()
"""


def start(folder, model, step_s=0.01):
    process = folder.start("stepscope", "run", "python", "-c", JOB, model, step_s)
    return process, process.stdout.readline().strip()


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_a_second_run_is_held_against_the_first(folder):
    process, address = start(folder, "m")
    assert address == "127.0.0.1:7420"
    url = re.search(r"http://\S+", process.stderr.readline())[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert b"Stepscope" in page.read()
    assert "previous run" not in folder.finish(process).verdict
    assert not is_listening(address)
    ended = folder.finish(start(folder, "m", 0.015)[0])
    assert re.search(r"previous run, \S+ steps are slower, .*\(\+50\.0%\)", ended.verdict)
    assert "LABEL PREVIOUS NOW size 0.01 0.015 To see" in ended.verdict
    with folder.open_again(ended) as client:
        assert [run.activity.timed_steps for run in client.runs("m")] == [20, 20]
    assert (folder.path / "stepscope-data/.gitignore").read_text() == "*\n"


def test_jobs_of_one_folder_share_a_server_until_the_last_ends(folder):
    command = ("stepscope", "run", "python", "-c", JOB)
    jobs = [folder.start(*command, f"m{i}", 0.01) for i in range(4)]
    [address] = {job.stdout.readline().strip() for job in jobs}
    for job in jobs:
        assert is_listening(address)
        ended = folder.finish(job)
        assert ": 20 steps" in ended.verdict
    assert not is_listening(address)
    with folder.open_again(ended) as client:
        assert len(client.models()) == 4


def test_each_folder_keeps_its_own_data(folder):
    other = Folder(folder.path / "other", folder._stack)
    other.path.mkdir()
    (first, _), (second, address) = start(folder, "a"), start(other, "b")
    folder.finish(first)
    ended = other.finish(second)
    assert address in " ".join(ended.errors.split())
    with other.open_again(ended) as client:
        assert [(each.name, each.activity.timed_steps) for each in client.models()] == [("b", 20)]


def test_a_running_server_is_used(folder):
    with Server(program="stepscoped", listen=None), stepscope.Client() as client:
        assert ": 20 steps" in folder.finish(start(folder, "m")[0]).verdict
        assert [model.name for model in client.models()] == ["m"]
    assert not list(folder.path.iterdir())


def test_no_server_outlives_a_killed_command(folder):
    process, address = start(folder, "m")
    process.kill()
    deadline = time.monotonic() + 30
    while is_listening(address):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert ": 20 steps" in folder.finish(start(folder, "m")[0]).verdict


@pytest.mark.parametrize("lease", ["", "node-7 127.0.0.1:7420\n"])
def test_a_folder_that_is_in_use_stops_the_job_from_starting(folder, lease):
    store = folder.path / "stepscope-data"
    with Server(program="stepscoped", store=store):
        (store / "run.lease").write_text(lease)
        ended = folder.run("echo", "started")
    assert (ended.status, ended.output) == (1, "")
    assert re.search("in use by another server.*--store.*--server", ended.errors)
    assert ("node-7" in ended.errors) == bool(lease)
    # What a host that has gone left behind is no obstacle.
    assert folder.run("echo", "started").output == "started\n"


def test_the_users_sitecustomize_runs_and_the_path_may_be_replaced(folder):
    (folder.path / "sitecustomize.py").write_text("print('mine')")
    check = "import sys; print('_stepscope_boot' in sys.modules, 'stepscope' in sys.modules)"
    ended = folder.run("env", f"PYTHONPATH={folder.path}", "python", "-c", check)
    assert ended.output == "mine\nTrue False\n"

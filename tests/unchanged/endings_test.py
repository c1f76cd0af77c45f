"""The verdict comes however the job ends."""

import os
import signal
import time

from tests.unchanged.conftest import SCRIPTS

FAULTY = ("python", SCRIPTS / "plain.py", "faulty")


def test_a_crash(folder):
    ended = folder.run(*FAULTY, "crash")
    assert ended.status == 1
    assert ": 20 steps, failed" in ended.verdict
    assert "ValueError: a bad shard" in ended.verdict


def test_a_hang_is_told_at_once_and_ctrl_c_gives_the_verdict(folder):
    process = folder.start("stepscope", "run", *FAULTY, "hang")
    told = ""
    while "Next:" not in told:
        told += (line := process.stderr.readline())
        assert line, told
    assert "read_shard" in told
    time.sleep(8)  # Another heartbeat comes, and is seen.
    os.killpg(process.pid, signal.SIGINT)
    process.wait(60)
    rest = process.stderr.read()
    assert process.returncode == -signal.SIGINT
    assert rest.count("KeyboardInterrupt") == 1
    assert "has been in" not in rest.partition("KeyboardInterrupt")[0]
    assert ": 20 steps, " in rest
    assert "Step time" in rest

"""These tests need the frameworks, so tools/test-frameworks runs them, and Bazel does not."""

import os
import re
import subprocess
import sys

import pytest

import stepscope
from tests.support.paths import ROOT, built
from tests.support.server import Server


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with stepscope.Client(server.address) as client:
        yield client


@pytest.fixture(scope="session")
def run(server):
    """Gives a command's output. It must succeed, with no line of ours or of a profiler's."""

    def run(*command, has_own_profiler=False, **variables):
        env = {
            **os.environ,
            "STEPSCOPE_SERVER": server.address,
            "STEPSCOPE_RUN": "",
            # Spinning threads crawl on a busy machine.
            "OMP_NUM_THREADS": "1",
            "PYTHONFAULTHANDLER": "1",
            **variables,
        }
        result = subprocess.run(
            list(map(str, command)), env=env, cwd=ROOT, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stdout + result.stderr
        lines = "stepscope:" if has_own_profiler else "stepscope:|profiler_s|ERROR: Ext|GPU trace"
        assert not re.search(lines, result.stderr), result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def example(run):
    return lambda name, *arguments, **variables: run(
        sys.executable, ROOT / "examples" / name, *arguments, **variables
    )


@pytest.fixture(scope="session")
def cli(run):
    return lambda *arguments: run(built("client/cli/stepscope"), *arguments)

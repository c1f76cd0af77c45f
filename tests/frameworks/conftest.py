"""These tests need the frameworks, so tools/test-frameworks runs them, and Bazel does not."""

import os
import re
import subprocess
import sys

import pytest
from _pytest.runner import runtestprotocol

import stepscope
from tests.support.paths import ROOT, built
from tests.support.server import Server


def pytest_configure(config):
    config.addinivalue_line("markers", "tried_twice: it depends on the machine's real clock")


def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("tried_twice"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if failure := next((report for report in reports if report.failed), None):
        print(f"\n{failure.longreprtext}\n{item.nodeid} gets a second try", file=sys.stderr)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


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

import gzip
import json
import re
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.support import pb
from tests.support.client import Client
from tests.support.paths import built
from tests.support.process import Process, wait_until

FREE_PORTS = ["env", "STEPSCOPE_LISTEN=127.0.0.1:0", "STEPSCOPE_HTTP_LISTEN=127.0.0.1:0"]


class Demo(Process):
    """Serves on free ports, so that it keeps clear of a real server on the default ones."""

    KILL_SIGNAL = signal.SIGTERM

    def __init__(self):
        super().__init__([*FREE_PORTS, built("demo/demo")])

    def ready(self):
        return "until Ctrl-C" in self.logs

    def children(self):
        return Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()


def served_address(output):
    return re.search(r"server on (\S+),", output)[1]


def run_once(listen, variable="STEPSCOPE_LISTEN"):
    command = [*FREE_PORTS, f"{variable}={listen}", built("demo/demo"), "--once"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("variable", ["STEPSCOPE_LISTEN", "STEPSCOPE_HTTP_LISTEN"])
def test_once_prints_the_tables_even_if_its_port_is_taken(variable):
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        taken = f"127.0.0.1:{occupant.getsockname()[1]}"
        result = run_once(taken, variable)
    assert (result.returncode, result.stderr) == (0, "")
    assert f"{taken} is taken" in result.stdout
    assert served_address(result.stdout) != taken
    assert "transformer/h/*/mlp" in result.stdout
    assert "in `transformer/h/2/mlp`" in result.stdout
    assert "dense/MatMul" in result.stdout


def test_says_why_the_server_did_not_start():
    result = run_once("127.0.0.1:port")
    assert result.returncode == 1
    assert "127.0.0.1:port" in result.stderr


@pytest.fixture(scope="module")
def demo():
    with Demo() as running:
        yield running


def test_prints_the_address_of_the_dashboard(demo):
    address = re.search(r"dashboard is at (\S+)", demo.logs)[1]
    assert address.endswith("/#model=gpt&run=staged-slow-layer")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert b"<title>Stepscope</title>" in page.read()


def test_only_the_runs_labelled_as_staged_have_a_straggler_or_a_slowdown(demo):
    faults = {pb.FINDING_KIND_STRAGGLER, pb.FINDING_KIND_SLOWDOWN}
    found, labelled = {}, set()
    with Client(served_address(demo.logs)) as client:
        for model in client.ListModels().models:
            for worker in client.ListWorkers(selector={"model": model.name}).workers:
                if "staged" in worker.labels:
                    labelled.add(worker.run)
            for run in client.ListRuns(selector={"model": model.name}).runs:
                reply = client.GetFindings(selector={"model": model.name, "run": run.name})
                for finding in reply.findings:
                    if finding.kind in faults:
                        found[run.name] = (finding.kind, finding.worker, finding.layer.scope)
    assert found == {
        "staged-regression": (pb.FINDING_KIND_SLOWDOWN, "", "layer_3/ffn"),
        "staged-slow-layer": (pb.FINDING_KIND_SLOWDOWN, "", "transformer/h/2/mlp"),
        "staged-slow-worker": (pb.FINDING_KIND_STRAGGLER, "worker-11", ""),
    }
    assert labelled == set(found)


def test_suggested_commands_work(demo, tmp_path):
    # The repository's root, as far as the commands see it.
    (tmp_path / "bazel-bin").symlink_to(built("demo/demo").parents[1])
    (tmp_path / "tests").symlink_to(Path("tests").absolute())
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/env").symlink_to("/usr/bin/env")

    commands = re.findall(r"^  (\S.*)", demo.logs.split("Try these")[1], re.MULTILINE)
    assert len(commands) >= 5
    for command in commands:
        assert served_address(demo.logs) in command
        output = subprocess.check_output(command, shell=True, cwd=tmp_path, timeout=60)
        assert output or "--output" in command, command
    timeline = json.loads(gzip.decompress((tmp_path / "gpt-step.json.gz").read_bytes()))
    # Four in each of four blocks, and eight more in the slowed one, on two ranks.
    assert sum(event["name"] == "aten::addmm" for event in timeline["traceEvents"]) == 48


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_leaves_no_process_behind(number, status):
    with Demo() as demo:
        children = demo.children()
        assert children
        demo.send_signal(number)
        assert demo.wait() == status
        wait_until(lambda: not any(map(alive, children)), "the demo's children to end")

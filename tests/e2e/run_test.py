"""`stepscope run` passes everything through. tests/unchanged has it with frameworks."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.e2e.harness.programs import Cli, error_line
from tests.support.access import Authority

# Counts a signal for half a second after the first.
COUNTER = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(40 + len(seen))
"""


@pytest.fixture
def launch(cli, start):
    def launch(*command):
        process = subprocess.Popen(
            [cli.program, "run", "--server", cli.address, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            # As in a shell's background job. The job may still handle it.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
        )
        start(process)
        assert process.stdout.readline()
        return process

    return launch


def test_arguments_streams_and_status_pass_through(cli):
    words = ["--help", "--model", "[a,b]", "", "--", "top", "a b", "-n"]
    script = "import json, sys; print(json.dumps([input(), *sys.argv[1:]])); sys.exit(7)"
    for before in ([], ["--model", "run"], ["--model=m", "--"]):
        result = cli.run("run", *before, sys.executable, "-c", script, *words, input="typed\n")
        assert result.returncode == 7
        assert json.loads(result.stdout) == ["typed", *words]
        assert "no steps were found" in result.stderr


def test_the_job_gets_the_names_and_no_blocked_signal(cli):
    script = "echo $STEPSCOPE_ATTACH $STEPSCOPE_RUN"
    assert cli("run", "--model", "m", "--run", "r", "sh", "-c", script) == "m r\n"
    show = ("grep", "-E", "Sig(Blk|Ign)", "/proc/self/status")
    # The signals above 31 are the C library's own.
    given, own = (
        [int(mask, 16) % 2**31 for mask in text.split()[1::2]]
        for text in (cli("run", *show), subprocess.check_output(show, text=True))
    )
    assert given == own


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
def test_it_dies_as_the_job_did(cli, number):
    result = cli.run("run", "sh", "-c", f"ulimit -c 0; kill -{number.value} $$")
    assert result.returncode == -number
    assert "no steps were found" in result.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(launch, send, number):
    process = launch(sys.executable, "-c", COUNTER, number.value)
    send(process.pid, number)
    assert process.wait(30) == 41


def test_killing_it_kills_the_job(launch):
    process = launch("sh", "-c", "echo ready; exec sleep 600")
    process.kill()
    assert process.communicate(timeout=30)[0] == b""


def test_a_bad_command_is_named(cli, tmp_path):
    missing = cli.run("run", tmp_path / "missing")
    assert missing.returncode == 127
    assert "missing: No such file" in missing.stderr
    assert cli.run("run", tmp_path).returncode == 126
    assert "python train.py" in error_line(cli.run("run"), 2)
    assert "the nearest: --model" in error_line(cli.run("run", "--modle", "m", "true"), 2)


def test_the_job_runs_though_its_server_is_away(cli, serve):
    server, _ = serve()
    server.stop()
    result = cli.run("run", "--server", server.address, "echo", "trained")
    assert (result.returncode, result.stdout) == (0, "trained\n")
    assert "no verdict: cannot reach the server" in result.stderr


def test_the_dashboard_of_a_server_with_tls_is_at_https(serve, tmp_path):
    authority = Authority(tmp_path, "authority")
    identity = authority.issue("server")
    server, _ = serve("--tls-cert", identity.certificate, "--tls-key", identity.key)
    result = Cli(server.address).run("run", "--tls-ca", authority.certificate, "true")
    assert f"the dashboard is at https://{server.http_address}" in result.stderr

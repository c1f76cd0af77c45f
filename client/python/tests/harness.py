"""Unlike tests/support, this runs on Python 3.10 and leaves the default descriptor pool alone."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).absolute().parents[3]


def wait_until(probe, what):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline, f"waited a minute for {what}"
        time.sleep(0.01)
    return result


class Server:
    """The real stepscoped. It keeps its address when it is started again."""

    def __init__(self, *flags):
        built = ROOT if (ROOT / "service/stepscoped").exists() else ROOT / "bazel-bin"
        self._command = [built / "service/stepscoped", "--http-listen", "off", *flags]
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        with tempfile.NamedTemporaryFile() as log:
            self._process = subprocess.Popen([*self._command, "--listen", self.address], stderr=log)
            self.address = wait_until(
                lambda: re.search(r"msg=serving.*?address=(\S+)\s", Path(log.name).read_text()),
                "the server",
            )[1]

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()


def run_script(source, server, status=0):
    """Runs a job in a process of its own."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, "STEPSCOPE_SERVER": server.address},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stderr
    return result


def steps(**durations_us):
    """One neutral step, whose ops run one after another."""
    durations_ps = [round(duration * 1e6) for duration in durations_us.values()]
    return {
        "strings": ["", *durations_us],
        "lanes": [{}],
        "ops": [{"name_string": i + 1, "type_string": i + 1} for i in range(len(durations_ps))],
        "steps": [
            {
                "op": list(range(len(durations_ps))),
                "start_ps": [sum(durations_ps[:i]) for i in range(len(durations_ps))],
                "duration_ps": durations_ps,
            }
        ],
    }


def kineto(step):
    """A PyTorch trace of one step of 100 us, with an op of 60."""
    events = [
        {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length}
        for category, name, start, length in (
            ("user_annotation", f"ProfilerStep#{step}", 1e9, 100),
            ("cpu_op", "aten::mm", 1e9 + 20, 60),
        )
    ]
    return json.dumps({"schemaVersion": 1, "traceEvents": events}).encode()

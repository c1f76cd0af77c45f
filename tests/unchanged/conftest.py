"""`stepscope run`, as a new user has it.

tools/test-frameworks runs these in a new virtual environment with the wheel, where the build
environment is hidden and the network has only loopback. So the usual ports are theirs.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import stepscope
from tests.support.server import Server

SCRIPTS = Path(__file__).parent / "scripts"
# Spinning threads crawl on a busy machine.
ENV = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass
class Ended:
    status: int
    output: str
    errors: str

    @property
    def verdict(self):
        """On one line."""
        text = re.search(r"^stepscope: [^\n]*(, run |no steps).*", self.errors, re.M | re.S)[0]
        assert max(map(len, text.splitlines())) <= 80, text
        return " ".join(text.split())

    @property
    def report(self):
        """The script's own last word."""
        assert self.status == 0, self.errors
        return json.loads(self.output.splitlines()[-1])


class Folder:
    """Where a user works."""

    def __init__(self, path, stack):
        self.path, self._stack = path, stack

    def start(self, *command, **variables):
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.path,
            env={**ENV, **variables},
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            # A shell's background job ignores Ctrl-C, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    @staticmethod
    def finish(process):
        output, errors = process.communicate(timeout=300)
        print(errors)
        return Ended(process.returncode, output, errors)

    def run(self, *arguments, **variables):
        return self.finish(self.start("stepscope", "run", *arguments, **variables))

    def run_both_ways(self, *command, **variables):
        """With Stepscope and without, which must make no difference to the results."""
        elsewhere = Folder(self.path / "bare", self._stack)
        elsewhere.path.mkdir(exist_ok=True)
        bare = elsewhere.start(*command, **variables)
        ended, bare = self.run(*command, **variables), self.finish(bare)
        for key in ("steps", "digest", "graphs"):
            assert ended.report.get(key) == bare.report.get(key)
        assert len(ended.output.splitlines()) == len(bare.output.splitlines())
        # PyTorch's profiler makes Python forget which warnings it has given already.
        warnings = [set(re.findall(r"\w+Warning: .*", each.errors)) for each in (ended, bare)]
        assert warnings[0] == warnings[1]
        return ended

    @contextlib.contextmanager
    def open_again(self, ended):
        """By the command that the verdict ends with."""
        program, *flags = ended.errors.splitlines()[-1].split()
        unset = dict.fromkeys(("store", "listen", "http_listen"))
        with (
            Server(*flags, program=program, cwd=self.path, **unset),
            stepscope.Client() as client,
        ):
            yield client


@pytest.fixture
def folder(tmp_path):
    assert stepscope.__file__.startswith(sys.prefix)
    with contextlib.ExitStack() as stack:
        yield Folder(tmp_path, stack)

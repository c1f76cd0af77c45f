"""Runs the commands of the README and the task pages against the demo, as a reader would.

tests/support/manual.py says how a page marks them.
"""

import collections
import contextlib
import os
import re
import signal
import subprocess

import pytest

from tests.e2e.harness.heartbeats import Job, dump
from tests.support import manual
from tests.support.client import Client
from tests.support.paths import ROOT, built
from tests.support.process import Process, free_port

DEFAULT_ADDRESS, DEFAULT_HTTP_ADDRESS = "127.0.0.1:7420", "127.0.0.1:7421"
ADDRESS = re.compile(r"127\.0\.0\.1:\d{4}\b")
FREE_PORTS = {"STEPSCOPE_LISTEN": "127.0.0.1:0", "STEPSCOPE_HTTP_LISTEN": "127.0.0.1:0"}
PROGRAMS = ["client/cli/stepscope", "service/stepscoped"]
# Ends a command's output with its status, and leaves that for an `echo $?`.
REPORT = r"""status=$?; printf '\0%d\0' "$status"; (exit "$status")"""


class Demo(Process):
    KILL_SIGNAL = signal.SIGTERM

    def ready(self):
        return "until Ctrl-C" in self.logs


def add_stopped_jobs(client):
    """Those of docs/find-the-rank.md."""
    hung = Job(client, "llama", run="hung")
    hung.each(hung.wait, but=[2])
    places = ("read_shard data.py 41", "main train.py 28")
    hung.stall(2, *places, recorder_dumps=[dump()])

    crashed = Job(client, "llama", run="crashed")
    crashed.each(crashed.lose_peer, but=[1])
    places = ("check_batch data.py 57", "main train.py 29")
    crashed.end(1, "failed", *places, exception="ValueError: bad batch")


@pytest.fixture(scope="module")
def demo_addresses():
    """Where the demo serves, by the address that the pages give."""
    with Demo([built("demo/demo")], {**os.environ, **FREE_PORTS}) as demo:
        address = re.search(r"server on (\S+),", demo.logs)[1]
        with Client(address) as client:
            add_stopped_jobs(client)
        yield {
            DEFAULT_ADDRESS: address,
            DEFAULT_HTTP_ADDRESS: re.search(r"http://([^/]+)/", demo.logs)[1],
        }


def follow(commands, folder, env):
    """Runs the commands in one shell, and gives the output and exit status of each."""
    script = "".join(f"{command}\n{REPORT}\n" for command in commands)
    with open(folder / ".output", "w+") as output:
        shell = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=folder,
            env={**os.environ, **FREE_PORTS, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            shell.wait(timeout=60)
        finally:
            # A page may leave a server running.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    parts = (folder / ".output").read_text().split("\0")
    return [(text, int(status)) for text, status in zip(parts[:-1:2], parts[1::2], strict=True)]


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_page_shows_what_its_commands_print(page, demo_addresses, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    path = [*(str(built(program).parent) for program in PROGRAMS), os.environ["PATH"]]
    env = {"STEPSCOPE_SERVER": demo_addresses[DEFAULT_ADDRESS], "PATH": ":".join(path)}
    # Any other address is of a server that the page starts.
    addresses = collections.defaultdict(lambda: f"127.0.0.1:{free_port()}", demo_addresses)
    examples = manual.examples(page)
    commands = [ADDRESS.sub(lambda found: addresses[found[0]], each.command) for each in examples]

    wrong = []
    results = follow(commands, tmp_path, env)
    for index, (example, (printed, status)) in enumerate(zip(examples, results, strict=True)):
        for shown, address in addresses.items():
            printed = printed.replace(address, shown)
        may_fail = commands[index + 1 : index + 2] == ["echo $?"]
        if (status != 0 and not may_fail) or not example.shows(printed):
            wrong.append(f"$ {example.command}\n{printed[:4000]}(exit status {status})")
    if wrong:
        pytest.fail("\n\n".join([f"{page} shows something else:", *wrong]), pytrace=False)


@pytest.mark.parametrize(
    ("shown", "printed", "is_right"),
    [
        ("a  b\nc\n", "a b c\n", True),
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("at 2026-01-31 09:15:00, 2s ago\n", "at 2027-02-01 10:00:01, 3m ago\n", True),
        ("100  2s ago  main\n", "100  now  main\n", True),
        ("300 us\n", "3000 us\n", False),
        ("a\n", "a\nb\n", False),
        ("", "a\n", False),
    ],
)
def test_what_passes_for_the_same_output(shown, printed, is_right):
    assert manual.Example("", shown).shows(printed) == is_right


@pytest.mark.parametrize("markdown", ["```\n$ ls\n```", "```python\n1\n```", "```console\nls\n```"])
def test_a_block_that_nothing_tests_is_refused(markdown):
    [block] = manual.blocks(markdown)
    with pytest.raises(ValueError, match="nothing tests this block"):
        block.examples()

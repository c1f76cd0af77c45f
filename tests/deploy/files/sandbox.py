"""Runs a program as a container engine or systemd would, with bubblewrap."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from tests.support import manual, testdata
from tests.support.paths import ROOT
from tests.support.process import Process

# Without proxies, tokens or a cluster of the user's.
CLEAN_ENV = {"PATH": os.environ["PATH"]}


def run(*command, env=None, **options):
    words = [str(word) for word in command]
    env = {**CLEAN_ENV, **(env or {})}
    return subprocess.run(words, env=env, capture_output=True, text=True, timeout=120, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def recipe(heading):
    """The shell commands of a section of docs/deploy.md."""
    page = (ROOT / "docs/deploy.md").read_text()
    section = re.search(rf"^## {heading}\n(.*?)^## ", page, re.M | re.S)[1]
    blocks = [block for block in manual.blocks(section) if block.language == "sh"]
    return [each.command.replace("\\\n", "") for block in blocks for each in block.examples()]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get(url, headers=None, authority=None):
    """The HTTP status and body."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority)),
    )
    try:
        with opener.open(urllib.request.Request(url, headers=headers or {}), timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Container(Process):
    """Process 1, on a read-only root that has only the host's /usr and these mounts.

    Mounts map a path inside to one outside. All containers share the tests' network.
    """

    def __init__(self, command, *, env, user, ports, readable, writable=None, temporary=()):
        self._ports = ports
        uid, gid = str(user).split(":")
        wrapper = [shutil.which("bwrap"), "--unshare-user", "--uid", uid, "--gid", gid]
        wrapper += ["--cap-drop", "ALL", "--unshare-pid", "--as-pid-1", "--die-with-parent"]
        wrapper += ["--proc", "/proc", "--dev", "/dev"]
        for folder in "/usr", "/bin", "/lib", "/lib64", "/sys":
            wrapper += ["--ro-bind-try", folder, folder]
        for folder in temporary:
            wrapper += ["--tmpfs", folder]
        for inside, outside in readable.items():
            wrapper += ["--ro-bind", outside, inside]
        for inside, outside in (writable or {}).items():
            wrapper += ["--bind", outside, inside]
        wrapper += ["--remount-ro", "/", "--chdir", "/"]
        super().__init__([*wrapper, *command], env)

    def ready(self):
        return all(listening(port) for port in self._ports)

    def send_signal(self, number):
        # bubblewrap passes none on.
        if self.running:
            for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
                os.kill(int(pid), number)


class Package:
    """The unpacked archive."""

    def __init__(self, folder):
        self.folder = folder
        self.stepscope = folder / "bin/stepscope"

    def shell(self, command, folder):
        path = f"{self.folder / 'bin'}:{CLEAN_ENV['PATH']}"
        return output("sh", "-c", command, cwd=folder, env={"PATH": path})

    def token(self, file, name="ops", scopes="push,read,admin"):
        flags = ["--scope", scopes, "--model", "*", "--tokens", file]
        return output(self.stepscope, "token", name, *flags).strip()

    def knows(self, token, *flags):
        return run(self.stepscope, "models", *flags, env={"STEPSCOPE_TOKEN": token}).returncode == 0

    def push(self, token, *flags):
        step = testdata.FOLDER / "gpu_step.json"
        output(self.stepscope, "push", "--model=m", step, *flags, env={"STEPSCOPE_TOKEN": token})

    def device_times_us(self, token, *flags):
        query = ["top", "m", "--side=device", "--no-idle", "--format=json"]
        table = json.loads(output(self.stepscope, *query, *flags, env={"STEPSCOPE_TOKEN": token}))
        return [row["self_time_us"] for row in table["rows"]]


# Of the step that Package.push sends.
DEVICE_TIMES_US = [300, 200, 100]

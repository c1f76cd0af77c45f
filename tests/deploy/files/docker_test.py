"""deploy/Dockerfile, and the archive that goes into it."""

import os
import re
import tomllib

import pytest

from tests.deploy.files.sandbox import DEVICE_TIMES_US, output, run
from tests.support.paths import ROOT


def test_the_programs_name_the_checked_out_commit(package):
    commits = ["unknown"]
    if (ROOT / ".git").exists():
        # Someone may have committed while this ran.
        before = os.environ["HEAD_BEFORE_BUILD"]
        commits = [before, *output("git", "rev-list", f"{before}..HEAD", cwd=ROOT).split()]
    for program in "stepscope", "stepscoped":
        line = output(package.folder / "bin" / program, "--version")
        assert re.fullmatch(rf"{program} \S+ \(commit (\w+)(-dirty)?\)\n", line)[1] in commits


def test_every_file_names_the_same_release(package):
    release = output(package.stepscope, "--version").split()[1]
    client = tomllib.loads((ROOT / "client/python/pyproject.toml").read_text())
    assert client["project"]["version"] == release
    files = ["Dockerfile", "compose/compose.yaml", "kubernetes/base/deployment.yaml"]
    for path in [ROOT / "docs/deploy.md", *(ROOT / "deploy" / file for file in files)]:
        assert set(re.findall(r"stepscope:(\d+\.\d+\.\d+)", path.read_text())) == {release}, path


def test_does_not_run_as_root(image):
    assert [int(number) > 0 for number in image.instructions["USER"].split(":")] == [True, True]


def test_refuses_to_start_without_authentication(image, start, folder):
    with pytest.raises(RuntimeError, match=r"exited with 1:\n.*--insecure"):
        start(image.container(writable={image.volume: folder("data")}))


@pytest.mark.parametrize("tls", [False, True])
def test_serves_and_keeps_its_data_in_the_volume(image, package, start, folder, certificate, tls):
    config = folder("config")
    token = package.token(config / "tokens")
    flags, client_flags = ["--tokens", "/etc/stepscope/tokens"], []
    if tls:
        flags += ["--tls-cert", "/tls/tls.crt", "--tls-key", "/tls/tls.key"]
        client_flags += ["--tls-ca", certificate / "tls.crt"]
    server = image.container(
        *flags,
        # Scripts often keep an image's tag in this.
        env={"STEPSCOPE_VERSION": "1"},
        readable={"/etc/stepscope": config, "/tls": certificate},
        writable={image.volume: folder("data")},
    )
    start(server)
    assert run("sh", "-c", image.health_command).returncode == 0
    package.push(token, *client_flags)

    assert server.stop() == 0
    assert run("sh", "-c", image.health_command).returncode != 0
    server.start()
    assert package.device_times_us(token, *client_flags) == DEVICE_TIMES_US

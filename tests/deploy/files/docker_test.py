"""deploy/Dockerfile, and the archive that goes into it."""

import os
import re
import shlex
import shutil
import tomllib

import pytest

from tests.deploy.files.sandbox import DEVICE_TIMES_US, output, recipe, run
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


def test_the_pages_command_takes_only_tls_and_keeps_its_data_in_the_volume(
    image, package, start, folder, certificate, trust, tmp_path
):
    here = shutil.copytree(certificate, tmp_path / "here")
    _build, *preparations, docker_run = recipe("Container")
    token = package.shell(" && ".join(preparations), here).strip()
    options, flags = re.split(r" stepscope:\d\S+ ", docker_run)
    source, target = re.search(r'"\$PWD/(\S+):(\S+):ro"', options).groups()
    config = here / source
    assert all(path.stat().st_mode & 0o004 for path in [config, *config.iterdir()])
    assert config.parent.stat().st_mode & 0o077 == 0
    server = image.container(
        *shlex.split(flags),
        # Scripts often keep an image's tag in this.
        env={"STEPSCOPE_VERSION": "1"},
        readable={target: config},
        writable={image.volume: folder("data")},
    )
    start(server)
    assert run("sh", "-c", image.health_command).returncode == 0
    package.push(token, trust)
    assert not package.knows(token)

    assert server.stop() == 0
    assert run("sh", "-c", image.health_command).returncode != 0
    server.start()
    assert package.device_times_us(token, trust) == DEVICE_TIMES_US

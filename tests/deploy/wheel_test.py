"""The wheel, as pip installs it."""

import base64
import csv
import email
import hashlib
import os
import re
import shutil
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from deploy.archive import wheel
from tests.deploy import host
from tests.deploy.host import output
from tests.support import testdata
from tests.support.paths import ROOT, built

[WHEEL] = ROOT.glob("deploy/test/stepscope-*.whl")
TAG = WHEEL.stem.split("-", 2)[2]
PYPROJECT = ROOT / "client/python/pyproject.toml"
PROJECT = tomllib.loads(PYPROJECT.read_text())["project"]
INFO = f"stepscope-{PROJECT['version']}.dist-info"
SOURCES = PYPROJECT.with_name("src")
PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check")
INSTALL = ("install", "--no-index", "--no-deps", "--no-compile", WHEEL)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def make_venv(folder):
    output(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def contents():
    with zipfile.ZipFile(WHEEL) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def venv():
    """Bazel's own temporary folder is inside the build cache."""
    with tempfile.TemporaryDirectory(prefix="stepscope venv ", dir="/tmp") as folder:
        output(*PIP, "--python", make_venv(Path(folder)), *INSTALL)
        if os.geteuid() == 0:
            os.chown(folder, host.NOBODY, host.NOBODY)
        yield Path(folder)


@pytest.fixture(scope="module")
def site(venv):
    return next(venv.glob("lib/python*/site-packages"))


def test_the_programs_work_beside_a_frameworks_libraries(venv):
    # A conda environment has its own builds in `lib`, and people put that in the search path.
    for library in (venv / "libexec/stepscope").iterdir():
        (venv / "lib" / library.name).write_text("not this one")
    shutil.copytree(testdata.FOLDER / "torch_convnet", venv / "logs")
    env = {"PATH": "/usr/bin:/bin"}
    prefix = [*host.stranger(), "env", f"LD_LIBRARY_PATH={venv / 'lib'}"]

    ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    with host.Server([*prefix, venv / "bin/stepscoped", *ports], env, venv) as server:
        cli = [*prefix, f"STEPSCOPE_SERVER={server.logged('address')}", venv / "bin/stepscope"]
        output(*cli, "push", "--model", "mine", "logs", env=env, cwd=venv)
        assert "aten::conv2d" in output(*cli, "top", "mine", "--limit=0", env=env, cwd=venv)
        assert venv / "libexec/stepscope/libstdc++.so.6" in server.libraries()
        assert server.libraries_outside(venv / "libexec/stepscope") == set()
        assert server.stop() == 0, server.logs


def test_python_gets_the_client_and_no_library(site):
    assert {path for path in files(site) if path.parts[0] != INFO} == files(SOURCES)


@pytest.mark.parametrize("attach", ["", "1"])
def test_python_boots_the_client_only_when_asked(venv, attach):
    script = "import sys; print(sys.modules.get('_stepscope_boot') is not None)"
    booted = output(venv / "bin/python", "-B", "-c", script, env={"STEPSCOPE_ATTACH": attach})
    assert booted == f"{bool(attach)}\n"


@pytest.mark.parametrize("place", ["--user", "--target={}"])
def test_the_programs_find_their_libraries_outside_a_venv(tmp_path, place):
    env = {**os.environ, "PYTHONUSERBASE": str(tmp_path)}
    output(*PIP, *INSTALL, place.format(tmp_path), env=env)
    commit = host.STATUS.read_text().split()[1]
    for name in (Path(program).name for program in host.PROGRAMS):
        version = output(tmp_path / "bin" / name, "--version")
        assert version == f"{name} {PROJECT['version']} (commit {commit})\n"


def test_the_programs_find_their_libraries_in_uvs_cache(tmp_path):
    with zipfile.ZipFile(WHEEL) as archive:
        archive.extractall(tmp_path)
    [program] = tmp_path.glob("*.data/scripts/stepscoped")
    program.chmod(0o755)
    assert output(program, "--version").startswith("stepscoped ")


def test_uninstalling_leaves_no_file(tmp_path):
    pip = (*PIP, "--python", make_venv(tmp_path))
    before = files(tmp_path)
    output(*pip, *INSTALL)
    assert Path("bin/stepscoped") in files(tmp_path)
    output(*pip, "uninstall", "--yes", "stepscope")
    assert files(tmp_path) == before
    assert list(tmp_path.rglob("*stepscope*")) == []


def test_the_tag_is_true(venv, contents):
    assert email.message_from_bytes(contents[f"{INFO}/WHEEL"]).get_all("Tag") == [TAG]
    major, minor = re.fullmatch(r"py3-none-manylinux_(\d+)_(\d+)_x86_64", TAG).groups()
    binaries = [*venv.glob("bin/stepscope*"), *venv.glob("libexec/stepscope/*")]
    assert len(binaries) == sum(data.startswith(b"\x7fELF") for data in contents.values())
    assert host.newest_glibc(binaries) == (int(major), int(minor))


def test_is_under_40_mb():
    assert WHEEL.stat().st_size < 40_000_000


def test_no_file_names_the_build_cache(contents):
    assert [name for name, data in contents.items() if bytes(host.BUILD_CACHE) in data] == []


def test_the_record_is_true(contents):
    *rows, last = csv.reader(contents[f"{INFO}/RECORD"].decode().splitlines())
    assert last == [f"{INFO}/RECORD", "", ""]
    assert {name for name, _, _ in rows} == contents.keys() - {last[0]}
    for name, digest, size in rows:
        decoded = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
        assert decoded == hashlib.sha256(contents[name]).digest()
        assert int(size) == len(contents[name])


def test_has_the_clients_metadata_and_the_licences(site):
    metadata = email.message_from_bytes((site / INFO / "METADATA").read_bytes())
    assert metadata["Version"] == PROJECT["version"]
    assert metadata["Requires-Python"] == PROJECT["requires-python"]
    assert metadata.get_all("Requires-Dist") == PROJECT["dependencies"]
    licences = {str(path) for path in files(site / INFO / "licenses")}
    assert set(metadata.get_all("License-File")) == licences
    assert licences >= {"README.txt", "dashboard.txt", "libgrpc/LICENSE", "libstdcxx/COPYING"}


def test_refuses_metadata_that_it_would_drop():
    with pytest.raises(ValueError, match="cannot write scripts"):
        wheel.metadata({**PROJECT, "scripts": {"a": "b:c"}}, [])


def test_packing_again_gives_the_same_bytes(site, tmp_path):
    command = [sys.executable, "-m", "deploy.archive.wheel", "--status", host.STATUS]
    command += ["--project", PYPROJECT, "--tag", TAG]
    command += ["--file", site / INFO / "licenses/dashboard.txt", "dashboard.txt"]
    for program in reversed(host.PROGRAMS):
        command += ["--program", built(program)]
    for source in files(SOURCES):
        command += ["--source", SOURCES / source]
    again = tmp_path / "again.whl"
    output(*command, "--output", again, cwd=ROOT, umask=0o077, env={**os.environ, "TZ": "UTC-9"})
    assert again.read_bytes() == WHEEL.read_bytes()

"""The archive, on a host that has nothing of the build."""

import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

import pytest

from deploy.archive import elf
from tests.deploy.host import (
    BUILD_CACHE,
    NOBODY,
    PROGRAMS,
    STATUS,
    Server,
    newest_glibc,
    output,
    stranger,
)
from tests.support import testdata
from tests.support.paths import ROOT, built

ARCHIVE = built("deploy/test/stepscope.tar.gz")
# docs/deploy.md states it.
OLDEST_GLIBC = (2, 34)


@pytest.fixture(scope="module")
def home():
    """Holds the unpacked archive. Bazel's own temporary folder is inside the build cache."""
    with tempfile.TemporaryDirectory(prefix="stepscope elsewhere ", dir="/tmp") as folder:
        output("tar", "-xzf", ARCHIVE, "-C", folder)
        shutil.copytree(testdata.FOLDER / "torch_convnet", Path(folder, "logs"))
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


@pytest.fixture(scope="module")
def package(home):
    return home / "stepscope"


def test_does_the_main_job_for_another_user(home, package):
    # As on a training host, other builds of the same libraries come first in the search path.
    decoys = home / "decoys"
    decoys.mkdir()
    for library in (package / "lib").iterdir():
        (decoys / library.name).write_text("not this one")
    env = {"PATH": "/usr/bin:/bin"}
    prefix = [*stranger(), "env", f"LD_LIBRARY_PATH={decoys}"]
    # People link programs into a folder on their PATH.
    (home / "link").symlink_to(package / "bin/stepscope")

    ports = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    with Server([*prefix, package / "bin/stepscoped", *ports], env, home) as server:
        env = {**env, "STEPSCOPE_SERVER": server.logged("address")}

        def stepscope(*arguments):
            return output(*prefix, home / "link", *arguments, env=env, cwd=home)

        stepscope("push", "--model", "mine", "logs")
        assert stepscope("doctor", "mine").startswith("mine")
        table = json.loads(stepscope("top", "mine", "--by=type", "--limit=0", "--format=json"))
        calls = {row["type"]: int(row.get("occurrences", 0)) for row in table["rows"]}
        events = json.loads(testdata.read("torch_convnet/trace.pt.trace.json.gz"))["traceEvents"]
        convolutions = sum(event.get("name") == "aten::conv2d" for event in events)
        assert calls["aten::conv2d"] == convolutions > 0

        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{server.logged('http_address')}/") as page:
            assert b"Stepscope" in page.read()

        assert package / "lib/libstdc++.so.6" in server.libraries()
        assert server.libraries_outside(package) == set()
        assert server.stop() == 0, server.logs

    owner = (home / "stepscope-data/stepscope.db").stat().st_uid
    assert owner == (os.geteuid() or NOBODY)


@pytest.mark.parametrize("program", PROGRAMS)
def test_only_the_packed_program_names_a_commit(package, program):
    name = Path(program).name
    commit = STATUS.read_text().split()[1]
    packed = output(package / "bin" / name, "--version")
    assert re.fullmatch(rf"{name} \d+\.\d+\.\d+ \(commit {commit}\)\n", packed)
    assert "(development build" in output(built(program), "--version")


def test_no_file_names_the_build_cache(package):
    files = [path for path in package.rglob("*") if path.is_file()]
    assert len(files) > 20
    assert [path for path in files if bytes(BUILD_CACHE) in path.read_bytes()] == []


def test_openssl_looks_for_authorities_on_the_host(package):
    script = """
import ctypes, sys
crypto = ctypes.CDLL(sys.argv[1])
for name in "X509_get_default_cert_file", "X509_get_default_cert_dir", "X509_get_default_cert_area":
    function = getattr(crypto, name)
    function.restype = ctypes.c_char_p
    print(function().decode())
"""
    paths = output(sys.executable, "-c", script, package / "lib/libcrypto.so.3").split()
    assert paths == ["/etc/ssl/cert.pem", "/etc/ssl/certs", "/etc/stepscope/ssl"]


def test_needs_no_newer_glibc_than_stated(package):
    assert newest_glibc([*package.glob("bin/*"), *package.glob("lib/*")]) == OLDEST_GLIBC


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("libgrpc/LICENSE", "Apache License"),
        ("openssl/LICENSE.txt", "Apache License"),
        ("libpq/COPYRIGHT", "PostgreSQL Global Development Group"),
        ("keyutils/LICENCE.LGPL", "LESSER GENERAL PUBLIC LICENSE"),
        ("libstdcxx/COPYING", "GNU GENERAL PUBLIC LICENSE"),
        ("libstdcxx/RUNTIME.LIBRARY.EXCEPTION", "GCC RUNTIME LIBRARY EXCEPTION"),
        ("cli11/LICENSE", "CLI11"),
        ("dashboard.txt", "echarts"),
        ("README.txt", "libsqlite"),
    ],
)
def test_has_the_licence(package, file, words):
    assert words in (package / "licenses" / file).read_text()


def test_root_owns_it_and_anyone_may_read_it():
    with tarfile.open(ARCHIVE) as archive:
        assert {(entry.uid, entry.gid, entry.mode) for entry in archive} == {
            (0, 0, 0o644),
            (0, 0, 0o755),
        }


def test_packing_again_gives_the_same_bytes(package, tmp_path):
    command = [sys.executable, "-m", "deploy.archive.main", "--status", STATUS]
    for program in reversed(PROGRAMS):
        command += ["--program", built(program)]
    for file in [*package.glob("systemd/*"), package / "licenses/dashboard.txt"]:
        command += ["--file", file, file.relative_to(package)]
    again = tmp_path / "again.tar.gz"
    output(*command, "--output", again, cwd=ROOT, umask=0o077, env={**os.environ, "TZ": "UTC-9"})
    assert again.read_bytes() == ARCHIVE.read_bytes()


def test_rewriting_a_path_moves_nothing_else():
    prefix = b"/home/me/.cache/stepscope/env-0123456789ab"
    before = b"a\0/etc/krb5.conf:%s/etc/krb5.conf\0b %s/lib/x %s\0c" % (prefix, prefix, prefix)
    after = elf.replace_prefix(before, prefix)
    assert len(after) == len(before)
    assert after.index(b"b /") == before.index(b"b /")
    assert [text for text in after.split(b"\0") if text] == [
        b"a",
        b"/etc/krb5.conf:/etc/stepscope/krb5.conf",
        b"b /usr/lib/stepscope/lib/x /usr/lib/stepscope",
        b"c",
    ]


def test_refuses_to_stamp_a_program_without_a_version():
    with pytest.raises(ValueError, match="does not have the text"):
        elf.stamp(Path(sys.executable).read_bytes(), "abc")

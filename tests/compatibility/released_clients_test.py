"""The released clients, as git's history has them, push to today's server and query it."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.harness.jobs import Op, steps_payload
from tests.e2e.harness.steps import step_stats
from tests.support import pb
from tests.support.paths import ROOT
from tests.support.server import Server

RELEASE = "a7f70c7"
HERE = Path(__file__).parent
# What the C++ library and its driver use.
PROTOS = "common device graph ingest op_table step_stats steps summary tensor"


def run(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, check=True, stdout=subprocess.PIPE, timeout=600, **options)
    return done.stdout


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the released clients' sources."""
    try:
        run("git", "cat-file", "-e", RELEASE, cwd=ROOT)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    archive = run("git", "archive", RELEASE, "client/cpp", "client/python", "proto", cwd=ROOT)
    run("tar", "-x", input=archive, cwd=folder)
    return folder


def python_client(release):
    source = release / "client/python/src"
    return ["env", f"PYTHONPATH={source}", sys.executable, "-B", HERE / "released_client.py"]


def cpp_client(release):
    """Without Bazel, which would install the release's whole build environment."""
    protos = [f"stepscope/v1/{name}.proto" for name in PROTOS.split()]
    run("protoc", "-Iproto", "--cpp_out=.", *protos, cwd=release)
    library = [path for path in release.glob("client/cpp/*.cc") if not path.stem.endswith("_test")]
    sources = [HERE / "released_client.cc", *library, *release.glob("stepscope/v1/*.cc")]
    env = {**os.environ, "PKG_CONFIG_PATH": f"{os.environ['BUILD_ENV_PREFIX']}/lib/pkgconfig"}

    def flags(kind):
        return run("pkg-config", kind, "grpc++", "protobuf", "openssl", env=env, text=True).split()

    def compile_one(source):
        options = ["-std=c++20", "-DNDEBUG", "-w", "-I.", *flags("--cflags")]
        run("clang++", *options, "-c", source, cwd=release)
        return f"{source.stem}.o"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, sources))
    run("clang++", *objects, *flags("--libs"), "-o", "released_client", cwd=release)
    return [release / "released_client"]


@pytest.mark.parametrize("client", [python_client, cpp_client])
def test_a_released_client_pushes_and_queries(release, tmp_path, client):
    metadata = pb.RunMetadata(step_stats=step_stats({"mm": 100, "add": 20}))
    event = {"ph": "X", "cat": "cpu_op", "name": "conv", "pid": 1, "tid": 1, "dur": 7}
    trace = {"schemaVersion": 1, "traceEvents": [{**event, "ts": 10}, {**event, "ts": 20}]}
    payloads = {
        tmp_path / "run_metadata": metadata.SerializeToString(),
        tmp_path / "steps": steps_payload([Op("norm", 300), Op("relu", 50)]).SerializeToString(),
        tmp_path / "trace": json.dumps(trace).encode(),
    }
    for path, payload in payloads.items():
        path.write_bytes(payload)
    command = client(release)
    with Server() as server:
        answers = json.loads(run(*command, server.address, *payloads))
    assert answers == {
        "steps": 3,
        # Each op's count, and its microseconds.
        "ops": {"mm": [1, 100], "add": [1, 20], "norm": [1, 300], "relu": [1, 50], "conv": [2, 14]},
        # Three timings of 30 examples, in 0.25, 0.5 and 0.75 s.
        "examples_per_second": pytest.approx(90 / 1.5),
    }

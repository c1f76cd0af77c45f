import gzip
import json
import os

import pytest

import stepscope
from harness import ROOT
from stepscope import _relay

BUILT = ROOT if (ROOT / "service/stepscoped").exists() else ROOT / "bazel-bin"
STEPS = 4
OPS = 2000


def gpu_trace():
    """Each step has OPS ops of 8 us, which each launch a kernel of 5 us. It is over 1 MiB."""
    events = []

    def add(category, name, start, duration, pid=9, **args):
        place = {"pid": pid, "tid": 7, "ts": 10**9 + start, "dur": duration}
        events.append({"ph": "X", "cat": category, "name": name, **place, "args": args})

    for step in range(STEPS):
        add("user_annotation", f"ProfilerStep#{step}", 10 * OPS * step, 10 * OPS)
        for call in range(OPS * step, OPS * (step + 1)):
            add("cpu_op", "aten::mm", 10 * call, 8)
            add("cuda_runtime", "cudaLaunchKernel", 10 * call + 1, 2, correlation=call + 1)
            add("kernel", "gemm", 10 * call + 4, 5, pid=0, device=0, correlation=call + 1)
    device = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9}
    return json.dumps({"deviceProperties": [device], "traceEvents": events}).encode()


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setenv("PATH", str(BUILT / "client/cli"), prepend=os.pathsep)


@pytest.fixture
def fields(monkeypatch):
    """What each large trace was sent as."""
    seen = []
    shrink = _relay.Relay.shrink

    def spy(*arguments):
        shrunk = shrink(*arguments)
        seen.append(shrunk.field)
        return shrunk

    monkeypatch.setattr(_relay.Relay, "shrink", spy)
    return seen


@pytest.mark.parametrize(
    ("program", "field"), [("real", "steps"), ("none", "trace"), ("failing", "trace")]
)
def test_a_large_trace_gives_the_same_figures_however_it_travels(
    request, monkeypatch, tmp_path, make_pusher, client, model, fields, program, field
):
    monkeypatch.setenv("PATH", str(tmp_path))
    if program == "real":
        request.getfixturevalue("installed")
    elif program == "failing":
        (tmp_path / "stepscope").write_text("#!/bin/sh\necho half; exit 2\n")
        (tmp_path / "stepscope").chmod(0o755)
    pusher = make_pusher()
    pusher.push_trace(gpu_trace(), input_wait_s=0.004)
    assert pusher.flush(60)

    assert (fields, pusher.stats) == ([field], stepscope.Stats(committed=1))
    summary = client.summary(model)
    assert (summary.steps, summary.peak_gflops_per_second) == (STEPS, 989_000)
    assert summary.breakdown.compute_us == 5 * OPS
    assert summary.breakdown.input_us == 4000 / STEPS


@pytest.mark.usefixtures("installed")
def test_a_packed_trace_does_not_undo_the_users_device(make_pusher, client, model, fields):
    pusher = make_pusher()
    pusher.set_device(type="GPU", peak_gflops_per_second=5)
    assert pusher.flush(60)
    pusher.push_trace(gzip.compress(gpu_trace(), compresslevel=0))
    assert pusher.flush(60)
    assert (fields, client.summary(model).peak_gflops_per_second) == (["steps"], 5)


@pytest.mark.usefixtures("installed")
def test_the_server_says_what_is_wrong_with_a_trace_that_cannot_be_packed(make_pusher):
    pusher = make_pusher()
    pusher.push_trace(gpu_trace()[:-100])
    assert pusher.flush(60)
    assert pusher.stats.rejected == 1
    assert "cut short" in pusher.stats.last_error


@pytest.mark.usefixtures("installed")
def test_packing_counts_against_the_budget(server, model):
    with stepscope.Profiler(model, server=server.address, overhead=0) as profiler:
        with profiler.step():
            pass
        charges_s = []
        profiler._hook.loop().traces.schedule.charge = charges_s.append
        profiler.pusher.push_trace(gpu_trace())
        assert profiler.pusher.flush(60)
        for _ in range(2):
            with profiler.step():
                pass
    assert len(charges_s) == 1
    assert charges_s[0] > 0

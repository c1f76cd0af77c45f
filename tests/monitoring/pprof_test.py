"""Real pprof reads what the command line and the server export."""

import os
import pty
import re
import subprocess
from collections import Counter

import pytest

from tests.e2e.harness.programs import error_line, output, run
from tests.e2e.harness.steps import commit, push_request
from tests.support.paths import ROOT

RECORDED = ["transformer", "torch_convnet"]


@pytest.fixture
def top(tmp_path):
    """Each frame's flat and cumulative value, as `pprof -top` gives them."""

    def top(source, *flags, unit="ns"):
        every_row = ["-nodefraction=0", "-nodecount=0", f"-unit={unit}"]
        env = {"PPROF_TMPDIR": str(tmp_path), "HOME": str(tmp_path), "GOTOOLCHAIN": "local"}
        text = output(run("go", "tool", "pprof", "-top", *every_row, *flags, source, env=env))
        rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+%  (.*)$", text, re.MULTILINE)
        return {name: (int(flat), int(total)) for flat, total, name in rows}

    return top


@pytest.fixture
def export(cli, tmp_path):
    def export(*arguments):
        cli("export", *arguments, "--format", "pprof", "-o", tmp_path / "profile.pb.gz")
        return tmp_path / "profile.pb.gz"

    return export


@pytest.mark.parametrize("recorded", RECORDED)
@pytest.mark.parametrize(
    ("sample", "field", "scale", "unit"),
    [
        ("self_time", "self_time_us", 1000, "ns"),
        ("self_time_per_step", "self_time_per_step_us", 1000, "ns"),
        ("calls", "occurrences", 1, "count"),
        ("alloc_space", "allocated_bytes", 1, "B"),
    ],
)
def test_pprof_agrees_with_top(cli, model, top, export, recorded, sample, field, scale, unit):
    cli("push", "--model", model, ROOT / "tests/testdata" / recorded)
    expected = Counter()
    for row in cli.json("top", model)["rows"]:
        expected[row["name"]] += float(row.get(field, 0)) * scale
    frames = top(export(model), f"-sample_index={sample}", unit=unit)
    flat = Counter()
    for name, (value, _) in frames.items():
        # A PyTorch op has a frame in each of its scopes, and each is rounded.
        flat[name if name in expected else name.rpartition("/")[2]] += value
    assert len(+flat) > 5
    assert dict(+flat) == pytest.approx(dict(+expected), abs=2)


def test_scopes_are_stacks(client, model, top, export, server):
    ops = {"net/a/MatMul": 40, "net/a/Relu": 20, "net/b/MatMul": 10, "net": 5, "f(x)<T>\x1b": 1}
    commit(client, [push_request(model, ops=ops)])
    expected = {
        "[host]": (0, 76),
        "net": (5, 75),
        "net/a": (0, 60),
        "net/a/MatMul": (40, 40),
        "net/a/Relu": (20, 20),
        "net/b": (0, 10),
        "net/b/MatMul": (10, 10),
        "f(x)<T>\\x1b": (1, 1),
    }
    assert top(export(model), unit="us") == expected
    assert top(f"http://{server.http_address}/pprof?selector.model={model}", unit="us") == expected


def test_sides_are_roots_and_tags(cli, model, top, export):
    cli("push", "--model", model, next((ROOT / "tests/testdata").rglob("gpu_step.json")))
    frames = top(export(model, "--no-idle"), unit="us")
    assert (frames["[device]"], frames["[host]"]) == ((0, 600), (0, 220))
    tagged = top(export(model), "-tagfocus=side=device", unit="us")
    assert tagged == top(export(model, "--side", "device"), unit="us")
    assert (tagged["IDLE"], tagged["dense"]) == ((500, 500), (0, 500))


def test_every_page_is_exported(client, model, top, export):
    ops = {f"{n:04}" + "x" * 4000: n + 1 for n in range(1200)}
    commit(client, [push_request(model, ops=ops)])
    assert client.GetOpTable(selector={"model": model}).next_page_token
    frames = top(export(model), unit="us")
    assert {name: flat for name, (flat, _) in frames.items() if flat} == ops


def test_stacks_are_no_deeper_than_32_scopes(client, model, top, export):
    commit(client, [push_request(model, ops={"a/" * 2000 + "op": 7})])
    frames = top(export(model), unit="us")
    assert len(frames) == 1 + 32 + 1
    assert frames["a/" * 2000 + "op"] == (7, 7)


def test_standard_output(cli, client, model, export):
    commit(client, [push_request(model)])
    command = [cli.program, "--server", cli.address, "export", model]
    assert subprocess.check_output(command) == export(model).read_bytes()

    main, terminal = pty.openpty()
    refused = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    os.close(main)
    os.close(terminal)
    assert refused.returncode == 1
    assert "--output" in refused.stderr


def test_errors(cli, client, model, tmp_path):
    path = tmp_path / "missing/profile"
    assert "no model" in error_line(cli.run("export", model, "-o", path))
    commit(client, [push_request(model)])
    assert str(path) in error_line(cli.run("export", model, "-o", path))
    assert "pprof" in error_line(cli.run("export", model, "--format", "svg"), 2)

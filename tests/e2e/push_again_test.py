"""`push` counts a file once, however often it is repeated or interrupted."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from google.protobuf import text_format

from tests.e2e.harness.programs import Cli, output
from tests.e2e.harness.steps import listed_steps, push_request, served_totals, totals
from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.process import wait_until
from tests.support.server import Server

MLP = testdata.FOLDER / "mlp"
TORCH = "torch_convnet/trace.pt.trace.json.gz"
SIGNALS = pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sqlite":
        with Server(store=folder) as server:
            yield server
    else:
        with Postgres(folder) as database, Server(store=database.url) as server:
            yield server


def write_steps(folder, numbers, name="step-{}.pb"):
    """Writes steps that all differ, and returns them as requests."""
    folder.mkdir(exist_ok=True)
    steps = [push_request(str(folder), number) for number in numbers]
    for step in steps:
        (folder / name.format(step.step)).write_bytes(step.step_stats.SerializeToString())
    return steps


def write_neutral(path, *steps):
    """Each step is a duration in microseconds, or that with other fields."""
    events = [
        {"op": [0], "start_ps": [0], "duration_ps": [us * 10**6], **fields}
        for us, fields in (step if isinstance(step, tuple) else (step, {}) for step in steps)
    ]
    path.write_text(
        json.dumps({"strings": ["", "op"], "ops": [{"name_string": 1}], "steps": events})
    )
    return path


def numbers(client, model):
    return sorted(row.step for row in listed_steps(client, model))


def test_a_folder_counts_once(cli, client, model):
    assert cli("push", "--model", model, MLP) == f"Pushed 10 steps and the graph to {model}.\n"
    before = client.GetOpTable(selector={"model": model}), listed_steps(client, model)
    for flags in ([], ["--stream-id", "a"], ["--stream-id", "b", "--gzip"], ["--time", "3h"]):
        assert cli("push", "--model", model, *flags, MLP) == (
            f"Pushed 0 steps and the graph to {model}; 10 duplicates already stored.\n"
        )
    assert (client.GetOpTable(selector={"model": model}), listed_steps(client, model)) == before


@pytest.mark.parametrize(
    ("recorded", "steps"),
    [
        ("mlp/step-003.run_metadata.pb.gz", 1),
        (TORCH, 5),
        ("jax_mlp/trace.xplane.pb.gz", 5),
        ("ort_convnet/profile.ort.json.gz", 5),
    ],
)
def test_a_file_is_the_same_under_any_name_and_packing(
    cli, client, model, tmp_path, recorded, steps
):
    push = ["push", "--model", model, "--worker", "w"]
    cli(*push, testdata.FOLDER / recorded)
    (tmp_path / "step-77").write_bytes(testdata.read(recorded))
    (tmp_path / "packed.gz").write_bytes(gzip.compress(testdata.read(recorded), 1))
    for path in (tmp_path / "step-77", tmp_path / "packed.gz", tmp_path):
        assert f"; {steps} duplicate" in cli(*push, path)
    assert len(listed_steps(client, model)) == steps


def test_text_with_maps_is_the_same_each_time(cli, client, model, tmp_path):
    step = pb.RunMetadata(step_stats=push_request(model).step_stats)
    node = step.partition_graphs.add().node.add(name="op_0", op="Op")
    for number in range(30):
        node.attr[f"key_{number}"].i = number
    (tmp_path / "step.pbtxt").write_text(text_format.MessageToString(step))
    for _ in range(3):
        cli("push", "--model", model, tmp_path)
    assert len(listed_steps(client, model)) == 1


def test_a_folder_that_has_grown_adds_its_new_steps(cli, client, model, tmp_path):
    # The names give no numbers, and the new files sort first, so every position changes.
    old = write_steps(tmp_path, range(3), "late-{}")
    cli("push", "--model", model, "--stream-id", "logs", tmp_path)
    new = write_steps(tmp_path, range(3, 5), "early-{}")
    assert cli("push", "--model", model, "--stream-id", "logs", tmp_path) == (
        f"Pushed 2 steps to {model}; 3 duplicates already stored.\n"
    )
    assert served_totals(client, model) == totals(old + new)


def test_steps_that_share_a_name_and_number_both_count(cli, client, model, tmp_path):
    sent = []
    for attempt in ("first", "second"):
        sent += write_steps(tmp_path / attempt, range(2))
        cli("push", "--model", model, "--stream-id", "logs", tmp_path / attempt)
    assert served_totals(client, model) == totals(sent)


def test_a_copy_in_one_push_is_passed_over(cli, client, model, tmp_path):
    write_steps(tmp_path, [4, 5])
    (tmp_path / "latest.pb").symlink_to("step-5.pb")
    result = cli.run("push", "--model", model, tmp_path)
    assert output(result) == f"Pushed 2 steps to {model}.\n"
    assert result.stderr == "Passed over, as copies of others: latest.pb\n"
    assert numbers(client, model) == [4, 5]


def test_another_model_run_or_worker_counts_it_too(cli, tmp_path, model):
    write_steps(tmp_path, [0])
    for flags in ([model], [f"{model}-2"], [model, "--run", "r"], [model, "--worker", "w"]):
        assert cli("push", "--model", *flags, tmp_path).startswith("Pushed 1 step ")


@pytest.mark.parametrize("numbered", [True, False])
def test_a_file_of_neutral_steps_that_has_grown(cli, client, model, tmp_path, numbered):
    steps = [(10, {"step": number} if numbered else {}) for number in range(5)]
    cli("push", "--model", model, write_neutral(tmp_path / "a.json", *steps[:3]))
    assert cli("push", "--model", model, write_neutral(tmp_path / "b.json", *steps)) == (
        f"Pushed 2 steps to {model}; 3 duplicates already stored.\n"
    )
    assert numbers(client, model) == [0, 1, 2, 3, 4]


def test_a_name_does_not_renumber_a_neutral_step(cli, client, model, tmp_path):
    for name in ("step-1.json", "step-2.json"):
        cli("push", "--model", model, write_neutral(tmp_path / name, (10, {"step": 7})))
    assert numbers(client, model) == [7]


def test_neutral_steps_that_only_look_alike_all_count(cli, client, model, tmp_path):
    files = {
        "step-1.json": [10],
        "step-2.json": [10],
        "after-one.json": [11, 10],
        "after-another.json": [12, 10],
        "early.json": [(10, {"start_ps": [5]})],
        "late.json": [(10, {"start_ps": [6]})],
        "twice.json": [(10, {"step": 9}), (10, {"step": 9})],
    }
    for _ in range(2):
        for name, steps in files.items():
            cli("push", "--model", model, write_neutral(tmp_path / name, *steps))
        assert len(listed_steps(client, model)) == sum(map(len, files.values()))


@pytest.mark.parametrize("flags", [[], ["--stream-id", "logs"]], ids=["plain", "stream-id"])
@pytest.mark.parametrize("what", [[], ["--run", "default"]], ids=["model", "run"])
def test_a_push_after_delete_stores_again(cli, client, model, flags, what):
    push = ["push", "--model", model, *flags, MLP, testdata.FOLDER / TORCH]
    cli(*push)
    before = served_totals(client, model)
    cli("delete", model, *what, "--yes")
    assert cli(*push) == f"Pushed 15 steps and the graph to {model}, 2 workers.\n"
    assert served_totals(client, model) == before
    summary = client.GetSummary(selector={"model": model})
    assert summary.ops_defined == len(testdata.graph("mlp").node)


def test_labels_and_the_device_of_a_repeat_apply(cli, client, model, tmp_path):
    trace = json.loads(testdata.read(TORCH))
    trace["deviceProperties"] = [{"id": 0, "name": "NVIDIA H200"}]
    kernel = next(event for event in trace["traceEvents"] if event.get("cat") == "cpu_op")
    trace["traceEvents"].append(
        {**kernel, "cat": "kernel", "pid": 0, "tid": 7, "args": {"device": 0, "stream": 7}}
    )
    (tmp_path / "trace.json").write_text(json.dumps(trace))

    def push(*flags):
        cli("push", "--model", model, *flags, tmp_path)
        (worker,) = client.ListWorkers(selector={"model": model}).workers
        return worker

    for tflops in (2, 3, 2):
        assert push("--peak-tflops", tflops).device.peak_gflops_per_second == 1000 * tflops
    device = push().device
    assert (device.model, device.peak_gflops_per_second) == ("NVIDIA H200", 2000)
    for zone in ("east", "west", "east"):
        assert push("--label", f"zone={zone}").labels["zone"] == zone
    assert len(listed_steps(client, model)) == 5


def start_push(start, address, *arguments):
    command = [Cli("").program, "--server", address, "push", "--model", "m", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return start(subprocess.Popen(command, text=True, **pipes))


def interrupt(push, stop):
    """The single line with which it must end, by that signal."""
    push.send_signal(stop)
    printed, error = push.communicate(timeout=60)
    assert (push.returncode, printed, len(error.splitlines())) == (-stop, "", 1), error
    assert error.endswith("; the same command stores the rest\n")
    return error


@SIGNALS
@pytest.mark.parametrize("kind", ["steps", "trace"])
def test_an_interrupted_push_says_what_it_stored(serve, start, tmp_path, stop, kind):
    total, folder = 1500, tmp_path / "logs"
    folder.mkdir()
    if kind == "steps":
        write_steps(folder, range(total))
    else:
        write_neutral(folder / "steps.json", *range(1, total + 1))
    slow, client = serve("--max-model-requests-per-second", "50", store=tmp_path / "store")
    push = start_push(start, slow.address, folder)
    wait_until(lambda: client.ListModels().models, "the first step")
    line = interrupt(push, stop)
    assert slow.stop() == 0

    server, client = serve(store=tmp_path / "store")
    stored = len(listed_steps(client, "m"))
    said = re.search(
        r"interrupted; (?:stored|pushed) (\d+) .*?(?:perhaps up to (\d+) more)?;", line
    )
    assert int(said[1]) <= stored <= int(said[1]) + int(said[2] or 0) < total
    again = Cli(server.address)("push", "--model", "m", folder)
    assert again.startswith(f"Pushed {total - stored:,} steps to m; {stored:,} duplicate")
    assert numbers(client, "m") == list(range(total))


@SIGNALS
def test_a_push_that_waits_for_its_file_is_interrupted(start, tmp_path, stop):
    os.mkfifo(tmp_path / "pipe")
    with Server() as server, Client(server.address) as client:
        push = start_push(start, server.address, tmp_path / "pipe")
        # This returns once the program has opened it too.
        with (tmp_path / "pipe").open("wb"):
            assert "interrupted; no step was stored" in interrupt(push, stop)
        assert not client.ListModels().models


def test_a_push_to_a_frozen_server_is_interrupted(serve, start, tmp_path):
    write_steps(tmp_path, range(1000))
    shutil.copy(MLP / "graph.pb.gz", tmp_path)
    server, client = serve("--max-model-requests-per-second", "50")
    push = start_push(start, server.address, "--timeout", "1h", tmp_path)
    wait_until(lambda: client.ListModels().models and listed_steps(client, "m"), "a step")
    server.send_signal(signal.SIGSTOP)
    assert "perhaps up to" in interrupt(push, signal.SIGINT)

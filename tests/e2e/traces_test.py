"""Recorded traces of each framework, through the real programs."""

import base64
import gzip
import json
import os
import subprocess
from collections import Counter

import pytest
from google.protobuf import json_format

from tests.e2e.harness.programs import Cli, error_line, output, run
from tests.e2e.harness.steps import commit, listed_steps, note_counts, push_request
from tests.support import big_trace, pb, testdata
from tests.support.client import Client
from tests.support.process import wait_until

KERAS = "keras_fit/trace.xplane.pb.gz"
JAX = "jax_mlp/trace.xplane.pb.gz"
TORCH = "torch_convnet/trace.pt.trace.json.gz"
ORT = "ort_convnet/profile.ort.json.gz"
RECORDED = {"keras": KERAS, "jax": JAX, "torch": TORCH, "ort": ORT}


def as_json(value):
    return json.dumps(value).encode()


def timeline(matmul_us=30):
    device = {"name": "/job:localhost/replica:0/task:0/device:CPU:0 Compute"}
    op = {"ph": "X", "cat": "Op", "pid": 1, "tid": 0}
    events = [
        {"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "Allocators"}},
        {"ph": "M", "name": "process_name", "pid": 1, "args": device},
        {**op, "name": "Relu", "ts": 100, "dur": 20, "args": {"name": "a", "op": "Relu"}},
        {
            **op,
            "name": "MatMul",
            "ts": 120,
            "dur": matmul_us,
            "args": {"name": "b", "op": "MatMul"},
        },
    ]
    return as_json({"traceEvents": events})


def neutral(*numbers):
    """Steps in which `outer` lasts 10 us, and calls `inner` for 4 of them."""
    events = {"op": [0, 1], "start_ps": [0, 1_000_000], "duration_ps": [10_000_000, 4_000_000]}
    return {
        "strings": ["", "outer", "inner"],
        "ops": [{"name_string": 1}, {"name_string": 2}],
        "steps": [events if number is None else {"step": number, **events} for number in numbers],
    }


def torch_trace(rank=None, first_step=3, host="worker-0"):
    """The recorded trace, as another process or a later capture would have written it."""
    trace = json.loads(testdata.read(TORCH))
    for event in trace["traceEvents"]:
        if event["name"].startswith("ProfilerStep#"):
            event["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + first_step - 3}"
    del trace["host_name"]
    if host:
        trace["host_name"] = host
    if rank is not None:
        trace["distributedInfo"] = {"backend": "gloo", "rank": rank, "world_size": 16}
    return as_json(trace)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)


def rows(client, model):
    table = client.GetOpTable(selector={"model": model}, exclude_idle=True)
    return {row.name: row for row in table.rows}


def steps_by_worker(client, model):
    found = {}
    for row in listed_steps(client, model):
        found.setdefault(row.worker, []).append(row.step)
    return found


@pytest.fixture(scope="module", autouse=True)
def push_recorded(cli):
    for name, path in RECORDED.items():
        cli("push", "--model", name, testdata.FOLDER / path)


@pytest.fixture
def grpcurl_push(server):
    def push(request):
        command = ["grpcurl", "-plaintext", "-d", "@", server.address]
        return run(*command, "stepscope.v1.IngestService/Push", input=json.dumps(request))

    return push


def test_pytorch_rows_are_its_key_averages(client):
    expected = json.loads(testdata.read("torch_convnet/expected.key_averages.json.gz"))
    served = rows(client, "torch")
    for row in expected:
        if row["name"] == "ProfilerStep*":
            continue
        ours = served.pop(row["name"])
        assert (ours.occurrences, ours.self_time_us, ours.total_time_us) == pytest.approx(
            (row["count"], row["self_cpu_time_total"], row["cpu_time_total"]), abs=1e-3
        ), row["name"]
    assert not served


def test_keras_rows_are_tensorflows(client):
    database = pb.GetTfStatsResponse.FromString(testdata.read("keras_fit/expected.tf_stats.pb.gz"))
    served = client.GetTfStats(selector={"model": "keras"})

    def figures(table):
        return {
            (row.op_name, row.op_type, field): getattr(row, field)
            for row in table.without_idle.tf_stats_record
            for field in ("occurrences", "total_time_in_us", "total_self_time_in_us")
        }

    assert figures(served) == pytest.approx(figures(database), abs=1e-3)


def test_onnx_runtime_rows_are_its_nodes(client):
    expected = Counter()
    for event in json.loads(testdata.read(ORT)):
        if event["cat"] == "Node":
            expected[event["name"].removesuffix("_kernel_time")] += event["dur"]
    assert {name: row.self_time_us for name, row in rows(client, "ort").items()} == expected


@pytest.mark.parametrize("framework", RECORDED)
def test_every_view_works(cli, client, framework):
    top = next(iter(rows(client, framework).values()))
    for view in (["top"], ["tfstats"], ["report", "--time-limit", "0"], ["op", top.name]):
        for style in ("table", "csv"):
            assert top.name in cli(view[0], framework, *view[1:], "--format", style), view
    for view in ("runs", "workers", "steps", "series", "kernels", "tensors", "costs", "doctor"):
        assert cli(view, framework), view

    summary = client.GetSummary(selector={"model": framework})
    assert summary.steps == 5
    assert summary.breakdown.compute_us > 0
    breakdown_us = sum(value for _, value in summary.breakdown.ListFields())
    assert breakdown_us == pytest.approx(summary.traced_step_time.avg_us)
    durations_us = [row.duration_us for row in listed_steps(client, framework)]
    assert sum(durations_us) == pytest.approx(5 * breakdown_us)
    assert cli.json("top", framework, "--skip-warmup")["steps"] == "4"


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("framework", RECORDED)
def test_the_server_reads_a_trace_as_the_command_line_does(
    client, grpcurl_push, model, framework, gzipped
):
    data = testdata.read(RECORDED[framework])
    trace = {"data": base64.b64encode(gzip.compress(data) if gzipped else data).decode()}
    request = {"source": {"model": model}, "step": 0, "trace": trace}
    assert "COMMITTED" in output(grpcurl_push(request))
    for query in (client.GetOpTable, client.GetTfStats, client.GetKernelTable):
        assert query(selector={"model": model}) == query(selector={"model": framework})
    (by_rpc,), (by_cli,) = (steps_by_worker(client, name).values() for name in (model, framework))
    assert by_rpc == by_cli


def test_the_server_rejects_a_broken_trace_with_its_offset(grpcurl_push, model):
    trace = {"data": base64.b64encode(testdata.read(TORCH)[:5000]).decode()}
    result = grpcurl_push({"source": {"model": model}, "trace": trace})
    assert "InvalidArgument" in result.stderr
    assert "byte 5000" in result.stderr


@pytest.mark.parametrize("way", ["rpc", "json", "camel.json.gz", "binary"])
def test_neutral_steps(cli, client, grpcurl_push, model, tmp_path, way):
    steps = neutral(7, 8)
    if way == "rpc":
        output(grpcurl_push({"source": {"model": model}, "steps": steps}))
    else:
        message = json_format.ParseDict(steps, pb.Steps())
        encodings = {
            "json": json.dumps(steps, sort_keys=True).encode(),
            "camel.json.gz": json_format.MessageToJson(message).encode(),
            "binary": message.SerializeToString(),
        }
        write(tmp_path, {way: encodings[way]})
        cli("push", "--model", model, tmp_path)
    served = {name: (r.occurrences, r.self_time_us) for name, r in rows(client, model).items()}
    assert served == {"outer": (2, 12), "inner": (2, 8)}
    assert steps_by_worker(client, model) == {"default": [7, 8]}


def test_neutral_steps_without_numbers_take_their_files(cli, client, model, tmp_path):
    write(tmp_path, {f"step-{number}.json": as_json(neutral(None)) for number in (10, 20)})
    cli("push", "--model", model, tmp_path)
    assert steps_by_worker(client, model) == {"default": [10, 20]}


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("duration_us", [1, 2], "duration_us"), ("op", [0], "steps[0]"), ("op", [0, 9], "steps[0]")],
)
def test_a_fault_in_neutral_steps_is_named(cli, model, tmp_path, field, value, cause):
    steps = neutral(1)
    steps["steps"][0][field] = value
    write(tmp_path, {"mine.json": as_json(steps)})
    line = error_line(cli.run("push", "--model", model, tmp_path))
    assert "mine.json" in line
    assert cause in line


def test_timelines_are_a_step_each(cli, client, model, tmp_path):
    write(tmp_path, {"timeline_step_4.json": timeline(30), "timeline_step_9.json.gz": timeline(50)})
    cli("push", "--model", model, tmp_path)
    assert {name: row.self_time_us for name, row in rows(client, model).items()} == {
        "a": 40,
        "b": 80,
    }
    assert steps_by_worker(client, model) == {"default": [4, 9]}


def drawn(step_stats):
    """The events that TensorFlow's Timeline makes of a step's ops."""
    pids = {lane.device: 2 * i + 1 for i, lane in enumerate(step_stats.dev_stats)}
    for device, pid in pids.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{device} Compute"}}
    for lane in step_stats.dev_stats:
        for node in lane.node_stats:
            times = {"ts": node.all_start_micros, "dur": node.all_end_rel_micros}
            args = {"name": node.node_name, "op": "unknown"}
            yield {"ph": "X", "cat": "Op", "pid": pids[lane.device], **times, "args": args}


@pytest.mark.parametrize("case", ["mlp", "rnn_loop", "distributed"])
@pytest.mark.parametrize("keeps_names", [False, True])
def test_merged_timelines_are_their_steps(cli, client, model, tmp_path, case, keeps_names):
    first, *later = steps = [list(drawn(step.step_stats)) for step in testdata.steps(case)[:3]]
    events = first + [event for step in later for event in step if keeps_names or "ts" in event]
    merged = as_json({"traceEvents": events})
    write(tmp_path, {"timeline.json": merged})
    assert output(cli.run("push", "--model", model, tmp_path)) == f"Pushed 3 steps to {model}.\n"
    commit(client, [pb.PushRequest(source={"model": f"{model}-raw"}, trace={"data": merged})])

    ops = [[event for event in step if "ts" in event] for step in steps]
    times = [max(e["ts"] + e["dur"] for e in step) - min(e["ts"] for e in step) for step in ops]
    numbered = {step.step: step.duration_us for step in listed_steps(client, model)}
    assert numbered == dict(enumerate(times))
    raw = listed_steps(client, f"{model}-raw")
    assert sorted(step.duration_us for step in raw) == sorted(times)


def test_a_timeline_over_the_request_limit_is_converted(cli, client, model, tmp_path):
    write(tmp_path, {"timeline.json": timeline() + b" " * 2**21})
    cli("push", "--model", model, "--max-request-bytes", "1MiB", tmp_path)
    assert rows(client, model)["b"].self_time_us == 30


def test_a_timeline_does_not_repeat_its_step_stats(cli, client, model, tmp_path):
    step = testdata.steps("mlp")[0].SerializeToString()
    write(tmp_path, {"a_timeline.json": timeline(), "run_metadata.pb": step})
    result = cli.run("push", "--model", model, tmp_path)
    assert output(result) == f"Pushed 1 step to {model}.\n"
    assert "a_timeline.json" in result.stderr
    assert "a" not in rows(client, model)


def test_a_tensorboard_folder(cli, client, model, tmp_path):
    xspace = testdata.read(JAX)
    capture = "train/plugins/profile/2025_01_31_09_00_00"
    viewer_copy = as_json({"traceEvents": [{"ph": "X", "name": "dot", "ts": 1, "dur": 2}]})
    write(
        tmp_path,
        {
            "train/events.out.tfevents.1738314000.worker-0": bytes([24, 0, 0, 0, 0, 0, 0, 0, 163]),
            f"{capture}/worker-0.xplane.pb": xspace,
            f"{capture}/worker-0.trace.json.gz": viewer_copy,
            f"{capture}/perfetto_trace.json.gz": viewer_copy,
            f"{capture}/worker-1.xplane.pb": xspace.replace(b"worker-0", b"worker-1"),
        },
    )
    (tmp_path / "train/up").symlink_to(tmp_path)
    result = cli.run("push", "--model", model, tmp_path)
    assert output(result) == f"Pushed 10 steps to {model}, 2 workers.\n"
    assert result.stderr.splitlines() == [
        "Passed over, as not profiles: train/events.out.tfevents.1738314000.worker-0",
        f"Passed over, as Chrome traces of other profilers: {capture}/perfetto_trace.json.gz",
        f"Passed over, as made from the .xplane.pb beside them: {capture}/worker-0.trace.json.gz",
        "Passed over, as copies of others: train/up",
    ]
    assert set(steps_by_worker(client, model)) == {"worker-0", "worker-1"}
    assert {name: row.occurrences for name, row in rows(client, model).items()} == {
        name: 2 * row.occurrences for name, row in rows(client, "jax").items()
    }
    assert ".xplane.pb" in error_line(
        cli.run("push", "--model", model, tmp_path / capture / "worker-0.trace.json.gz")
    )


@pytest.mark.parametrize(
    ("name", "origin", "flags", "worker"),
    [
        ("rank-1.json", {"rank": 12}, [], "rank-12"),
        ("trace_rank03.json", {}, [], "rank-3"),
        ("node_71.1738314000.pt.trace.json", {"host": "gpu-7"}, [], "gpu-7"),
        ("node_71.1738314000.pt.trace.json", {"host": ""}, [], "node_71"),
        ("trace.json", {"host": ""}, [], "default"),
        ("rank-1.json", {"rank": 1}, ["--worker", "mine"], "mine"),
    ],
)
def test_the_workers_name(cli, client, model, tmp_path, name, origin, flags, worker):
    write(tmp_path, {name: torch_trace(**origin)})
    cli("push", "--model", model, *flags, tmp_path / name)
    assert steps_by_worker(client, model) == {worker: [3, 4, 5, 6, 7]}


def test_pushing_again_adds_only_new_captures(cli, client, model, tmp_path):
    write(tmp_path, {"b.json": torch_trace(rank=0), "c.json": torch_trace(rank=1)})
    push = ["push", "--model", model, tmp_path]
    cli(*push, "--steps", "4:6")
    assert steps_by_worker(client, model) == {"rank-0": [4, 5], "rank-1": [4, 5]}
    assert "Pushed 6 steps" in cli(*push)

    # A new capture that sorts first and repeats step numbers, and a gzipped copy of an old one.
    write(tmp_path, {"a.json": torch_trace(rank=0, first_step=7), "b.json.gz": torch_trace(rank=0)})
    result = cli.run(*push)
    assert (
        output(result) == f"Pushed 5 steps to {model}, 2 workers; 10 duplicates already stored.\n"
    )
    assert result.stderr == "Passed over, as copies of others: b.json.gz\n"
    assert {worker: sorted(steps) for worker, steps in steps_by_worker(client, model).items()} == {
        "rank-0": [3, 4, 5, 6, 7, 7, 8, 9, 10, 11],
        "rank-1": [3, 4, 5, 6, 7],
    }


def test_an_empty_view_says_why(cli, model):
    cli("push", "--model", model, "--steps", "3:4", testdata.FOLDER / TORCH)
    assert "may be its only one" in cli("top", model, "--skip-warmup")
    assert "No tensor sizes" in cli("tensors", model)
    assert "input_shapes" not in cli("op", model, "aten::addmm")


def test_selecting_no_step_is_an_error(cli, model):
    result = cli.run("push", "--model", model, "--steps", "8:", testdata.FOLDER / TORCH)
    assert "from 3 to 7" in error_line(result)


def test_broken_files_do_not_lose_the_others(cli, client, model, tmp_path):
    sound = torch_trace(rank=1)
    comma = sound.index(b", ", 9000)
    write(
        tmp_path,
        {
            "a.json": sound[:5000],
            "b.json": sound,
            "c.json": sound[:comma] + b";" + sound[comma + 1 :],
            "d.xplane.pb": testdata.read(KERAS)[:70_000],
            "e.1.pt.trace.json": b"",
            "f.json": timeline()[:-3],
            "g.json": b'{"traceEvents": [}',
        },
    )
    (tmp_path / "h.json.gz").write_bytes(gzip.compress(sound)[:3000])
    result = cli.run("push", "--model", model, tmp_path)
    assert result.returncode == 1
    lines = sorted(result.stderr.splitlines())
    causes = {
        "a.json": "byte 5000",
        "c.json": f"byte {comma}",
        "d.xplane.pb": "byte ",
        "e.1.pt.trace.json": "empty",
        "f.json": f"byte {len(timeline()) - 3}",
        "g.json": "byte 17",
        "h.json.gz": "truncated gzip data at byte 3000",
    }
    for line, (name, cause) in zip(lines, causes.items(), strict=True):
        assert line.startswith(f"stepscope: {tmp_path / name}: ")
        assert cause in line
    assert f"pushed 5 steps to {model}, worker rank-1; push again" in result.stderr
    assert steps_by_worker(client, model) == {"rank-1": [3, 4, 5, 6, 7]}

    write(tmp_path, {"a.json": torch_trace(rank=0)})
    cli.run("push", "--model", model, tmp_path)
    assert steps_by_worker(client, model) == {f"rank-{n}": [3, 4, 5, 6, 7] for n in (0, 1)}


def test_a_rejected_step_is_named(serve):
    server, _ = serve("--max-step-events", "10")
    line = error_line(Cli(server.address).run("push", "--model", "m", testdata.FOLDER / TORCH))
    assert "step 3 and 4 more were rejected" in line
    assert "--max-step-events" in line


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_a_file_over_the_limit_is_refused(cli, model, tmp_path, name):
    write(tmp_path, {name: b"".join(big_trace.pieces(3))})
    line = error_line(cli.run("push", "--model", model, "--max-file-bytes", "2MiB", tmp_path))
    assert "larger than 2097152 bytes unpacked (--max-file-bytes)" in line


def test_a_trace_from_a_pipe(cli, client, model):
    cli("push", "--model", model, "/dev/stdin", input=testdata.read(TORCH).decode())
    assert rows(client, model) == rows(client, "torch")


def test_invalid_utf8_in_a_name_is_replaced(cli, client, model, tmp_path):
    trace = testdata.read(TORCH).replace(b'"aten::relu"', b'"aten::rel\xff"')
    write(tmp_path, {"trace.json": trace.replace(b"worker-0", b"w\xff\\u001b")})
    cli("push", "--model", model, tmp_path)
    assert "aten::rel\ufffd" in rows(client, model)
    assert pb.NOTE_CODE_NAME_REPAIRED in note_counts(client.GetOpTable(selector={"model": model}))
    assert list(steps_by_worker(client, model)) == ["w\\xff\\x1b"]


@pytest.mark.parametrize("name", ["large.json", "large.json.gz"])
def test_a_large_trace_takes_little_more_memory_than_its_size(
    server, cli, client, model, tmp_path, name
):
    # Just past a power of two, which is the worst case for a buffer that doubles.
    copies = big_trace.copies_for(2**28 + 2**20)
    path = tmp_path / name
    with gzip.open(path, "wb", 1) if name.endswith(".gz") else path.open("wb") as file:
        size = sum(file.write(piece) for piece in big_trace.pieces(copies))
    command = [cli.program, "--server", server.address, "push", "--model", model, path]
    with subprocess.Popen(command) as child:
        _, status, usage = os.wait4(child.pid, 0)
    path.unlink()
    assert status == 0
    assert usage.ru_maxrss * 1024 < 1.5 * size
    assert {name: row.occurrences for name, row in rows(client, model).items()} == {
        name: copies * row.occurrences for name, row in rows(client, "torch").items()
    }


def test_large_traces_do_not_stall_other_streams(serve, start):
    server, client = serve()
    # Small on the wire, so that only the server's look inside can tell.
    data = gzip.compress(b"".join(big_trace.pieces(80)), 1)
    request = pb.PushRequest(source={"model": "large"}, trace={"data": data}).SerializeToString()
    push = start(Client(server.address)).channel.unary_unary("/stepscope.v1.IngestService/Push")
    large = [push.future(request, timeout=240) for _ in range(6)]

    # By then the others wait to be parsed. Behind them, a step would be among the last two.
    wait_until(lambda: any(call.done() for call in large), "the first large trace")
    commit(client, [push_request("small")])
    assert sum(not call.done() for call in large) >= 2

    for call in large:
        assert pb.PushResponse.FromString(call.result()).outcome == pb.OUTCOME_COMMITTED

"""The command line against a real server."""

import csv
import gzip
import io
import shutil
import socket

import pytest
from google.protobuf import json_format, text_format

from tests.e2e.harness.jobs import Op, push_job
from tests.e2e.harness.programs import Cli, error_line
from tests.e2e.harness.steps import (
    HOUR,
    MINUTE,
    THIS_HOUR,
    commit,
    push_request,
    served_totals,
)
from tests.support import pb, testdata
from tests.support.paths import built
from tests.support.process import Process, wait_until

GPU_STEP = testdata.FOLDER / "gpu_step.json"
MLP = testdata.FOLDER / "mlp"


@pytest.fixture(scope="module", autouse=True)
def push_examples(cli):
    cli("push", "--model", "gpu", "--run", "nightly", "--worker", "rank-0", GPU_STEP)
    cli("push", "--model", "convnet", testdata.FOLDER / "convnet")


# A command, its RPC, and some text that its table and its CSV must both hold.
QUERIES = [
    (["models"], "ListModels", "convnet"),
    (["runs", "gpu"], "ListRuns", "nightly"),
    (["workers", "gpu"], "ListWorkers", "rank-0"),
    (["summary", "gpu"], "GetSummary", "idle"),
    (["top", "gpu"], "GetOpTable", "edge_1_loss"),
    (["op", "gpu", "dense/Relu"], "GetOp", "dense/Relu"),
    (["kernels", "gpu"], "GetKernelTable", "splitKreduce_kernel"),
    (["tensors", "convnet"], "GetTensorSizes", "/localhost/CPU"),
    (["tensors", "convnet", "--outputs"], "ListOutputs", "block0/Conv2D"),
    (["steps", "gpu"], "ListSteps", "rank-0"),
    (["series", "gpu"], "GetTimeSeries", "step_time_avg"),
    (["tfstats", "gpu"], "GetTfStats", "IteratorGetNext"),
    (["report", "gpu"], "GetReport", "dense/MatMul [Kernel]"),
    (["costs", "convnet"], "GetOpPerformance", "block0/Conv2D"),
]


@pytest.mark.parametrize(("command", "rpc", "text"), QUERIES, ids=[row[1] for row in QUERIES])
def test_query_in_every_format(cli, client, command, rpc, text):
    assert text in cli(*command)
    assert text in cli(*command, "--format", "csv")

    fields = {"selector": {"model": command[1]}} if command[1:] else {}
    if rpc == "GetOp":
        fields["name"] = command[2]
    reply = getattr(client, rpc)(**fields)
    assert cli.json(*command) == json_format.MessageToDict(reply, preserving_proto_field_name=True)


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_top_of_the_worked_example(cli):
    rows = csv_rows(cli("top", "gpu", "--side", "device", "--format", "csv"))
    assert [(r["name"], r["self_time_us"], float(r["self_time_fraction"])) for r in rows] == [
        (name, str(us), pytest.approx(us / 1100))
        for name, us in [
            ("IDLE", 500),
            ("dense/MatMul", 300),
            ("dense/Relu", 200),
            ("edge_1_loss", 100),
        ]
    ]
    table = cli("top", "gpu", "--side", "device", "--no-idle")
    (line,) = (line for line in table.splitlines() if "dense/MatMul" in line)
    assert "300" in line
    assert "50.0%" in line


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--limit", "2"], ["count", "input"]),
        (["--filter", "^dense"], ["dense/MatMul", "dense/Relu"]),
        (["--filter", " ^dense ", "--by", "type"], ["MatMul", "Relu"]),
        (["--filter", "Sum"], ["count"]),
        (["--by", "type", "--sort", "name"], ["IteratorGetNext", "MatMul", "Relu", "Sum"]),
        (["--sort", "run-order", "--limit", "1"], ["input"]),
        (["--cdf-cutoff", "40%"], ["count"]),
    ],
    ids=" ".join,
)
def test_top_flags(cli, flags, names):
    table = cli.json("top", "gpu", "--side", "host", "--no-idle", *flags)
    assert [row["name"] for row in table["rows"]] == names


def test_top_by_memory_leads_with_the_top_allocator_of_either_side(cli, client, model):
    ops = [Op(f"gemm_{i}", 9, kernel="k") for i in range(30)]
    ops += [
        Op(name, 1, kernel=kernel, fields={"allocated_bytes": size})
        for name, kernel, size in [("scratch", "k", 20), ("empty", "", 30), ("clone", "", 10)]
    ]
    push_job(client, model, lambda *_: ops, steps=1)
    _, _, _, *lines = cli("top", model, "--sort", "memory").splitlines()
    assert [line.split()[-1] for line in lines[:3]] == ["empty", "scratch", "clone"]
    rows = cli.json("top", model, "--sort", "memory")["rows"]
    assert [(row["rank"], row["name"]) for row in rows[:2]] == [(1, "empty"), (2, "scratch")]
    assert "No allocations" not in cli("top", model, "--sort", "memory")


def test_top_says_when_there_is_no_memory_to_sort_by(cli, client, model):
    push_job(client, model, lambda *_: [Op("matmul", 5)], steps=1)
    assert "No allocations were recorded" in cli("top", model, "--sort", "memory")


def test_top_leaves_out_a_type_that_repeats_the_name(cli, model):
    cli("push", "--model", model, testdata.FOLDER / "torch_convnet")
    table = cli("top", model)
    assert table.count("aten::convolution_backward") == 1
    assert "TYPE" not in table
    assert "IteratorGetNext" in cli("top", "gpu")


def test_report_flags(cli):
    flags = ["--no-run-order", "--no-memory", "--no-type", "--no-summary", "--time-limit", "1"]
    title, _, row, _ = cli("report", "gpu", *flags).splitlines()
    assert "Top by Computation Time" in title
    assert row.endswith("\tdense/Relu [Kernel]")


def test_selector_flags(cli, model):
    early, late = THIS_HOUR - 2 * HOUR, THIS_HOUR - HOUR
    for run, worker, time, steps in [
        ("a", "w0", early, ":1"),
        ("a", "w1", late, "1:3"),
        ("b", "w1", late, "6:"),
    ]:
        source = ["--model", model, "--run", run, "--worker", worker, "--label", f"on={worker}"]
        cli("push", *source, "--time", time.isoformat(), "--steps", steps, MLP)

    def steps(*flags):
        listed = [
            int(row["step"]) for row in csv_rows(cli("steps", model, *flags, "--format", "csv"))
        ]
        assert int(cli.json("top", model, *flags)["steps"]) == len(listed)
        return listed

    assert steps() == [0, 1, 2, 6, 7, 8, 9]
    assert steps("--run", "a") == [0, 1, 2]
    assert steps("--worker", "w0") == [0]
    assert steps("--label", "on=w1", "--run", "a") == [1, 2]
    assert steps("--until", (early + MINUTE).isoformat()) == [0]
    assert steps("--since", late.isoformat(), "--run", "a") == [1, 2]
    assert steps("--since", "4h", "--skip-warmup") == [2, 7, 8, 9]
    assert steps("--since", "now-4h") == steps()


ENCODINGS = {
    "pb": lambda message: message.SerializeToString(),
    "pbtxt": lambda message: text_format.MessageToString(message).encode(),
    "json": lambda message: json_format.MessageToJson(message).encode(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("kind", ["RunMetadata", "StepStats"])
def test_every_encoding_gives_the_same_tables(
    cli, client, model, tmp_path, encoding, gzipped, kind
):
    steps = [s if kind == "RunMetadata" else s.step_stats for s in testdata.steps("mlp")[:3]]
    graph = testdata.graph("mlp")
    for name, message in [("graph", graph), *((f"step-{n}", s) for n, s in enumerate(steps))]:
        data = ENCODINGS[encoding](message)
        path = tmp_path / f"{name}.{encoding}{'.gz' * gzipped}"
        path.write_bytes(gzip.compress(data) if gzipped else data)
    cli("push", "--model", model, tmp_path)

    direct, field = f"{model}-direct", "run_metadata" if kind == "RunMetadata" else "step_stats"
    commit(
        client,
        [
            pb.PushRequest(source={"model": direct}, step=number, graph=graph, **{field: step})
            for number, step in enumerate(steps)
        ],
    )
    for query in (client.GetOpTable, client.GetReport, client.GetTensorSizes):
        assert query(selector={"model": model}) == query(selector={"model": direct})


def test_push_counts_overlapping_ranges_once(cli, client, model):
    for steps, stored in ((":4", 4), ("2:6", 6), ("0:", 10)):
        cli("push", "--model", model, "--steps", steps, "--gzip", MLP)
        assert served_totals(client, model)[0] == stored


def test_push_describes_the_device(cli, model):
    cli("push", "--model", model, "--peak-tflops", "2", "--peak-memory-gb-per-second", "50", MLP)
    summary = cli.json("summary", model)
    assert (summary["peak_gflops_per_second"], summary["peak_memory_gb_per_second"]) == (2000, 50)


def test_paths_are_relative_to_where_bazel_was_run(cli, client, model):
    env = {"BUILD_WORKING_DIRECTORY": str(testdata.FOLDER)}
    cli("push", "--model", model, "mlp", env=env)
    assert served_totals(client, model)[0] == 10


def test_pushed_text_stays_text(cli, client, model):
    commit(client, [push_request(model, ops={"=1+1": 2, "\x1b[2Jwipe": 1})])
    assert "\\x1b[2Jwipe" in cli("top", model)
    assert "\x1b" not in cli("report", model)
    assert csv_rows(cli("top", model, "--format", "csv"))[0]["name"] == "'=1+1"


def test_watch_shows_new_steps(server, client, model, start):
    commit(client, [push_request(model, 0, ops={"early": 1})])
    command = ["--server", server.address, "top", model, "--watch", "--interval", "50ms"]
    watch = start(Process([built("client/cli/stepscope"), *command]))
    wait_until(lambda: "early" in watch.logs, "the first table")
    commit(client, [push_request(model, 1, ops={"late": 1})])
    wait_until(lambda: "late" in watch.logs, "the next table")


def test_delete(cli, model):
    for run in ("a", "b"):
        cli("push", "--model", model, "--run", run, GPU_STEP)
    cli("delete", model, "--run", "a", "--yes")
    assert [run["name"] for run in cli.json("runs", model)["runs"]] == ["b"]
    cli("delete", model, "--yes")
    assert model in error_line(cli.run("runs", model))


def test_backup_and_restore(cli, serve, tmp_path):
    cli("backup", tmp_path / "stepscope.db")
    restored, _ = serve(store=tmp_path)
    assert Cli(restored.address)("report", "convnet") == cli("report", "convnet")


def test_unknown_model_names_the_nearest(cli):
    assert "convnet" in error_line(cli.run("top", "convent"))


@pytest.mark.parametrize(
    "command", [["models"], ["push", "--model", "m", GPU_STEP]], ids=["models", "push"]
)
def test_unreachable_server(cli, command):
    with socket.socket() as never_listens:
        never_listens.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{never_listens.getsockname()[1]}"
        # The flag wins over STEPSCOPE_SERVER, which names a live server.
        line = error_line(cli.run("--server", address, *command))
    assert address in line
    assert "refused" in line


@pytest.mark.parametrize("name", ["step.pb", "step.pb.gz", "step.json"])
def test_truncated_file_pushes_nothing(cli, client, model, tmp_path, name):
    data = ENCODINGS[name.split(".")[1]](testdata.steps("mlp")[0])
    data = gzip.compress(data) if name.endswith(".gz") else data
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    line = error_line(cli.run("push", "--model", model, GPU_STEP, tmp_path / name))
    assert str(tmp_path / name) in line
    assert "truncated" in line
    assert model not in [known.name for known in client.ListModels().models]


def test_missing_file(cli, tmp_path):
    assert "No such file" in error_line(cli.run("push", "--model", "m", tmp_path / "missing.pb"))


def test_rejected_push_fails_with_the_cause(cli):
    assert "--max-name-bytes" in error_line(cli.run("push", "--model", "m" * 257, GPU_STEP))


def test_utf16_is_named_as_the_cause(cli, model, tmp_path):
    (tmp_path / "saved.json").write_text(GPU_STEP.read_text(), encoding="utf-16")
    for path in (tmp_path / "saved.json", tmp_path):
        assert "UTF-16" in error_line(cli.run("push", "--model", model, path))
    shutil.copy(GPU_STEP, tmp_path)
    assert "UTF-16" in cli.run("push", "--model", model, tmp_path).stderr


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_archive_is_named_as_the_cause(cli, model, tmp_path, form):
    archive = shutil.make_archive(tmp_path / "logs", form, MLP)
    assert "unpack it" in error_line(cli.run("push", "--model", model, archive))


def test_http_port_is_named_as_the_cause(cli, server):
    assert "HTTP port" in error_line(cli.run("models", "--server", server.http_address))


def test_address_that_is_no_host_and_port(cli, server):
    url = f"http://{server.address}"
    assert "HOST:PORT" in error_line(cli.run("models", "--server", url), status=2)
    assert "STEPSCOPE_SERVER" in error_line(Cli(url).run("models"), status=2)
    assert "gpu" in Cli(f"{server.address}\r")("models")


def test_a_token_given_as_a_flag_is_not_echoed(cli):
    for flag in (["--token", "secret"], ["--token=secret"]):
        line = error_line(cli.run("models", *flag), status=2)
        assert "the nearest: --token-file" in line
        assert "secret" not in line


def test_every_command_has_help(cli):
    listing = cli("help").split("Commands:\n")[1].split("\n\n")[0]
    commands = [line.split()[0] for line in listing.splitlines() if line[2] != " "]
    assert {"push", "top", "token"} <= set(commands)
    for command in commands:
        assert f"stepscope {command} [OPTIONS]" in cli(command, "--help") == cli("help", command)


BAD_USAGE = {
    "sumary gpu": "no command is named 'sumary'; the nearest: summary",
    "top": "MODEL is required",
    "top --model gpu": "first argument",
    "top gpu --limt 3": "no flag is named --limt; the nearest: --limit",
    "top gpu more": "'more' is one argument too many",
    "top gpu --format xml": "table, json, csv",
    "top gpu --since lately": "--since: expected a time",
    "top gpu --since 1h --until 2h": "--since is later than --until",
    "top gpu --limit -1": "--limit: expected a whole number",
    "top gpu --filter (": "--filter: not an RE2 pattern",
    "top gpu --depth 2": "--depth requires --by scope",
    "top gpu --by scope --depth 0": "--depth: expected a whole number from 1",
    "top gpu --interval 1s": "--interval requires --watch",
    "series gpu --metric op-time": "--metric op-time requires --op",
    "series gpu --metric memory --op input": "--op requires --metric op-time",
    "diff gpu --base-since 1h --base-until 2h": "--base-since is later than --base-until",
    "push file.pb": "--model is required",
    "push --model m --device-type abacus": "cpu, gpu, tpu",
    "push --model m --max-file-bytes lots file.pb": "--max-file-bytes: expected",
    "backup": "FILE is required",
}


@pytest.mark.parametrize("arguments", BAD_USAGE)
def test_bad_usage_names_its_cause(cli, arguments):
    assert BAD_USAGE[arguments] in error_line(cli.run(*arguments.split()), status=2)

"""Recorded steps, pushed and queried with the CLI, against TensorFlow's own figures."""

import math
import re
import statistics

import grpc
import pytest

from tests.e2e.harness.steps import commit, durations_by_name, note_counts, record, records
from tests.e2e.harness.tensorflow import (
    assert_same_costs,
    assert_same_nodes,
    expected_report,
    parse_report,
    sort_histograms,
)
from tests.support import pb, testdata

each_case = pytest.mark.parametrize("case", testdata.CASES)
# These run no node twice in a step, which would scramble TensorFlow's run order.
CASES_WITHOUT_REPEATS = ("mlp", "convnet", "transformer")


@pytest.fixture(scope="module", autouse=True)
def push_recorded_steps(cli):
    for case in testdata.CASES:
        files = testdata.step_files(case)
        graph = testdata.FOLDER / case / "graph.pb.gz"
        cli("push", "--model", case, "--graph", graph, *files)
        cli("push", "--model", f"{case}-last", "--graph", graph, files[-1])


def recorded_durations(case):
    return durations_by_name(step.step_stats for step in testdata.steps(case))


def top_rows(cli, model):
    table = cli.reply(pb.GetOpTableResponse, "top", model, "--no-idle", "--limit", 0)
    rows = {row.name: row for row in table.rows}
    assert len(rows) == table.total_rows
    return rows


@each_case
@pytest.mark.parametrize(("extension", "flags"), [("txt", []), ("csv", ["--format", "csv"])])
def test_report(cli, case, extension, flags):
    ours = parse_report(cli("report", case, *flags))
    theirs = parse_report(expected_report(case, extension))
    assert_same_nodes(ours, theirs)
    if case in CASES_WITHOUT_REPEATS:
        assert ours.run_order == theirs.run_order

    # TensorFlow breaks ties at random, so its top tables fix only the sequence of sort keys.
    times, memory = recorded_durations(case), {}
    for step in testdata.steps(case):
        for node in records(step.step_stats):
            memory.setdefault(node.node_name, []).append(sum(m.total_bytes for m in node.memory))
    their_nodes = {row._replace(cdf="") for row in theirs.run_order.rows}
    for mine, other, samples in [
        (ours.by_time, theirs.by_time, times),
        (ours.by_memory, theirs.by_memory, memory),
    ]:
        assert mine.heading == other.heading
        assert {row._replace(cdf="") for row in mine.rows} <= their_nodes
        keys = [[statistics.mean(samples[row.name]) for row in t.rows] for t in (mine, other)]
        assert keys[0] == keys[1]
        if [row.name for row in mine.rows] == [row.name for row in other.rows]:
            assert mine.rows == other.rows


@each_case
def test_top_has_tensorflows_counts_and_times(cli, case):
    rows = top_rows(cli, case)
    nodes = parse_report(expected_report(case, "csv")).run_order.rows
    assert sorted(rows) == sorted(node.name for node in nodes)

    def six_digits(text):
        return pytest.approx(float(text.rstrip("%")), rel=5.1e-6)

    for node in nodes:
        row = rows[node.name]
        assert row.type == ("RecvTensor" if node.type == "<>" else node.type)
        assert row.occurrences // len(testdata.steps(case)) == int(node.times_called), node
        assert row.avg_time_us / 1000 == six_digits(node.avg_ms), node
        assert row.first_us / 1000 == six_digits(node.first_ms), node
        assert row.self_time_fraction * 100 == six_digits(node.percent), node


@each_case
def test_top_is_exact_where_tensorflow_rounds(cli, case):
    rows = top_rows(cli, case)
    for name, durations in recorded_durations(case).items():
        row = rows[name]
        assert (row.occurrences, row.self_time_us) == (len(durations), sum(durations)), name
        assert (row.min_us, row.max_us) == (min(durations), max(durations)), name
        assert row.stddev_us == pytest.approx(statistics.pstdev(durations), abs=1e-6), name


def test_slow_first_step_gets_a_note_and_can_be_skipped(cli):
    assert "--skip-warmup" in cli("top", "mlp")
    table = cli.reply(pb.GetOpTableResponse, "top", "mlp", "--skip-warmup", "--no-idle")
    assert pb.NOTE_CODE_SLOW_WARMUP not in note_counts(table)
    assert table.steps == 9
    durations = recorded_durations("mlp")
    assert table.rows[0].self_time_us == max(sum(us[1:]) for us in durations.values())


@each_case
@pytest.mark.parametrize(("suffix", "flags"), [("", []), (".verbose", ["--verbose"])])
def test_tensor_sizes(cli, case, suffix, flags):
    ours = cli("tensors", f"{case}-last", "--format", "text", *flags)
    theirs = testdata.read(f"{case}/expected.stats_string{suffix}.txt.gz").decode()
    assert sort_histograms(ours) == sort_histograms(theirs)


def test_transfers_add_up(cli):
    transfers = cli.reply(pb.GetTensorSizesResponse, "tensors", "distributed").transfers
    assert {(t.source, t.destination) for t in transfers} >= {
        ("/ps/CPU", "/worker/CPU"),
        ("/worker/CPU", "/ps/CPU"),
    }
    durations = recorded_durations("distributed")["RecvTensor"]
    assert sum(transfer.sizes.count for transfer in transfers) == len(durations)
    assert sum(transfer.total_time_us for transfer in transfers) == sum(durations)


def test_device_classes(client):
    node = record("op", 0, 1, output=[{"tensor_description": {"dtype": "DT_FLOAT"}}])
    ours, theirs = {}, {}
    for line in testdata.read("expected.device_class.tsv").decode().splitlines()[1:]:
        device, device_class, _ = line.split("\t")
        # TensorFlow records outputs only in its executors' lanes, never in a tracer's.
        if re.search("/stream|/memcpy|/host:", device):
            continue
        stats = {"dev_stats": [{"device": device, "node_stats": [node]}]}
        commit(client, [pb.PushRequest(source={"model": device}, step_stats=stats)])
        sizes = client.GetTensorSizes(selector={"model": device})
        ours[device] = [entry.name for entry in sizes.device_classes]
        theirs[device] = [device_class]
    assert ours == theirs


def test_costs(cli):
    assert_same_costs(cli.reply(pb.GetOpPerformanceResponse, "costs", "convnet"), "convnet")


def contraction_flops(step):
    """The FLOPs of each matrix multiply and convolution, from the shapes in the step."""
    shapes = {
        f"{node.node_name}:{output.slot}": [dim.size for dim in output.tensor_description.shape.dim]
        for node in records(step.step_stats)
        for output in node.output
    }
    flops = {}
    for node in (node for graph in step.partition_graphs for node in graph.node):
        if not re.search("MatMul|Conv[23]D|Einsum", node.op):
            continue
        inputs = [shapes.get(name if ":" in name else f"{name}:0") for name in node.input]
        result = shapes[f"{node.name}:0"]
        if "MatMul" in node.op:
            # However they are transposed, the three matrices hold MK, KN and MN elements.
            sizes = [math.prod(shape[-2:]) for shape in (inputs[0], inputs[1], result)]
            flops[node.name] = 2 * math.prod(result[:-2]) * math.isqrt(math.prod(sizes))
        else:
            weights = result if node.op.endswith("Filter") else inputs[1]
            forward_result = inputs[2] if "Backprop" in node.op else result
            flops[node.name] = 2 * math.prod(forward_result) * math.prod(weights[:-1])
    return flops


@pytest.mark.parametrize(("case", "count"), [("mlp", 8), ("convnet", 11), ("transformer", 147)])
def test_flops_follow_from_shapes(cli, case, count):
    steps = testdata.steps(case)
    expected = {name: flops * len(steps) for name, flops in contraction_flops(steps[0]).items()}
    assert len(expected) == count
    rows = top_rows(cli, case)
    assert {name: rows[name].flops for name in expected} == expected


def test_loop_reports_its_changing_shapes(cli):
    name = "rnn/while/body/_1/MatMul"
    shapes = [
        [dim.size for dim in node.output[0].tensor_description.shape.dim]
        for step in testdata.steps("rnn_loop")
        for node in records(step.step_stats)
        if node.node_name == name
    ]
    op = cli.reply(pb.GetOpResponse, "op", "rnn_loop", name)
    assert op.shape_changes.dimension == sum(shape != shapes[0] for shape in shapes) > 0
    assert list(op.shapes[0].outputs[0].dims) == shapes[0]
    # Each row of the batch meets a matrix of 48 by 32.
    assert op.sides[0].row.flops == sum(2 * batch * 48 * 32 for batch, _ in shapes)
    table = cli.reply(pb.GetOpTableResponse, "top", "rnn_loop")
    assert pb.NOTE_CODE_SHAPES_CHANGED in note_counts(table)


def test_graph_gives_definition_order_and_node_counts(client):
    defined = [node.name for node in testdata.graph("mlp").node]
    observed = set(recorded_durations("mlp"))
    summary = client.GetSummary(selector={"model": "mlp"})
    assert (summary.ops_defined, summary.ops_observed) == (len(defined), len(observed))
    assert summary.ops_never_run == len(set(defined) - observed)

    rows = client.GetOpTable(
        selector={"model": "mlp"}, exclude_idle=True, sort_by=pb.SORT_BY_GRAPH_ORDER
    ).rows
    in_graph = [name for name in defined if name in observed]
    assert [row.name for row in rows[: len(in_graph)]] == in_graph
    assert [row.missing_from_graph for row in rows] == [row.name not in defined for row in rows]


def test_a_graph_that_comes_after_unlabelled_steps_is_noted(client):
    shape = {"dim": [{"size": 6}]}
    output = {"tensor_description": {"dtype": "DT_FLOAT", "shape": shape}}
    record = {"node_name": "r", "all_start_micros": 1, "all_end_rel_micros": 2, "output": [output]}
    step = {"step_stats": {"dev_stats": [{"device": "/cpu:0", "node_stats": [record]}]}}
    graph = {"graph": {"node": [{"name": "r", "op": "Relu"}]}}

    def uncounted(model, *payloads):
        for payload in payloads:
            client.Push(source={"model": model}, **payload)
        notes = client.GetOpTable(selector={"model": model}).notes
        return [note.count for note in notes if note.code == pb.NOTE_CODE_COST_UNKNOWN]

    assert uncounted("late graph", step, step, graph) == [2]
    assert uncounted("early graph", graph, step, step) == []


def test_a_series_of_an_unknown_op_names_the_nearest(client):
    name = max(recorded_durations("mlp"), key=len)
    with pytest.raises(grpc.RpcError) as error:
        client.GetTimeSeries(selector={"model": "mlp"}, metric=pb.METRIC_OP_TIME, ops=[name + "x"])
    assert f"the nearest: {name}" in error.value.details()

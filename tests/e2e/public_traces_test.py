"""Third parties' traces, from the folder that STEPSCOPE_PUBLIC_PROFILES names.

The expected figures are those of its SOURCES.md, and of the result files beside the traces.
"""

import csv
import functools
import json
import os
from collections import Counter
from pathlib import Path

import pytest
from google.protobuf import empty_pb2, wrappers_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.e2e.harness.steps import commit, listed_steps, note_counts
from tests.support import pb

FOLDER = Path(os.environ.get("STEPSCOPE_PUBLIC_PROFILES", ""))
pytestmark = pytest.mark.skipif(Path() == FOLDER, reason="STEPSCOPE_PUBLIC_PROFILES is not set")

TRACES = sorted(
    str(path.relative_to(FOLDER))
    for pattern in ("kineto/**/*.json.gz", "xplane/*.xplane.pb", "tf-timeline/*.json")
    for path in FOLDER.glob(pattern)
)
BERT = "kineto/tracelens/h100_bert_small.json.gz"
RESNET = "kineto/tb_plugin/resnet50_num_workers_0"


def hta(name):
    return f"kineto/hta/{name}.json.gz"


@pytest.fixture(scope="module")
def pushed(cli):
    """Pushes a path to a model of its own, once, and gives the selector."""

    @functools.cache
    def pushed(path, *flags):
        model = " ".join([path, *flags])
        cli("push", "--model", model, *flags, FOLDER / path)
        return {"model": model}

    return pushed


def op_rows(client, selector, side, **fields):
    table = client.GetOpTable(selector=selector, side=side, exclude_idle=True, **fields)
    assert not table.next_page_token
    return {row.name: row for row in table.rows}


def kernel_rows(client, selector):
    table = client.GetKernelTable(selector=selector)
    assert not table.next_page_token
    return table.rows


def count_copies(client, selector):
    table = client.GetOpTable(selector=selector, side=pb.SIDE_DEVICE)
    return sum(row.occurrences for row in table.rows if row.kind == pb.OP_KIND_COPY)


def bert_results(name):
    path = FOLDER / f"kineto/tracelens/h100_bert_small.expected/{name}.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def resnet_results(line):
    lines = (FOLDER / "kineto/tb_plugin/result_check_file.txt").read_text().splitlines()
    return json.loads(lines[line - 1])["data"]


@pytest.mark.parametrize("path", TRACES)
def test_loads_alike_by_command_line_and_by_rpc(cli, client, pushed, model, path):
    selector = pushed(path)
    table = client.GetOpTable(selector=selector)
    assert any(row.occurrences and row.self_time_us for row in table.rows)
    for view in ("summary", "top", "kernels", "tensors", "steps", "tfstats", "report", "costs"):
        assert cli(view, selector["model"]), view

    trace = {"data": (FOLDER / path).read_bytes()}
    commit(client, [pb.PushRequest(source={"model": model}, trace=trace)])
    assert client.GetOpTable(selector={"model": model}) == table
    assert kernel_rows(client, {"model": model}) == kernel_rows(client, selector)


def test_the_whole_folder_loads(cli, model):
    result = cli.run("push", "--model", model, FOLDER)
    assert result.returncode == 0, result.stderr
    assert not [path for path in TRACES if path in result.stderr]


@pytest.mark.parametrize(
    ("path", "count", "time_us"),
    [
        (BERT, 60, None),
        (RESNET, 8772, None),
        (hta("alexnet"), 79, 10_692),
        (hta("amd_mi250"), 14, None),
        (hta("diff_control"), 8568, 446_813),
        (hta("nccl_data"), 2700, None),
        (hta("triton"), 1, None),
        (hta("two_ranks/rank-0"), 1154, 606_519),
        (hta("two_ranks/rank-1"), 1104, 651_026),
        ("tf-timeline/gpu_timeline_02_step_0.json", 38, None),
        ("tf-timeline/gpu_timeline_02_step_1.json", 38, None),
        ("tf-timeline/gpu_timeline_02_step_2.json", 38, None),
        ("tf-timeline/gpu_timeline_03_merged_5_runs.json", 5 * 38, None),
    ],
)
def test_each_kernel_counts_once(client, pushed, path, count, time_us):
    rows = kernel_rows(client, pushed(path))
    assert sum(row.occurrences for row in rows) == count
    if time_us:
        assert sum(row.total_time_us for row in rows) == time_us


@pytest.mark.parametrize(
    ("path", "steps"),
    [
        (RESNET, {"worker0": range(5, 11)}),
        (hta("diff_control"), {"rank-3": range(1009, 1015)}),
        (hta("nccl_data"), {"rank-0": range(4, 7)}),
        ("kineto/hta/two_ranks", {"rank-0": [551, 552], "rank-1": [551, 552]}),
    ],
)
def test_workers_and_steps(client, pushed, path, steps):
    listed = [(row.worker, row.step) for row in listed_steps(client, **pushed(path))]
    assert listed == [(worker, step) for worker in steps for step in steps[worker]]


def test_a_trace_without_markers_is_one_step(client, pushed):
    table = client.GetOpTable(selector=pushed(hta("alexnet")))
    assert table.steps == 1
    assert pb.NOTE_CODE_NO_STEP_MARKERS in note_counts(table)


def test_a_cpu_trace_has_no_device_rows(client, pushed):
    selector = pushed(hta("cpu_only"))
    assert {row.worker for row in listed_steps(client, **selector)} == {"rank-34"}
    assert not op_rows(client, selector, pb.SIDE_DEVICE)


def test_bert_op_times(client, pushed):
    rows = op_rows(client, pushed(BERT), pb.SIDE_DEVICE)
    # TraceLens charges a copy to the op that asked for it, where we give it a row.
    (copy,) = (row for row in rows.values() if row.kind == pb.OP_KIND_COPY)
    rows["aten::_local_scalar_dense"] = rows.pop(copy.name)
    expected = {row["name"]: row for row in bert_results("ops_summary")}
    assert rows.keys() == expected.keys()
    for name, row in expected.items():
        assert (rows[name].occurrences, rows[name].self_time_us) == pytest.approx(
            (int(row["Count"]), float(row["total_direct_kernel_time_sum"])), abs=0.005
        ), name


def test_bert_busy_time(client, pushed):
    selector = pushed(BERT)
    expected_us = {
        row["type"]: 1000 * float(row["time ms"]) for row in bert_results("gpu_timeline")
    }
    summary = client.GetSummary(selector=selector)
    breakdown = summary.breakdown
    assert (breakdown.compute_us, breakdown.communication_us, breakdown.copy_us) == pytest.approx(
        [expected_us[f"{name}_time"] for name in ("computation", "exposed_comm", "exposed_memcpy")],
        abs=0.005,
    )
    assert "Hopper" in summary.device_type


def test_resnet_op_times(client, pushed):
    selector = pushed(RESNET)
    host, device = (op_rows(client, selector, side) for side in (pb.SIDE_HOST, pb.SIDE_DEVICE))
    name = "aten::cudnn_convolution_backward_weight"
    (expected,) = (row for row in resnet_results(3) if row["name"] == name)
    assert {
        "calls": host[name].occurrences,
        "host_self_duration": host[name].self_time_us,
        "host_total_duration": host[name].total_time_us,
        "device_self_duration": device[name].self_time_us,
    }.items() <= expected.items()
    assert device[name].occurrences == expected["calls"]


def test_resnet_kernel_times(client, pushed):
    calls, time_us = Counter(), Counter()
    for row in kernel_rows(client, pushed(RESNET)):
        calls[row.kernel] += row.occurrences
        time_us[row.kernel] += row.total_time_us
    expected = {row[0]: (row[2], row[3]) for row in resnet_results(4)["rows"]}
    assert {kernel: (calls[kernel], time_us[kernel]) for kernel in calls} == expected


def test_collectives_are_communication(client, pushed):
    selector = pushed(hta("nccl_data"))
    kernels = [row for row in kernel_rows(client, selector) if row.kernel.startswith("ncclKernel")]
    assert sum(row.occurrences for row in kernels) == 21
    ops = op_rows(client, selector, pb.SIDE_DEVICE)
    assert {ops[row.op_name].kind for row in kernels} == {pb.OP_KIND_COMMUNICATION}


def test_one_step_of_a_trace(client, pushed):
    base, test = (
        pushed(hta(name), "--steps", "1010:1011") for name in ("compare_base", "compare_test")
    )
    rows = op_rows(client, base, pb.SIDE_HOST)
    stated_us = {"nccl:all_reduce": 67, "cudaLaunchKernel": 4, "cudaEventQuery": 4}
    assert {name: rows[name].total_time_us for name in stated_us} == stated_us

    after = op_rows(client, test, pb.SIDE_HOST)
    assert rows.keys() - after.keys() == {"nccl:all_reduce"}
    added = {name.split()[-1] for name in after.keys() - rows.keys()}
    assert added == {"AddmmBackward0", "All2All_Pooled_Req", "CatBackward0"}


def planes_of(path, device):
    """An XSpace less the planes of all other devices, cut down with no schema."""

    def values(data, number):
        fields = UnknownFieldSet(empty_pb2.Empty.FromString(data))
        return [field.data for field in fields if field.field_number == number]

    return b"".join(
        wrappers_pb2.BytesValue(value=plane).SerializeToString()
        for plane in values((FOLDER / path).read_bytes(), 1)
        if (name := values(plane, 2)[0].decode()) == device or not name.startswith("/device:")
    )


@pytest.mark.parametrize(
    ("name", "device", "events"),
    [
        ("tpu_inference_2", "/device:TPU:0", 1504),
        ("jax08_conv_mi300", "/device:GPU:0", 60),
        ("jax08_conv_mi300", "/device:GPU:5", 25),
        ("jax_te_fused_attn", "/device:GPU:0", 150),
    ],
)
def test_each_event_of_a_device_is_a_kernel_or_a_copy(client, model, name, device, events):
    selector = {"model": model}
    trace = {"data": planes_of(f"xplane/{name}.xplane.pb", device)}
    commit(client, [pb.PushRequest(source=selector, trace=trace)])
    kernels = sum(row.occurrences for row in kernel_rows(client, selector))
    assert kernels + count_copies(client, selector) == events


def test_tensorflow_gpu_kernels(client, model):
    trace = {"data": planes_of("xplane/tf2_gpu_multi_worker.xplane.pb", "/device:GPU:4")}
    commit(client, [pb.PushRequest(source={"model": model}, trace=trace)])
    rows = kernel_rows(client, {"model": model})
    assert sum(row.occurrences for row in rows) == 665
    assert sum(row.total_time_us for row in rows) == pytest.approx(14_825.385)


@pytest.mark.parametrize(
    ("name", "devices"),
    [
        ("tf2_gpu_multi_worker", {f"/device:GPU:{index}" for index in (1, 4, 6)}),
        ("tpu_inference_2", {f"/device:TPU:{index}" for index in range(4)}),
        ("jax08_conv_mi300", {f"/device:GPU:{index}" for index in range(8)}),
    ],
)
def test_devices_with_events(client, pushed, name, devices):
    selector = pushed(f"xplane/{name}.xplane.pb")
    assert op_rows(client, selector, pb.SIDE_DEVICE, group_by=pb.GROUP_BY_DEVICE).keys() == devices


@pytest.mark.parametrize(("step", "copies"), [(0, 7), (1, 6), (2, 6)])
def test_timeline_copies(client, pushed, step, copies):
    selector = pushed(f"tf-timeline/gpu_timeline_02_step_{step}.json")
    assert count_copies(client, selector) == copies


def test_five_merged_timelines(client, pushed):
    """The times are from each step's first `ts` to its last end. The fifth swaps two pids."""
    selector = pushed("tf-timeline/gpu_timeline_03_merged_5_runs.json")
    times = [step.duration_us for step in listed_steps(client, **selector)]
    assert times == [113_951, 1201, 1212, 1244, 1245]
    devices = op_rows(client, selector, pb.SIDE_HOST, group_by=pb.GROUP_BY_DEVICE)
    assert {name[-5:]: row.occurrences for name, row in devices.items()} == {
        "cpu:0": 5 * 1,
        "gpu:0": 5 * 80,
    }


@pytest.mark.parametrize("name", [RESNET, "xplane/jax08_conv_mi300.xplane.pb"])
def test_the_op_table_has_the_idle_time_of_the_summary(push, name):
    """The first waits for its loader, and the second has eight GPUs."""
    pushed = push(FOLDER / name)
    assert pushed.idle_row_us() == pytest.approx(pushed.summary.breakdown.idle_us)
    assert pushed.rows()["IDLE"].self_time_per_step_us > 2 * pushed.idle_row_us()

"""Public traces of LLM training and serving, against the figures that come with them."""

import csv
import gzip
import json
import math

import pytest

from tests.e2e.harness.kineto import PUBLIC_JOBS, needs_public_jobs
from tests.support import pb

pytestmark = needs_public_jobs
approx = pytest.approx
TRACELENS = PUBLIC_JOBS / "kineto/tracelens"


def stated_us(name, is_recompute="False"):
    lines = (TRACELENS / f"{name}.expected/gpu_timeline.csv").read_text().splitlines()
    return {
        row["type"]: 1000 * float(row["time ms"])
        for row in csv.DictReader(lines)
        if row.get("is_recompute", "False") == is_recompute
    }


def busy_us(pushed):
    parts = pushed.summary.breakdown
    return pushed.summary.steps * (parts.compute_us + parts.communication_us + parts.copy_us)


def by_rank(pushed, figure):
    values = {}
    for step in pushed.steps():
        values.setdefault(step.worker, []).append(figure(step))
    return [sum(values[worker]) / len(values[worker]) for worker in sorted(values)]


@pytest.mark.parametrize(
    "names",
    [["ddp_resnet_merged.json.gz"], ["ddp_resnet"], ["ddp_resnet_merged.json.gz", "ddp_resnet"]],
)
def test_ddp_has_four_workers(push, names):
    pushed = push(*(PUBLIC_JOBS / "ranks" / name for name in names))
    times = pushed.summary.traced_step_time
    assert (pushed.summary.workers, times.count) == (4, 12)
    assert (times.min_us, times.avg_us, times.max_us) == approx((43_400, 46_100, 49_000), abs=50)
    exposed_us = by_rank(pushed, lambda step: step.breakdown.communication_us)
    assert exposed_us == approx([13_689, 12_443, 13_260, 1128], abs=1)
    assert not pushed.ask(pb.FindStragglersResponse, "stragglers").healthy


def test_dlrm(push):
    pushed = push(PUBLIC_JOBS / "ranks/dlrm")
    assert by_rank(pushed, lambda step: step.duration_us) == approx(
        [14455, 19901, 13017, 19313, 17979, 17797, 13091, 12509], abs=1
    )
    # On rank 3, 10 us of it run beside a copy, which the source leaves out.
    assert by_rank(pushed, lambda step: step.breakdown.communication_us) == approx(
        [5537, 11056, 3217, 9440 + 10, 6550, 6211, 3289, 1580], abs=1
    )
    assert pushed.idle_row_us() == approx(pushed.summary.breakdown.idle_us)


def test_forty_optimizer_steps(push):
    pushed = push(PUBLIC_JOBS / "kineto/param/linear_unmarked.json.gz")
    assert pushed.summary.steps == 40
    assert 40 * pushed.summary.device_time_per_step_us == approx(370_983, abs=1)
    idle_us = 40 * pushed.summary.breakdown.idle_us
    assert idle_us / (idle_us + busy_us(pushed)) == approx(0.632, abs=0.001)


def test_five_optimizer_steps(push):
    summary = push(TRACELENS / "mi300_resnet18_unmarked.json.gz").summary
    assert summary.steps == 5
    # One short event follows the optimizer's last call.
    assert 5 * summary.device_time_per_step_us == approx(358_940, abs=3)


def test_vllm_on_a_b200(push):
    pushed = push(TRACELENS / "b200_vllm_tp8_rank0.json.gz")
    rows = pushed.rows().values()
    assert pushed.summary.device_time_per_step_us == approx(11_665.8, abs=0.1)
    communication_us = sum(row.self_time_us for row in rows if row.kind == pb.OP_KIND_COMMUNICATION)
    assert communication_us == approx(2141.5, abs=0.1)
    assert pushed.rows(side="host")["(profiler overhead)"].self_time_us > 1527


@pytest.mark.parametrize(
    "name", ["vllm_decode_graph", "sglang_decode_graph", "sglang_prefill", "mi300_compiled_triton"]
)
def test_busy_and_idle_time(push, name):
    pushed = push(TRACELENS / f"{name}.json.gz")
    stated = stated_us(name)
    assert busy_us(pushed) == approx(stated["busy_time"], abs=1)
    parts = pushed.summary.breakdown
    assert parts.idle_us < 1500
    if name.startswith("sglang"):
        # TraceLens takes the wait of the main stream's first kernel for idle time.
        assert parts.idle_us + parts.unknown_us == approx(stated["idle_time"], rel=0.002)
        pushed.assert_cannot_tell()
    else:
        assert parts.idle_us == approx(stated["idle_time"], abs=1)
    assert pushed.idle_row_us() == approx(pushed.summary.breakdown.idle_us)


def test_sglangs_multiplies(push):
    row = push(TRACELENS / "sglang_prefill.json.gz").rows()["aten::mm"]
    lines = (TRACELENS / "sglang_prefill.expected/ops_summary.csv").read_text().splitlines()
    stated = [each for each in csv.DictReader(lines) if each["name"] == "aten::mm"]
    assert row.occurrences == sum(int(each["Count"]) for each in stated)
    assert row.self_time_us == approx(
        sum(float(each["total_direct_kernel_time_sum"]) for each in stated), abs=1
    )


def test_ddp_with_activation_checkpointing(push):
    """TraceLens sets recomputation apart, which here hides some of the communication."""
    name = "mi300_ddp_resnet_rank0"
    pushed = push(TRACELENS / f"{name}.json.gz")
    summary, stated = pushed.summary, stated_us(name)
    again_us = stated_us(name, is_recompute="True")["computation_time"]
    exposed_us = 3 * summary.breakdown.communication_us
    assert (summary.steps, pushed.notes[pb.NOTE_CODE_LAUNCHED_BEFORE_TRACE]) == (3, 968)
    assert sum(pushed.step_times()) == approx(stated["total_time"], abs=10)
    assert 3 * summary.breakdown.compute_us == approx(stated["computation_time"] + again_us, abs=1)
    assert exposed_us + 3 * summary.communication_overlap_us == approx(
        stated["total_comm_time"], abs=1
    )
    assert 0 < stated["exposed_comm_time"] - exposed_us < again_us
    assert stated["busy_time"] < busy_us(pushed) < stated["busy_time"] + again_us


def test_mtia(push, tmp_path):
    """HolisticTraceAnalysis rounds each event inwards to whole microseconds."""
    trace = json.loads(gzip.decompress((PUBLIC_JOBS / "kineto/hta/mtia.json.gz").read_bytes()))
    for event in trace["traceEvents"]:
        if event.get("cat") == "mtia_ccp_events":
            start = math.ceil(event["ts"])
            event |= {"ts": start, "dur": max(0, math.floor(event["ts"] + event["dur"]) - start)}
    path = tmp_path / "rounded.json"
    path.write_text(json.dumps(trace))
    pushed = push(path)
    parts = pushed.parts()
    assert pushed.summary.device_type == "MTIA"
    assert (parts["compute"], parts["copy"]) == approx((7_305_596, 373_924), rel=1e-3)
    assert parts["idle"] == approx(5_648_827, rel=0.002)


def test_mtia_as_it_is(push):
    parts = push(PUBLIC_JOBS / "kineto/hta/mtia.json.gz").parts()
    assert (parts["compute"], parts["idle"]) == approx((7_305_596, 5_648_827), rel=0.003)

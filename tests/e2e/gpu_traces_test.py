"""What GPU traces lack or overstate, and what in them is communication.

Each kind of fault has a file in tests/testdata/faults, and a second input of another form.
"""

import re

import pytest

from tests.e2e.harness.kineto import FAULTS, MI300X, KinetoTrace
from tests.support import pb

approx = pytest.approx


def amd(**header):
    return KinetoTrace(MI300X, call="hipLaunchKernel", **header)


def ranks_that_wait(wait):
    """4 ranks with 6 steps of 10 ms. Rank 3 computes for 8 ms and the others for 4."""
    ranks = []
    for rank in range(4):
        trace = amd(distributedInfo={"rank": rank})
        compute_us = 8000 if rank == 3 else 4000
        for step in range(6):
            at = 10_000 * step
            trace.step(step, at, 10_000)
            trace.launch("aten::mm", at + 10, "Cijk_Ailk", at + 100, compute_us)
            wait(trace, at, at + 100 + compute_us, 9900 - compute_us)
        ranks.append(trace)
    return ranks


def by_launcher(trace, at, start, duration):
    trace.launch("_c10d_functional::all_gather_into_tensor", at + 30, "ring", start, duration)


def by_metadata(trace, at, start, duration):
    replay = trace.call(at + 30, name="hipGraphLaunch")
    trace.kernel("ring", start, duration, replay, {"Collective name": "allreduce"})


def by_name(trace, at, start, duration):
    replay = trace.call(at + 30, name="hipGraphLaunch")
    trace.kernel("void aiter::cross_device_reduce_2stage<half>(int)", start, duration, replay)


def by_mangled_name(trace, at, start, duration):
    replay = trace.call(at + 30, name="hipGraphLaunch")
    trace.kernel("_ZN5aiter26cross_device_reduce_1stageIDF16bLi8EEEvPv", start, duration, replay)


def by_fused_name(trace, at, start, duration):
    replay = trace.call(at + 30, name="hipGraphLaunch")
    trace.kernel("flashinfer::allreduce_fusion_kernel_oneshot<8>(P)", start, duration, replay)


def on_the_host(trace, _at, start, duration):
    trace.op("c10d::allreduce_", start, 5)
    trace.range("mpi:all_reduce", start, duration, tid=77)


@pytest.mark.parametrize(
    "wait", [by_launcher, by_metadata, by_name, by_mangled_name, by_fused_name, on_the_host]
)
def test_waiting_for_a_slow_rank_is_communication(push, wait):
    pushed = push(*ranks_that_wait(wait))
    assert pushed.parts() == approx({"compute": 5000, "communication": 4900, "idle": 100})
    assert pushed.idle_row_us() == approx(100)
    assert pushed.stragglers() == approx({"rank-3": 8100 / 4100 - 1})
    assert pushed.findings() == [pb.FINDING_KIND_STRAGGLER]


@pytest.mark.parametrize(
    ("case", "communication_us", "slow", "slowdown"),
    [
        ("custom_allreduce", 4940, "rank-2", 0.98),
        ("xccl", 4850, "rank-1", 0.96),
        ("host_barrier", 4900, "rank-1", 0.98),
        ("host_wait_accused", 5200, "rank-0", 0.98),
    ],
)
def test_the_recorded_waits(push, case, communication_us, slow, slowdown):
    pushed = push(FAULTS / case)
    assert pushed.parts()["communication"] == approx(communication_us, abs=50)
    assert pushed.stragglers() == approx({slow: slowdown}, abs=0.01)
    assert pushed.findings() == [pb.FINDING_KIND_STRAGGLER]


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("symm_mem::fused_all_gather_matmul", "nvjet_tst"),
        ("aten::index", "small_gather_kernel"),
        ("triton_poi_fused_all_reduce_mul_0", "triton_poi_fused_all_reduce_mul_0"),
    ],
)
def test_compute_that_is_named_after_a_collective(push, op, kernel):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.launch(op, 10, kernel, 100, 900)
    assert push(trace).parts() == {"compute": 900, "idle": 100}


def test_handing_a_collective_to_the_device_is_no_wait(push):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.op("c10d::allgather_", 0, 500)
    trace.range("hccl:allgather", 490, 200)
    trace.launch("aten::mm", 800, "gemm", 900, 100)
    assert push(trace).parts() == {"compute": 100, "idle": 900}


@pytest.mark.parametrize("name", ["gloo:recv", "gloo:all_gather"])
def test_a_helper_threads_collective_is_no_wait(push, name):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.op("c10d::allgather_", 0, 5, tid=50)
    trace.range(name, 10, 990, tid=51)
    trace.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 300)
    trace.launch("aten::mm", 700, "gemm", 750, 250)
    assert push(trace).parts() == {"compute": 250, "input": 300, "idle": 450}


def test_a_copy_that_overruns_its_stream(push):
    pushed = push(FAULTS / "overrun.json")
    assert pushed.step_times() == [1000] * 4
    assert pushed.parts() == {"compute": 900, "copy": 10, "idle": 90}
    assert (pushed.notes, pushed.findings()) == ({pb.NOTE_CODE_DURATION_CUT: 1}, [])


def test_small_overlaps_are_normal(push):
    pushed = push(FAULTS / "overrun_control.json")
    assert (pushed.summary.device_time_per_step_us, pushed.notes) == (906, {})


@pytest.mark.parametrize(("stream", "is_cut"), [(7, True), (8, False)])
def test_only_its_own_stream_shows_that_a_kernel_overruns(push, stream, is_cut):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.launch("aten::conv", 10, "conv", 100, 90_000, stream=stream)
    trace.launch("aten::mm", 30, "gemm", 400, 600)
    pushed = push(trace)
    assert pushed.rows()["aten::conv"].self_time_us == (300 if is_cut else 90_000)
    assert (pb.NOTE_CODE_DURATION_CUT in pushed.notes) == is_cut


def test_lost_kernels_are_not_idle(push):
    pushed = push(FAULTS / "lost_kernels.json")
    assert pushed.notes == {pb.NOTE_CODE_TRACE_INCOMPLETE: 8}
    parts = pushed.parts()
    assert parts["compute"] == 500
    assert parts["idle"] <= 100
    assert pushed.idle_row_us() == approx(parts["idle"])
    pushed.assert_cannot_tell()


@pytest.mark.parametrize("beside", ["copy_kernel", "ncclDevKernel_AllReduce"])
def test_a_kernel_on_another_stream_does_not_bound_a_lost_one(push, beside):
    trace = KinetoTrace()
    for at in range(0, 6000, 1000):
        trace.step(at, at, 1000)
        trace.launch("aten::relu", at, "relu", at + 10, 40)
        trace.call(at + 20)
        trace.launch(
            "aten::other", at + 30, beside, at + 50, 900 if "nccl" in beside else 10, stream=9
        )
        trace.launch("aten::relu", at + 40, "relu", at + 950, 50)
    pushed = push(trace)
    assert pushed.parts()["idle"] == 10
    pushed.assert_cannot_tell()


@pytest.mark.parametrize("whole_steps", [(0, 1), (0, 5)])
def test_a_buffer_that_filled_or_was_lost(push, whole_steps):
    """The other steps have only ops, with neither calls nor kernels."""
    trace = amd()
    for step in range(6):
        at = 1000 * step
        trace.step(step, at, 1000)
        if step in whole_steps:
            trace.launch("aten::mm", at, "Cijk", at + 100, 900)
        else:
            trace.op("aten::mm", at)
    pushed = push(trace)
    assert pushed.notes == {pb.NOTE_CODE_TRACE_INCOMPLETE: 4}
    parts = pushed.parts()
    assert (parts["compute"], parts["idle"] + parts["unknown"]) == approx((300, 700))
    assert parts["idle"] <= 200 / 6 + 1e-6
    pushed.assert_cannot_tell()


def test_launches_that_a_graph_captures_are_not_lost(push):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.call(10, name="cudaStreamBeginCapture")
    trace.call(20)
    trace.call(30, name="cudaStreamEndCapture")
    trace.kernel("add", 100, 900, trace.call(40, name="cudaGraphLaunch"))
    pushed = push(trace)
    assert (pushed.notes, pushed.parts()) == ({}, {"compute": 900, "idle": 100})


def profiled_on_the_cpu_alone():
    trace = KinetoTrace(None)
    for step in range(4):
        trace.step(step, 1000 * step, 1000)
        trace.op("aten::miopen_convolution", 1000 * step + 10)
    return trace


@pytest.mark.parametrize(
    "source",
    [
        FAULTS / "lost_all_kernels.json",
        FAULTS / "ort_cuda_no_kernels.json",
        profiled_on_the_cpu_alone(),
    ],
    ids=["cupti", "onnx-runtime", "no-activity"],
)
def test_a_gpu_job_without_gpu_events(push, source):
    pushed = push(source)
    assert "GPU" in pushed.summary.device_type
    assert pushed.notes[pb.NOTE_CODE_DEVICE_NOT_RECORDED] == pushed.summary.steps
    assert pushed.parts().keys() == {"unknown"}
    pushed.assert_cannot_tell()


def test_a_cpu_job_on_a_machine_with_a_gpu(push):
    trace = KinetoTrace()
    trace.step(1, 0, 1000)
    trace.op("aten::mm", 0, 900)
    trace.call(950, name="cudaDeviceSynchronize")
    pushed = push(trace)
    assert (pushed.summary.device_type, pushed.notes) == ("CPU", {})


def test_kernels_from_before_the_trace(push):
    pushed = push(FAULTS / "backlog.json")
    assert (pushed.summary.device_time_per_step_us, pushed.step_times()) == (1000, [1000])
    assert pushed.notes == {pb.NOTE_CODE_LAUNCHED_BEFORE_TRACE: 2}


def test_kernels_from_before_keep_the_device_busy_and_leave_the_hosts_pace(push):
    trace = amd()
    trace.kernel("ncclDevKernel_Generic", 0, 300, correlation=5)
    trace.step(1, 0, 1000)
    trace.launch("aten::mm", 10, "Cijk", 300, 200)
    pushed = push(trace)
    assert pushed.parts() == {"compute": 200, "communication": 300, "idle": 500}
    assert pushed.rows().keys() == {"aten::mm", "IDLE"}


def test_a_first_kernel_that_waited_shows_a_busy_device(push):
    trace = amd()
    trace.step(1, 0, 100)
    trace.launch("aten::fill_", 0, "fill", 10, 10, stream=2)
    trace.launch("aten::mm", 10, "Cijk", 8000, 2000)
    pushed = push(trace)
    assert pushed.parts() == {"compute": 2010, "idle": 10, "unknown": 7980}
    assert pushed.notes == {pb.NOTE_CODE_QUEUED_UNSEEN: 1}
    pushed.assert_cannot_tell()


def test_the_profilers_own_work_is_no_part_of_an_op(push):
    trace = KinetoTrace()
    trace.step(1, 0, 2000)
    trace.op("aten::copy_", 0, 1600)
    trace.kernel("copy", 1700, 100, trace.call(10, 1550))
    trace.add("overhead", "Activity Buffer Request", 20, 1500, pid=-1, tid=0)
    rows = push(trace).rows(side="host")
    assert {name: rows[name].self_time_us for name in rows.keys() - {"IDLE"}} == {
        "aten::copy_": 50,
        "cudaLaunchKernel": 50,
        "(profiler overhead)": 1500,
    }


def unmarked_with_a_gap():
    trace = amd()
    trace.launch("aten::mm", 0, "Cijk", 500, 1000)
    trace.launch("aten::mm", 1700, "Cijk", 1750, 1000)
    trace.op("aten::item", 2800, 1200)
    return trace


@pytest.mark.parametrize(
    ("source", "idle_us"), [(FAULTS / "unmarked_idle.json", 0), (unmarked_with_a_gap(), 250)]
)
def test_without_markers_every_command_has_one_idle_time(push, cli, model, source, idle_us):
    pushed = push(source)
    (step,) = cli.reply(pb.ListStepsResponse, "steps", model).steps
    assert pushed.summary.breakdown.idle_us == idle_us
    assert (pushed.idle_row_us(), step.breakdown.idle_us) == (idle_us, idle_us)
    assert "first event or after its last is unknown" in " ".join(cli("top", model).split())
    assert pb.FINDING_KIND_IDLE_DEVICE not in pushed.findings()


def test_top_gives_the_idle_time_of_the_summary(push, cli, model):
    """Each of two GPUs computes for 300 us, waits 400 for the loader, and is idle for 300."""
    trace = KinetoTrace()
    for step in range(3):
        at = 1000 * step
        trace.step(step, at, 1000)
        trace.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 400)
        for trace.device_id in (0, 1):
            trace.launch("aten::mm", at + 410 + 10 * trace.device_id, "gemm", at + 500, 300)
    pushed = push(trace)
    assert pushed.parts() == {"compute": 300, "input": 400, "idle": 300}
    row = pushed.rows()["IDLE"]
    assert (row.self_time_per_step_us, row.waiting_time_per_step_us, row.devices) == (1400, 800, 2)
    text = cli("top", model, "--side", "device")
    assert re.search(r"device +800\S* us .* waiting for data\ndevice +600\S* us .* IDLE\n", text)
    assert re.search(r"add up 2 accelerators. On average each is idle for 300\S* us a step", text)


def test_workers_with_unlike_gpus_wait_for_no_data(push):
    """One GPU is idle for 100 us, and each of three others for 600."""
    traces = []
    for rank, (gpus, compute_us) in enumerate([(1, 700), (3, 200)]):
        trace = KinetoTrace(distributedInfo={"rank": rank})
        trace.step(0, 0, 1000)
        for trace.device_id in range(gpus):
            at = 20 * trace.device_id
            trace.launch("aten::mm", at, "gemm", 100, compute_us)
            trace.launch("nccl:all_reduce", at + 10, "ncclKernel_AllReduce", 800, 200)
        traces.append(trace)
    pushed = push(*traces)
    row = pushed.rows()["IDLE"]
    assert (row.self_time_per_step_us, row.waiting_time_per_step_us) == ((100 + 3 * 600) / 2, 0)
    # Their mean is a whole number, but no step has two.
    assert not row.HasField("devices")
    assert "whose number varies" in pushed.cli("top", pushed.model)


def test_mtia(push):
    pushed = push(FAULTS / "mtia.json")
    assert (pushed.summary.device_type, pushed.parts()) == ("MTIA", {"compute": 300, "idle": 700})


def on_another_accelerator(call_category, call, category):
    trace = KinetoTrace(None)
    for step in range(4):
        at = 1000 * step
        trace.step(step, at, 1000)
        trace.op("aten::mm", at, 990)
        correlation = trace.call(at + 10, name=call, category=call_category)
        trace.kernel("gemm", at + 100, 300, correlation, category=category)
    return trace


@pytest.mark.parametrize(
    ("spelling", "device_type"),
    [
        (("xpu_runtime", "urEnqueueKernelLaunch", "kernel"), "GPU"),
        (("hpu_op", "synLaunch", "hpu_op"), "HPU"),
    ],
)
def test_other_accelerators(push, spelling, device_type):
    pushed = push(on_another_accelerator(*spelling))
    assert (pushed.summary.device_type, pushed.notes) == (device_type, {})
    assert pushed.parts() == {"compute": 300, "idle": 700}
    assert pushed.rows()["aten::mm"].self_time_per_step_us == 300


def test_an_unknown_category_on_a_device(push):
    pushed = push(on_another_accelerator("npu_runtime", "aclrtSubmit", "npu_task"))
    assert pushed.summary.device_type == "Accelerator"
    assert pushed.notes == {pb.NOTE_CODE_UNKNOWN_DEVICE_EVENTS: 4}
    assert pushed.parts() == {"unknown": 300, "idle": 700}


def test_onnx_runtime_on_a_cpu_is_still_a_cpu_job(push, tmp_path):
    text = (FAULTS / "ort_cuda_no_kernels.json").read_text().replace("CUDAExec", "CPUExec")
    path = tmp_path / "cpu.json"
    path.write_text(text)
    pushed = push(path)
    assert (pushed.summary.device_type, pushed.parts()) == ("CPU", {"compute": 100, "idle": 9900})

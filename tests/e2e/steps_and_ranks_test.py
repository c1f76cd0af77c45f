"""Files that merge ranks, and traces whose steps are not PyTorch's own markers."""

import json

import pytest

from tests.e2e.harness.kineto import FAULTS, MI300X, KinetoTrace
from tests.e2e.harness.programs import error_line
from tests.support import pb


def rank_trace(rank):
    """3 steps of 1,000 us, with a kernel of 100 us times the rank plus 1."""
    trace = KinetoTrace(MI300X, call="hipLaunchKernel", pid=700 + rank)
    for step in range(3):
        trace.step(step, 1000 * step, 1000)
        trace.launch("aten::mm", 1000 * step + 10, "Cijk", 1000 * step + 100, 100 * (rank + 1))
    return trace


def tagged(event, rank):
    return {**event, "args": {**event["args"], "rank": rank}}


def labelled(event, rank):
    return {**event, "pid": f"rank {rank} {event['pid']}"}


def suffixed(event, rank):
    return {**event, "pid": f"{event['pid']}_rank{rank}"}


def merged(mark, path, ranks=3):
    events = [mark(event, rank) for rank in range(ranks) for event in rank_trace(rank).events]
    path.write_text(json.dumps({"traceEvents": sorted(events, key=lambda event: event["ts"])}))
    return path


def compute_by_worker(pushed):
    times = {}
    for step in pushed.steps():
        times.setdefault(step.worker, []).append(step.breakdown.compute_us)
    return times


THREE_RANKS = {f"rank-{rank}": [100 * (rank + 1)] * 3 for rank in range(3)}


def test_processes_that_were_joined_end_to_end(push):
    pushed = push(FAULTS / "merged_steps.json")
    assert list(compute_by_worker(pushed).values()) == [[900] * 3] * 2
    assert pushed.step_times() == [1000] * 6


@pytest.mark.parametrize("mark", [tagged, labelled, suffixed])
def test_a_merged_file_has_a_worker_for_each_rank(push, tmp_path, mark):
    path = merged(mark, tmp_path / "all.json")
    assert compute_by_worker(push(path)) == THREE_RANKS
    assert compute_by_worker(push(path)) == THREE_RANKS


def test_a_merged_copy_is_passed_over(push):
    pushed = push(FAULTS / "merged_ranks")
    assert (pushed.summary.steps, pushed.summary.device_time_per_step_us) == (2, 900)
    assert pushed.rows()["aten::mm"].occurrences == 2
    assert "as copies of others: merged-42.trace.json" in pushed.output


def test_a_merged_file_adds_only_the_ranks_that_lack_their_own(push, tmp_path):
    merged(tagged, tmp_path / "all.json")
    for rank in (0, 2):
        rank_trace(rank).write(tmp_path / f"job-TP-{rank}.trace.json")
    assert compute_by_worker(push(tmp_path)) == THREE_RANKS


@pytest.mark.parametrize("order", [list, reversed])
def test_markers_under_another_pid_make_no_worker(push, order):
    trace = rank_trace(0)
    for event in trace.events:
        if event["name"].startswith("ProfilerStep"):
            event["pid"] = 9
    trace.events = list(order(trace.events))
    assert compute_by_worker(push(trace)) == {"default": [100] * 3}


def test_ranges_under_another_pid_make_no_worker(push):
    trace = rank_trace(0)
    for i in (0, 5):
        trace.events.insert(i, trace.range("load_batch", 200 * i, 50, pid=9))
        trace.events.pop()
    assert compute_by_worker(push(trace)) == {"default": [100] * 3}


def test_ranks_that_each_have_one_pid(push, tmp_path):
    path = merged(lambda event, rank: {**event, "pid": rank}, tmp_path / "all.json")
    assert list(compute_by_worker(push(path)).values()) == list(THREE_RANKS.values())


@pytest.mark.parametrize("pid", [{}, {"pid": 1}])
def test_a_mixture_that_cannot_be_parted_is_refused(cli, model, tmp_path, pid):
    path = merged(lambda event, _: event | pid, tmp_path / "all.json")
    assert "push the ranks' own files" in error_line(cli.run("push", "--model", model, path))


def test_one_request_cannot_hold_several_workers(client, model, tmp_path):
    data = merged(tagged, tmp_path / "all.json").read_bytes()
    (reply,) = client.push_all([pb.PushRequest(source={"model": model}, trace={"data": data})])
    assert reply.outcome == pb.OUTCOME_REJECTED
    assert "stepscope push" in reply.reason


def loop(*names):
    """4 rounds of 1,000 us in ranges with these names, the outermost first."""
    trace = KinetoTrace(MI300X, call="hipLaunchKernel")
    for at in range(0, 4000, 1000):
        for depth, name in enumerate(names):
            trace.range(name.format(at // 1000), at + depth, 1000 - 2 * depth)
        trace.launch("aten::mm", at + 10, "Cijk", at + 100, 800)
    return trace


@pytest.mark.parametrize(
    ("source", "steps"),
    [
        (FAULTS / "serving_steps.json", 6),
        (loop("step[DECODE bs={}]"), 4),
        (loop("execute_new_{}_cached_3", "execute_context_1(8)_generation_0(0)"), 4),
    ],
)
def test_an_engines_iterations_are_steps(push, source, steps):
    pushed = push(source)
    assert pushed.step_times() == [1000] * steps
    assert pushed.notes == {pb.NOTE_CODE_STEPS_FROM_ITERATIONS: 1}


def test_the_time_between_iterations_is_the_steps(push):
    trace = KinetoTrace()
    for at in range(0, 9000, 3000):
        trace.range("step[DECODE bs=8]", at, 1000)
        trace.launch("aten::mm", at + 10, "gemm", at + 100, 800)
    pushed = push(trace)
    assert pushed.step_times() == [3000, 3000, 1000]
    assert pushed.findings() == [pb.FINDING_KIND_IDLE_DEVICE]


def backward(trace, start, nodes):
    for node in range(nodes):
        trace.op("autograd::engine::evaluate_function: MmBackward0", start + 20 * node, 15)


@pytest.mark.parametrize("optimizers", [["SGD"], ["Muon", "AdamW"], ["SGD", "SGD"]])
def test_a_step_ends_with_its_optimizers(push, optimizers):
    """Steps of 1,000 us, with two backward passes each, lie between start-up and an evaluation."""
    trace = KinetoTrace()
    trace.launch("aten::normal_", -90_000, "fill", -80_000, 5000)
    for at in range(0, 5000, 1000):
        trace.launch("aten::mm", at, "gemm", at + 20, 700)
        backward(trace, at + 100, 1)
        backward(trace, at + 300, 1)
        for i, name in enumerate(reversed(optimizers)):
            trace.range(f"Optimizer.step#{name}.step", at + 950 - 60 * i, 50)
    trace.launch("aten::mm", 5500, "gemm", 5600, 9000)
    pushed = push(trace)
    assert (pushed.step_times(), pushed.summary.device_time_per_step_us) == ([1000] * 5, 700)
    assert pushed.notes == {pb.NOTE_CODE_STEPS_FROM_OPTIMIZER: 1}


def test_two_optimizers_of_one_class_that_take_turns(push):
    trace = KinetoTrace(None)
    for at in range(0, 4000, 1000):
        for start, nodes in [(0, 2), (600, 5)]:
            backward(trace, at + start, nodes)
            trace.range("Optimizer.step#Adam.step", at + start + 350, 50)
    assert push(trace).step_times() == [1000] * 4


def test_the_first_step_keeps_its_forward_pass_where_later_ones_have_two(push):
    """A test of the model follows each update."""
    trace = KinetoTrace()
    trace.launch("aten::normal_", -90_000, "fill", -80_000, 5000)
    for at in range(0, 3000, 1000):
        for start in (at, at + 600):
            trace.launch("aten::mm", start, "gemm", start + 20, 100)
        backward(trace, at + 200, 1)
        trace.range("Optimizer.step#SGD.step", at + 450, 50)
    pushed = push(trace)
    assert pushed.step_times() == [500, 1000, 1000]
    assert pushed.rows()["aten::mm"].occurrences == 5


def test_optimizers_within_the_backward_pass_end_no_step(push):
    trace = KinetoTrace(None)
    backward(trace, 0, 6)
    for node in range(6):
        trace.range("Optimizer.step#Adam.step", 20 * node + 1, 10)
    assert push(trace).notes == {pb.NOTE_CODE_NO_STEP_MARKERS: 1}


def test_a_range_around_the_optimizer_makes_no_wait_look_busy(push):
    trace = KinetoTrace(None)
    for at in range(0, 4000, 1000):
        trace.range("train_step", at, 1000)
        backward(trace, at, 1)
        trace.range("Optimizer.step#SGD.step", at + 50, 50)
    pushed = push(trace)
    assert pushed.step_times() == [100, 1000, 1000, 1000]
    assert pushed.parts()["compute"] == 65


@pytest.mark.parametrize("after", [2, 5])
@pytest.mark.parametrize("host_us", [1000, 100])
def test_an_evaluation_is_in_no_step(push, after, host_us):
    """Kernels of 1,000 us follow each other. A host that takes 100 us for each runs ahead."""
    trace = KinetoTrace()
    batches = [*range(after + 1), *[None] * 40, *range(after + 1, 6)]
    for i, step in enumerate(batches):
        if step is not None:
            trace.step(step, host_us * i, host_us)
        trace.launch("aten::mm", host_us * i, "gemm", 1000 * i + 10, 990)
    pushed = push(trace)
    assert pushed.step_times() == [1000] * 6
    assert pushed.parts() == {"compute": 990, "idle": 10}
    assert pushed.rows()["aten::mm"].occurrences == 6
    assert pushed.notes == {pb.NOTE_CODE_OUTSIDE_STEPS: 3 * 40}


@pytest.mark.parametrize("has_range", [False, True])
@pytest.mark.parametrize(("steps", "every"), [(6, 2), (6, 3), (20, 4)])
def test_an_evaluation_that_comes_again_is_in_no_step(push, steps, every, has_range):
    trace, at = KinetoTrace(None), 0
    for step in range(1, steps + 1):
        trace.step(step, at, 1000)
        trace.op("aten::mm", at, 900)
        at += 1000
        if step % every == 0:
            if has_range:
                trace.range("evaluate", at, 5000)
            for batch in range(5):
                trace.op("aten::mm", at + 1000 * batch, 300)
            at += 5000
    pushed = push(trace)
    assert pushed.step_times() == [1000] * steps
    assert pushed.rows(side="host")["aten::mm"].occurrences == steps
    assert pushed.notes == {pb.NOTE_CODE_OUTSIDE_STEPS: steps // every * (5 + has_range)}


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("Optimizer.step#Muon.step", "aten::mm"),
        ("average_weights", "aten::add_"),
        ("refill", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
    ],
)
def test_the_loops_own_work_after_every_third_step_is_part_of_it(push, name, op):
    trace = KinetoTrace(None)
    for step, at in enumerate([0, 1000, 2000, 8000, 9000, 10_000]):
        trace.step(step, at, 1000)
        trace.op(op, at, 900)
    for at in (3000, 11_000):
        trace.range(name, at, 5000)
        for tensor in range(50):
            trace.op(op, at + 100 * tensor, 90)
    assert push(trace).step_times() == [1000, 1000, 6000] * 2


def test_an_evaluation_that_waits_for_data_does_not_make_the_steps_input_bound(push):
    trace = KinetoTrace()
    for step, at in enumerate([0, 1000, 2000, 50_000, 51_000, 52_000]):
        trace.step(step, at, 1000)
        trace.launch("aten::mm", at, "gemm", at + 10, 990)
    for at in range(3000, 50_000, 1000):
        trace.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 900)
        trace.launch("aten::mm", at + 900, "gemm", at + 910, 90)
    pushed = push(trace)
    assert pushed.parts() == {"compute": 990, "idle": 10}
    assert pb.FINDING_KIND_INPUT_BOUND not in pushed.findings()


def test_a_step_marker_names_any_range(push):
    trace = loop("request_{}", "decode")
    trace.step(1, 0, 4000)
    pushed = push("--step-marker", r"^request_\d", trace)
    assert pushed.step_times() == [1000] * 4
    assert pushed.rows(side="host")["decode"].occurrences == 4


@pytest.mark.parametrize(
    ("pattern", "case", "status", "cause"),
    [
        ("nowhere", "serving_steps.json", 1, "nowhere"),
        ("nowhere", "rocm_copy.xplane.pb", 1, "nowhere"),
        ("(", "serving_steps.json", 2, "--step-marker"),
        ("model_run", "ort_cuda_no_kernels.json", 1, "sets its own steps"),
    ],
)
def test_a_step_marker_that_cannot_be_used(cli, model, pattern, case, status, cause):
    result = cli.run("push", "--model", model, "--step-marker", pattern, FAULTS / case)
    assert cause in error_line(result, status)

"""Scopes, shapes, passes and sources, on traces whose right figures follow from their making."""

import collections
import gzip
import json

import grpc
import pytest

from tests.e2e.harness import folding
from tests.e2e.harness.kineto import PUBLIC_JOBS, KinetoTrace, needs_public_jobs
from tests.e2e.harness.layers import BACKWARD_US, FORWARD_US, PARTS, layered_job, layered_step
from tests.e2e.harness.programs import error_line
from tests.e2e.harness.steps import commit, note_counts, refusal
from tests.support import pb, testdata

approx = pytest.approx


def times(pushed, *flags, side="host"):
    rows = pushed.rows("--no-idle", *flags, side=side)
    return {name: row.self_time_us for name, row in rows.items()}


def scopes(pushed, *flags, **options):
    return times(pushed, "--by", "scope", "--depth", 9, *flags, **options)


def small_model():
    trace = KinetoTrace(None)
    trace.range("epoch 3", -10, 2000)
    trace.step(1, 0, 1000)
    trace.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 50)
    trace.forward("aten::stack", 10, 30, 5)
    trace.module("", 100, 300)
    trace.range("DistributedDataParallel.forward", 101, 298)
    trace.module("h/0", 110, 200)
    trace.range("attention", 120, 100)
    trace.module("h/0/q", 130, 80)
    # It makes no node, so it has the number of the next op that does.
    trace.forward("aten::to", 131, 4, 5)
    trace.forward("aten::mm", 140, 60, 5, [[2, 3], [3, 4]])
    trace.forward("aten::mm", 240, 40, 6, [[2, 4], [4, 8]])
    trace.forward("aten::sum", 410, 10, 7)
    trace.backward("SumBackward0", 500, 20, 7, tid=2)
    trace.backward("MmBackward0", 520, 100, 6, tid=2)
    trace.op(
        "aten::mm", 530, 80, {"Input Dims": [[2, 4], [4, 8]], "Input type": ["float"] * 2}, tid=2
    )
    trace.backward("MmBackward0", 620, 130, 5, tid=2)
    trace.backward("torch::autograd::AccumulateGrad", 750, 30, tid=2)
    trace.op("c10d::allreduce_", 760, 11, tid=2)
    trace.range("Optimizer.step#SGD.step", 800, 100)
    trace.op("aten::add_", 810, 70)
    return trace


def test_an_op_is_in_the_modules_and_ranges_around_its_forward_op(push):
    pushed = push(small_model())
    assert scopes(pushed) == {
        "enumerate(DataLoader)": 50,
        "h/0": 100 + 100,
        "h/0/attention": 20,
        "h/0/attention/q": 80 + 130 + 30 - 11,
        "Optimizer.step": 100,
        "(root)": 100 + 10 + 20 + 11,
    }
    assert times(pushed, "--by", "pass") == {
        "forward": 310,
        "backward": 280,
        "optimizer": 100,
        "(other)": 50,
    }
    ops = pushed.rows("--no-idle", side="host")
    assert (ops["aten::mm"].occurrences, ops["nn.Module"].self_time_us) == (3, 2 + 60 + 16)
    assert sum(scopes(pushed).values()) == sum(row.self_time_us for row in ops.values())


def test_a_layers_total_has_its_children_and_both_passes_once(push):
    pushed = push(small_model())
    row = pushed.rows("--by", "scope", "--depth", 2, side="host")["h/0"]
    assert row.total_time_us == row.self_time_us == 200 + 100 + 130 + 30 - 11
    forward = pushed.rows("--scope", "h/0", "--by", "pass", side="host")["forward"]
    assert forward.flops == 2 * (2 * 3 * 4 + 2 * 4 * 8)
    # Under half of its time has FLOPs.
    assert not row.HasField("flops")
    assert not row.HasField("p99_us")


def test_a_scope_picks_ops_before_any_grouping(push, cli):
    pushed = push(small_model())
    inside = ("--scope", "h/*/attention")
    assert times(pushed, *inside, "--by", "scope") == {"h/0/attention": 20, "h/0/attention/q": 229}
    assert times(pushed, *inside, "--by", "pass") == {"forward": 100, "backward": 149}
    assert times(pushed, *inside, "--by", "worker") == {"default": 249}
    assert times(pushed, *inside, "--by", "type")["aten::mm"] == 60
    assert pushed.rows(*inside, side="host")["aten::mm"].self_time_fraction == approx(60 / 249)
    assert "the nearest: h/0/attention/q" in error_line(
        cli.run("top", pushed.model, "--scope", "q")
    )


def test_an_op_has_a_row_and_a_rate_for_each_input_shape(push):
    pushed = push(small_model())
    rows = pushed.rows("--by", "shape", "--filter", "aten::mm", side="host")
    page = pushed.ask(pb.GetOpResponse, "op", "aten::mm").sides[0].by_shape
    for listed in (rows.values(), page):
        assert [(r.type, r.input_shapes, r.occurrences, r.gflops_per_second) for r in listed] == [
            ("aten::mm", "[[2, 4], [4, 8]]", 2, approx(2 * 128 / 120e3)),
            ("aten::mm", "[[2, 3], [3, 4]]", 1, approx(48 / 60e3)),
        ]


def test_an_optimizer_that_runs_the_model_is_not_its_scope(push):
    trace = KinetoTrace(None)
    trace.range("Optimizer.step#LBFGS.step", 0, 100)
    trace.module("fc", 10, 20)
    trace.forward("aten::mm", 11, 10, 1)
    trace.backward("MmBackward0", 40, 30, 1)
    pushed = push(trace)
    assert scopes(pushed) == {"fc": 50, "Optimizer.step": 50}
    assert times(pushed, "--by", "pass") == {"forward": 20, "backward": 30, "optimizer": 50}


def test_what_checkpointing_recomputes_is_its_own_layers_backward(push):
    trace = KinetoTrace(None)
    trace.frame("nn.Module: Block_0", 0, 50)
    trace.frame("nn.Module: Linear_0", 0, 20)
    trace.forward("aten::mm", 0, 20, 1)
    trace.frame("nn.Module: ReLU_0", 30, 10)
    trace.forward("aten::relu", 30, 10, 2)
    trace.backward("ReluBackward0", 100, 50, 2, tid=2)
    trace.frame("nn.Module: Linear_0", 110, 20, tid=2)
    # This thread's own numbers collide with the first's.
    trace.forward("aten::mm", 110, 20, 2, tid=2)
    trace.backward("MmBackward0", 160, 40, 1, tid=2)
    pushed = push(trace)
    assert scopes(pushed) == {"Block_0": 20, "Block_0/Linear_0": 80, "Block_0/ReLU_0": 40}
    assert times(pushed, "--by", "pass") == {"forward": 50, "backward": 90}


def with_frames(steps=2):
    trace = KinetoTrace(None)
    trace.frame("train.py(1): main", -500, 5000)
    trace.frame("threading.py(300): wait", -500, 5000, tid=2)
    trace.op("aten::pin_memory", 5, 1, tid=2)
    for number in range(steps):
        at = 1000 * number
        trace.step(number, at, 1000)
        trace.frame("train.py(9): augment", at + 100, 400)
        trace.frame("<built-in function sleep>", at + 110, 380)
        # A range begins in one function, and ends in another.
        trace.frame("torch/autograd/profiler.py(7): __enter__", at + 590, 20)
        trace.range("work", at + 600, 300)
        trace.frame("torch/nn/functional.py(5): relu", at + 650, 100)
        trace.op("aten::relu", at + 660, 80)
        trace.frame("torch/autograd/profiler.py(8): __exit__", at + 890, 30)
    trace.step(steps, 1000 * steps, 40)
    return trace


def test_time_in_python_belongs_to_its_function_and_is_not_idle(push):
    pushed = push(with_frames())
    rows = pushed.rows(side="host")
    assert {name: row.self_time_per_step_us for name, row in rows.items()} == {
        "train.py(9): augment": 400,
        "train.py(1): main": 1000 - 400 - 310,
        "work": 190,
        "aten::relu": 80,
        "torch/nn/functional.py(5): relu": 20,
        "torch/autograd/profiler.py(7): __enter__": 10,
        "torch/autograd/profiler.py(8): __exit__": 10,
        "aten::pin_memory": 0.5,
        "IDLE": 0,
    }
    assert times(pushed, "--by", "source") == {
        "train.py(1): main": 1200,
        "train.py(9): augment": 800,
        "(unknown)": 1,
    }


def sleepy_step(number, has_frames):
    trace = KinetoTrace(None)
    trace.step(number, 0, 1000)
    trace.module("fc", 0, 300)
    trace.forward("aten::mm", 0, 200, 1)
    if has_frames:
        trace.frame("train.py(1): main", -10, 1100)
        trace.frame("model.py(5): forward", 0, 290)
    return trace


@pytest.mark.parametrize("group_by", [pb.GROUP_BY_NAME_SCOPE, pb.GROUP_BY_TYPE])
def test_frames_change_neither_the_breakdown_nor_a_comparison(client, model, group_by):
    for run in ("plain", "captured"):
        traces = [sleepy_step(n, run == "captured" and n > 4).text().encode() for n in range(9)]
        source = {"model": model, "run": run}
        commit(client, [pb.PushRequest(source=source, trace={"data": data}) for data in traces])
        parts = client.GetSummary(selector=source).breakdown
        assert (parts.compute_us, parts.idle_us) == (200, 800)
    base = {"model": model, "run": "plain"}
    rows = client.Compare(base=base, selector=source, group_by=group_by).rows
    assert {row.name for row in rows} in ({"fc"}, {"aten::mm", "nn.Module"})
    assert max(row.self_time.change_us for row in rows) == 0


def test_a_deep_stack_around_many_steps_keeps_each_steps_own_frames(push):
    trace = KinetoTrace(None)
    for depth in range(100):
        trace.frame(f"a.py({depth}): call", depth - 200, 50_000 - 2 * depth)
    for number in range(40):
        trace.step(number, 1000 * number, 1000)
        trace.frame("model.py(1): layer", 1000 * number + 10, 100)
        trace.op("aten::relu", 1000 * number + 20, 10)
    table = push(trace).ask(pb.GetOpTableResponse, "top", "--filter", "layer")
    assert [(row.occurrences, row.self_time_us) for row in table.rows] == [(40, 40 * 90)]
    assert pb.NOTE_CODE_FRAMES_DROPPED in note_counts(table)


def test_sources_are_of_the_steps_that_have_frames(push):
    pushed = push(with_frames(steps=1), layered_step(7))
    table = pushed.ask(pb.GetOpTableResponse, "top", "--by", "source")
    rows = {row.name: row.self_time_per_step_us for row in table.rows}
    assert rows == {"train.py(1): main": 600, "train.py(9): augment": 400, "(unknown)": 1}
    assert (table.steps, note_counts(table)[pb.NOTE_CODE_NOT_RECORDED]) == (1, 1)


def test_too_many_frames_count_as_their_callers(serve, model):
    _, client = serve("--max-step-events", "400")
    trace = KinetoTrace(None)
    trace.step(0, 0, 10_000)
    trace.frame("train.py(1): main", 0, 10_000)
    trace.op("aten::relu", 9000, 100)
    for i in range(1000):
        trace.frame("train.py(5): tiny", 5 * i, 2)
    commit(client, [pb.PushRequest(source={"model": model}, trace={"data": trace.text().encode()})])
    table = client.GetOpTable(selector={"model": model}, exclude_idle=True)
    assert {r.name: r.self_time_us for r in table.rows} == {
        "train.py(1): main": 9900,
        "aten::relu": 100,
    }
    assert note_counts(table)[pb.NOTE_CODE_FRAMES_DROPPED] == 1000


def test_a_tensorflow_layer_has_its_gradients(push):
    pushed = push(testdata.FOLDER / "transformer")
    expected = collections.Counter()
    for step in testdata.steps("transformer"):
        for record in (record for lane in step.step_stats.dev_stats for record in lane.node_stats):
            name = record.node_name
            if name.removeprefix("gradients/").startswith("layer_1/"):
                way = "backward" if name.startswith("gradients/") else "forward"
                expected[way] += record.all_end_rel_micros
    assert times(pushed, "--scope", "layer_1", "--by", "pass") == approx(dict(expected), rel=1e-3)
    assert times(pushed, "--by", "scope")["layer_1"] == approx(expected.total(), rel=1e-3)


@needs_public_jobs
def test_sglang_gives_its_stated_times_by_module(push):
    pushed = push(PUBLIC_JOBS / "kineto/tracelens/sglang_prefill.json.gz")
    for module, calls, time_us in [
        ("MergedColumnParallelLinear", 36, 243_643.03),
        ("RowParallelLinear", 72, 124_930.91),
        ("QKVParallelLinear", 36, 51_295.48),
    ]:
        row = pushed.rows("--scope", f"**/{module}_*")["aten::mm"]
        assert (row.occurrences, row.self_time_us) == (calls, approx(time_us, abs=0.05))


def slowed_from(first, paths, passes=(False, True), factor=4):
    return lambda number, path, is_backward: (
        factor if number >= first and path in paths and is_backward in passes else 1
    )


@pytest.mark.parametrize(
    ("slowed", "scope", "way", "words"),
    [
        (
            slowed_from(30, PARTS[7:], [True]),
            "transformer/h/3/mlp",
            pb.PASS_BACKWARD,
            ", backward:",
        ),
        (slowed_from(30, PARTS[2:4]), "transformer/h/1", pb.PASS_UNSPECIFIED, ":"),
        (
            slowed_from(30, PARTS[::2], [False]),
            "transformer/h/*/attn",
            pb.PASS_FORWARD,
            ", forward:",
        ),
    ],
)
@pytest.mark.parametrize("folds", [False, True])
def test_a_slowdown_names_its_layer(serve, model, tmp_path, slowed, scope, way, words, folds):
    server, client = serve(store=tmp_path)
    commit(client, layered_job(model, 60, slowed))
    if folds:
        server.stop()
        folding.Store(tmp_path).fold()
        _, client = serve(store=tmp_path)
    (finding,) = client.GetFindings(selector={"model": model}).findings
    assert (finding.layer.scope, getattr(finding.layer, "pass")) == (scope, way)
    assert f"in `{scope}`{words}" in finding.message
    assert finding.kept_step_before < 30 <= finding.kept_step
    step = client.GetStep(
        selector={"model": model}, step=finding.kept_step, base_step=finding.kept_step_before
    )
    assert step.layer.scope == scope


def test_a_slower_machine_names_no_layer(client, model):
    requests = list(layered_job(model, 60))
    for request in requests[30:]:
        trace = json.loads(request.trace.data)
        for event in trace["traceEvents"]:
            event["ts"], event["dur"] = 2 * event["ts"], 2 * event["dur"]
        request.trace.data = json.dumps(trace).encode()
    commit(client, requests)
    (shift,) = client.FindShifts(selector={"model": model}).shifts
    assert shift.ops
    assert not shift.HasField("layer")


@pytest.mark.parametrize("factor", [1.1, 3])
def test_scopes_that_only_one_side_has_name_no_layer(client, model, factor):
    requests = list(layered_job(model, 60, slowed_from(30, PARTS, factor=factor)))
    for request in requests[:30]:
        trace = json.loads(request.trace.data)
        trace["traceEvents"] = [e for e in trace["traceEvents"] if "module" not in e["name"]]
        request.trace.data = json.dumps(trace).encode()
    commit(client, requests)
    (shift,) = client.FindShifts(selector={"model": model}).shifts
    assert shift.ops
    assert not shift.HasField("layer")


def test_small_shifts_around_a_slowdown_do_not_hide_its_layer(client, model):
    levels_ms = [25.5, 28, 46, 43.5, 46.5, 43.5, 46.5]
    slowed = slowed_from(200, PARTS[:1], factor=7)
    traces = list(layered_job(model, 700, slowed))
    timings = [
        {"step": n, "duration_us": 1000 * levels_ms[n // 100], "time": traces[n].time}
        for n in range(700)
    ]
    commit(client, [traces[n] for n in (0, 7, 14, 350, 380)])
    commit(client, [pb.PushRequest(source={"model": model}, timings={"steps": timings})])
    shifts = client.FindShifts(selector={"model": model}).shifts
    (shift,) = [shift for shift in shifts if shift.step == 200]
    assert (len(shifts), shift.layer.scope) == (6, PARTS[0])
    assert shift.kept_step_before < 200 <= shift.kept_step_after


def test_a_straggler_and_a_diff_name_the_layer(client, cli, model):
    for rank in range(4):
        slowed = slowed_from(0, PARTS[5:6] if rank == 2 else [])
        commit(client, layered_job(model, 12, slowed, worker=f"rank-{rank}"))
    (straggler,) = client.FindStragglers(selector={"model": model}).stragglers
    assert (straggler.worker, straggler.layer.scope) == ("rank-2", "transformer/h/2/mlp")

    sides = ("diff", model, "--worker", "rank-2", "--base-worker", "rank-0")
    first, *others = cli.reply(pb.CompareResponse, *sides, "--by", "scope", "--depth", 4).rows
    assert (first.name, first.self_time.verdict) == ("transformer/h/2/mlp", pb.VERDICT_INCREASED)
    assert first.self_time.change_us == approx(3 * (FORWARD_US + BACKWARD_US), rel=0.05)
    assert {row.self_time.verdict for row in others} == {pb.VERDICT_WITHIN_NOISE}
    rows = cli.reply(pb.CompareResponse, *sides, "--by", "pass", "--scope", "**/mlp").rows
    assert {row.name: row.self_time.change_us for row in rows} == approx(
        {"backward": 3 * BACKWARD_US, "forward": 3 * FORWARD_US}, rel=0.05
    )


def test_runs_merge_by_scope_and_pprof_has_the_frames(client, cli, model, tmp_path):
    for run in "ab":
        commit(client, layered_job(model, 3, run=run))
    table = cli.reply(
        pb.GetOpTableResponse, "top", model, "--by", "scope", "--depth", 4, "--fold-layers"
    )
    rows = {row.name: row.self_time_per_step_us for row in table.rows}
    assert rows["transformer/h/*/mlp"] == approx(4 * (FORWARD_US + BACKWARD_US), rel=0.03)
    cli("export", model, "--output", tmp_path / "profile")
    assert b"transformer/h/3/mlp/aten::mm" in gzip.decompress((tmp_path / "profile").read_bytes())


def test_endless_shapes_and_scopes_stay_within_the_limit_with_exact_totals(serve, model, tmp_path):
    limit, steps = 300, 200
    server, client = serve("--max-run-ops", str(limit), store=tmp_path)

    def request(number):
        trace = layered_step(number, tokens=number + 1)
        trace.range(f"request {number}", 1, FORWARD_US)
        return pb.PushRequest(source={"model": model}, trace={"data": trace.text().encode()})

    commit(client, map(request, range(steps)))
    server.stop()
    folding.Store(tmp_path).fold()
    _, client = serve("--max-run-ops", str(limit), store=tmp_path)

    def table(**options):
        return client.GetOpTable(selector={"model": model}, exclude_idle=True, **options)

    (multiply,) = table(name_filter="aten::mm").rows
    assert multiply.flops == len(PARTS) * 2 * 16 * 32 * sum(range(1, steps + 1))
    all_us = sum(row.self_time_us for row in table().rows)
    for group_by in (pb.GROUP_BY_SHAPE, pb.GROUP_BY_SCOPE_AND_OP):
        grouped = table(group_by=group_by)
        assert len(grouped.rows) <= limit
        assert sum(row.self_time_us for row in grouped.rows) == all_us
        assert sum(row.flops for row in grouped.rows) == multiply.flops
        assert note_counts(grouped)[pb.NOTE_CODE_CALL_LIMIT] > 0
    layers = table(group_by=pb.GROUP_BY_NAME_SCOPE, scope="transformer/h/3", scope_depth=3).rows
    assert [row.self_time_us for row in layers] == [steps * 2 * (FORWARD_US + BACKWARD_US + 4)]


def test_bad_calls_in_neutral_steps_are_refused(client, model):
    def push(calls, call):
        step = {"op": [0], "start_ps": [0], "duration_ps": [1], "call": [call]}
        steps = {"strings": ["", "a"], "ops": [{"name_string": 1}], "steps": [step], "calls": calls}
        return refusal(
            grpc.StatusCode.INVALID_ARGUMENT, client.Push, source={"model": model}, steps=steps
        )

    assert "a call is 2, but there are 1 calls" in push({"scope_string": [1]}, 2)
    assert "there are 2 strings" in push({"scope_string": [2]}, 1)
    assert "differ in length" in push({"scope_string": [1, 1], "source_string": [1]}, 1)

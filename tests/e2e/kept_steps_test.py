"""Which steps a run keeps, and that their timelines are their sources' events."""

import collections
import gzip
import json
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import grpc
import pytest

from tests.e2e.harness import folding
from tests.e2e.harness.jobs import START
from tests.e2e.harness.kineto import PUBLIC_JOBS, KinetoTrace, needs_public_jobs
from tests.e2e.harness.layers import layered_job
from tests.e2e.harness.programs import error_line
from tests.e2e.harness.steps import DAY, commit, note_counts, push_request, records, refusal
from tests.e2e.harness.stores import ask
from tests.support import pb, testdata
from tests.support.process import wait_until

approx = pytest.approx
FOLD_AT_ONCE = ("--fold-after", "1ms")


def timeline(cli, model, *flags):
    events = json.loads(cli("timeline", model, *flags))["traceEvents"]
    assert_nests(events)
    return events


def slices(events):
    return [event for event in events if event["ph"] == "X"]


def assert_nests(events):
    """As a trace viewer needs it: no negative time, and no partial overlap in a thread."""
    stacks = collections.defaultdict(list)
    for event in slices(events):
        start = round(1000 * event["ts"])
        end, stack = start + round(1000 * event["dur"]), stacks[event["tid"]]
        while stack and stack[-1] <= start:
            stack.pop()
        assert start >= 0
        assert not stack or end <= stack[-1], event
        stack.append(end)


def durations(events):
    return sorted((event["name"], round(event["dur"], 3)) for event in events)


def names(events, kind):
    return [event["args"]["name"] for event in events if event["name"] == f"{kind}_name"]


def arrows(events):
    """The names at both ends of each."""
    at = {(event["tid"], event["ts"]): event["name"] for event in slices(events)}
    ends = collections.defaultdict(list)
    for event in events:
        if event["ph"] in "sf":
            ends[event["id"]].append(at[event["tid"], event["ts"]])
    return sorted(map(tuple, ends.values()))


def kept(client, model, **selector):
    steps = client.ListKeptSteps(selector={"model": model, **selector}).steps
    return {step.step: step for step in steps}


def with_reason(steps, reason):
    return [number for number, step in steps.items() if reason in step.reasons]


def test_a_timeline_has_named_lanes_kernels_and_arrows(push, cli):
    trace = KinetoTrace()
    for number, at in enumerate([0, 100]):
        trace.step(number, at, 100)
        trace.module('a "layer"', at + 1, 50)
        trace.op("aten::mm", at + 10, 30)
        # The device lags a whole step behind.
        late = 100 + 2 * at
        trace.kernel(
            "Memset", late, 5, trace.call(at + 12, name="cudaMemsetAsync"), category="gpu_memset"
        )
        trace.kernel("gemm", late + 10, 90, trace.call(at + 20))
        trace.kernel("reduce", late + 100, 100, trace.call(at + 30), stream=9)
    events = timeline(cli, push(trace).model, "--step", 1)

    assert names(events, "process") == ["default host", "default /device:GPU:0"]
    assert names(events, "thread") == ["thread 4000", "stream 7", "stream 9"]
    assert [(event["name"], event["ts"], event["dur"]) for event in slices(events)] == [
        ('a "layer"', 0, 50),
        ("aten::mm", 9, 30),
        ("cudaMemsetAsync", 11, 4),
        ("cudaLaunchKernel", 19, 4),
        ("cudaLaunchKernel", 29, 4),
        ("Memset", 199, 5),
        ("gemm", 209, 90),
        ("reduce", 299, 100),
    ]
    assert slices(events)[-1]["args"] == {"op": "aten::mm", "scope": 'a "layer"', "pass": "forward"}
    assert arrows(events) == [
        ("cudaLaunchKernel", "gemm"),
        ("cudaLaunchKernel", "reduce"),
        ("cudaMemsetAsync", "Memset"),
    ]


@pytest.mark.parametrize("case", ["transformer", "distributed"])
def test_a_step_stats_timeline_has_its_records(client, cli, model, case):
    stats = testdata.steps(case)[2].step_stats
    commit(client, [pb.PushRequest(source={"model": model}, step_stats=stats)])
    assert durations(slices(timeline(cli, model))) == sorted(
        (record.node_name, record.all_end_rel_micros) for record in records(stats)
    )


def test_a_gpu_step_stats_has_each_kernel_once(client, cli, model):
    stats = testdata.gpu_step()
    commit(client, [pb.PushRequest(source={"model": model}, step_stats=stats)])
    events = timeline(cli, model)
    host = next(event["pid"] for event in events if event.get("args", {}).get("side") == "host")
    device_us = sum(event["dur"] for event in slices(events) if event["pid"] != host)
    table = client.GetOpTable(selector={"model": model}, side=pb.SIDE_DEVICE, exclude_idle=True)
    assert device_us == sum(row.self_time_us for row in table.rows) > 0
    assert arrows(events)


@pytest.mark.parametrize("case", ["keras_fit", "jax_mlp", "ort_convnet", "torch_convnet"])
def test_the_timelines_of_a_file_add_up_to_its_table(push, cli, case):
    pushed = push(testdata.FOLDER / case)
    totals = collections.Counter()
    for step in pushed.steps():
        for event in slices(timeline(cli, pushed.model, "--step", step.step)):
            totals[event["args"].get("op", event["name"])] += event["dur"]
    rows = pushed.rows("--no-idle", side="host")
    assert dict(totals) == approx({name: row.total_time_us for name, row in rows.items()}, abs=0.2)


@needs_public_jobs
def test_a_real_gpu_timeline_has_the_kernels_of_its_source(push, cli):
    path = PUBLIC_JOBS / "kineto/tracelens/sglang_prefill.json.gz"
    source = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    work = [event for event in source if event.get("cat") in ("kernel", "gpu_memcpy")]
    events = timeline(cli, push(path).model)
    drawn = [event for event in slices(events) if event["pid"] == 2]
    assert sorted(event["dur"] for event in drawn) == approx(
        sorted(event["dur"] for event in work), abs=0.002
    )
    assert len(arrows(events)) == len(work)


def test_a_large_timeline_comes_in_pages_and_is_gzipped_by_its_name(client, cli, model, tmp_path):
    dice = random.Random(1)
    ops = {dice.randbytes(300).hex(): 1 + op for op in range(8000)}
    commit(client, [push_request(model, ops=ops, worker=f"rank-{rank}") for rank in (10, 2)])
    first = client.GetTimeline(selector={"model": model})
    assert first.next_page_token
    cli("timeline", model, "--output", tmp_path / "step.json.gz")
    events = json.loads(gzip.decompress((tmp_path / "step.json.gz").read_bytes()))["traceEvents"]
    assert names(events, "process") == ["rank-2 host", "rank-10 host"]
    assert durations(slices(events)) == sorted(2 * list(ops.items()))

    commit(client, [push_request(model, ops=ops, worker="rank-3")])
    request = {"selector": {"model": model}, "page_token": first.next_page_token}
    assert "start again" in refusal(grpc.StatusCode.ABORTED, client.GetTimeline, **request)


def stalls(number, path, is_backward):
    return (30 if number == 11 and path.endswith("1/attn") else 1) * (1.5 if number >= 40 else 1)


@pytest.mark.parametrize("kind", folding.KINDS)
def test_a_run_keeps_a_few_steps_of_all_its_ranks_until_it_is_deleted(
    serve, cli, model, tmp_path, kind
):
    with folding.open_store(kind, tmp_path) as store:
        server, client = serve(*FOLD_AT_ONCE, store=store.location)
        for rank in range(3):
            commit(client, layered_job(model, 60, stalls, worker=f"rank-{rank}"))
            wait_until(lambda: store.waiting_workers() == 0, "a fold")
        server.stop()
        server, client = serve(*FOLD_AT_ONCE, store=store.location)
        steps = kept(client, model)
        assert len(steps) <= 8
        assert {tuple(step.workers) for step in steps.values()} == {("rank-0", "rank-1", "rank-2")}
        assert with_reason(steps, pb.KEPT_REASON_WARMUP) == [0]
        assert with_reason(steps, pb.KEPT_REASON_SLOWEST) == [11]
        assert with_reason(steps, pb.KEPT_REASON_NEWEST) == [59]
        (typical,) = with_reason(steps, pb.KEPT_REASON_TYPICAL)
        assert 0 < typical < 40 <= max(with_reason(steps, pb.KEPT_REASON_LEVEL))

        slow = client.GetStep(selector={"model": model}, step=11)
        assert (slow.base.step, slow.layer.scope) == (typical, "transformer/h/1/attn")
        assert (slow.rows[0].name, len(slow.workers)) == ("aten::mm", 3)
        assert slow.rows[0].self_time.change_us == approx(29 * 3000, rel=0.05)

        gone = next(number for number in range(60) if number not in steps)
        reply = client.GetStep(selector={"model": model}, step=gone)
        assert (len(reply.workers), reply.HasField("kept")) == (3, False)
        assert pb.NOTE_CODE_STEP_NOT_KEPT in note_counts(reply)
        own = type(cli)(server.address)
        assert f"{typical}, " in error_line(own.run("timeline", model, "--step", gone))
        assert "no step 60" in error_line(own.run("step", model, 60))
        assert names(timeline(own, model, "--step", 11, "--worker", "rank-1"), "process") == [
            "rank-1 host"
        ]

        def rows():
            sql = (
                "SELECT (SELECT COUNT(*) FROM kept_steps) + (SELECT COUNT(*) FROM kept_step_lists)"
            )
            return int(
                store.database.sql(sql)
                if store.database
                else ask(tmp_path / "stepscope.db", sql)[0][0]
            )

        assert rows() == 3 * (len(steps) - 1) + 1
        client.DeleteModel(model=model)
        wait_until(lambda: rows() == 0, "the kept steps to be purged")
        server.stop()


@pytest.mark.parametrize("flag", ["--kept-steps-age", "--retention"])
def test_kept_steps_go_with_age(serve, model, tmp_path, flag):
    server, client = serve(*FOLD_AT_ONCE, store=tmp_path)
    old = [
        push_request(model, n, ops={"a": 10 if n < 3 else 99}, time=START - 5 * DAY)
        for n in range(4)
    ]
    commit(client, [*old, push_request(model, 4, ops={"a": 50}, time=START)])
    wait_until(lambda: folding.Store(tmp_path).waiting_workers() == 0, "a fold")
    assert len(kept(client, model)) > 2
    server.stop()

    _, client = serve(flag, "2d", store=tmp_path)
    sql = "SELECT COUNT(*) FROM kept_steps"
    wait_until(lambda: ask(tmp_path / "stepscope.db", sql) == [(1,)], "old steps to be purged")
    assert list(kept(client, model)) == [4]


@pytest.mark.parametrize("limit", [0, 2000])
@pytest.mark.parametrize("is_lowered", [False, True])
def test_kept_steps_stay_within_their_bytes(serve, model, tmp_path, limit, is_lowered):
    flags = ("--kept-steps-bytes", str(limit))
    server, client = serve(*FOLD_AT_ONCE, *([] if is_lowered else flags), store=tmp_path)
    for rank in range(4):
        commit(client, layered_job(model, 60, stalls, worker=f"rank-{rank}"))
    wait_until(lambda: folding.Store(tmp_path).waiting_workers() == 0, "a fold")
    server.stop()
    _, client = serve(*flags, store=tmp_path)
    sql = "SELECT TOTAL(length(events)) FROM kept_steps"
    wait_until(lambda: ask(tmp_path / "stepscope.db", sql)[0][0] <= limit, "the bound")
    assert ask(tmp_path / "stepscope.db", sql)[0][0] >= 0.8 * limit
    assert bool(kept(client, model)) == bool(limit)


def test_a_damaged_list_costs_only_the_kept_steps(serve, model, tmp_path):
    requests = list(layered_job(model, 60, stalls))
    server, client = serve(*FOLD_AT_ONCE, store=tmp_path)
    commit(client, requests[:50])
    server.stop()
    with closing(sqlite3.connect(tmp_path / "stepscope.db")) as database, database:
        database.execute("UPDATE kept_step_lists SET data = substr(data, 3)")
    _, client = serve(*FOLD_AT_ONCE, store=tmp_path)
    commit(client, requests[50:])
    wait_until(lambda: folding.Store(tmp_path).waiting_workers() == 0, "a fold")
    assert client.FindShifts(selector={"model": model}).shifts
    steps = kept(client, model, skip_warmup=True)
    assert min(steps) >= 50
    assert ask(tmp_path / "stepscope.db", "SELECT COUNT(*) FROM kept_steps") == [(len(steps),)]


def test_a_large_jobs_slow_step_is_compared_with_its_suspect_in_it(serve, model, tmp_path):
    server, client = serve(store=tmp_path)
    for rank in range(24):
        factor = 30 if rank == 20 else 1
        job = layered_job(model, 8, lambda n, *_, f=factor: f if n == 3 else 1, worker=f"r{rank}")
        commit(client, job)
    server.stop()
    folding.Store(tmp_path).fold()
    reply = serve(store=tmp_path)[1].GetStep(selector={"model": model}, step=3)
    assert "r20" in reply.kept.workers
    assert reply.rows[0].self_time.change_us == approx(
        29 * 24_000 / len(reply.kept.workers), rel=0.05
    )


def test_a_steps_timing_and_ops_are_of_one_attempt(client, model):
    commit(client, layered_job(model, 6))
    for after_s, duration_us in [(3, 111), (50, 222)]:
        timing = {"step": 3, "duration_us": duration_us, "time": START + timedelta(seconds=after_s)}
        commit(client, [pb.PushRequest(source={"model": model}, timings={"steps": [timing]})])
    reply = client.GetStep(selector={"model": model}, step=3)
    assert (reply.kept.step, reply.workers[0].duration_us) == (3, 111)


def test_a_step_of_a_long_run_is_found_by_its_number(client, model):
    def attempt(start, numbers, duration_us):
        steps = [
            {"step": number, "duration_us": duration_us, "time": start + timedelta(seconds=i / 4)}
            for i, number in enumerate(numbers)
        ]
        return pb.PushRequest(
            source={"model": model, "start_time": start}, timings={"steps": steps}
        )

    commit(
        client,
        [
            attempt(START - DAY, range(70_000), 111),
            attempt(START - DAY / 2, range(50_000, 90_000), 222),
        ],
    )
    for number, duration_us in [(0, 111), (31_234, 111), (50_000, 222), (89_999, 222)]:
        (row,) = client.GetStep(selector={"model": model}, step=number).workers
        assert (row.step, row.duration_us) == (number, duration_us)
    refusal(grpc.StatusCode.NOT_FOUND, client.GetStep, selector={"model": model}, step=90_000)

"""Collectives across ranks, in traces whose right figures follow from how they are built."""

import json
import time

import pytest

from tests.e2e.harness.jobs import Op
from tests.e2e.harness.kineto import FAULTS, PUBLIC_JOBS, KinetoTrace, needs_public_jobs
from tests.e2e.harness.processes import Process, send
from tests.e2e.harness.steps import commit, note_counts
from tests.support import pb

approx = pytest.approx
GIB = 2**30 / 1e9


def parameters(name, ranks, elements, out=None, dtype="BFloat16", group="0", desc="dp"):
    return {
        "Collective name": name,
        "In msg nelems": elements,
        "Out msg nelems": out or elements,
        "dtype": dtype,
        "Group size": len(ranks),
        "Process Group Name": group,
        "Process Group Description": desc,
        "Process Group Ranks": str(list(ranks)),
    }


def trace_of(rank, ranks, end_us, collectives, skew_us=0, **header):
    """One step. Each collective has its kernel's args, its start and its end."""
    trace = KinetoTrace(distributedInfo={"rank": rank, "world_size": ranks, **header})
    trace.step(1, skew_us, end_us)
    busy_us = skew_us + 20
    for i, (args, start_us, until_us) in enumerate(collectives):
        at = skew_us + 20 * i
        trace.launch("aten::mm", at, "gemm", busy_us, skew_us + start_us - busy_us)
        duration_us = until_us - start_us
        kernel = "ncclDevKernel_Generic"
        trace.launch("nccl:x", at + 10, kernel, skew_us + start_us, duration_us, args=args)
        busy_us = skew_us + until_us
    return trace


def write(folder, traces):
    for rank, trace in enumerate(traces):
        trace.write(folder / "traces" / f"rank{rank}.json")
    return folder / "traces"


def collectives(pushed):
    return pushed.ask(pb.GetCollectivesResponse, "collectives")


def test_bandwidths_are_those_of_nccl_tests(push, tmp_path):
    """TraceLens gives 262.766 and 229.920 GiB/s for this all-gather."""
    ranks = range(8)
    gather = parameters("_allgather_base", ranks, 106_956_800, 8 * 106_956_800)
    reduce = parameters("allreduce", ranks, 10**6, dtype="Float")
    scatter = parameters("_reduce_scatter_base", ranks, 8 * 10**6, 10**6)
    traces = [
        trace_of(
            rank,
            8,
            12_000,
            [
                (gather, 1000 - 100 * rank, 7065.406),
                (reduce, 8000 + rank, 8107),
                (scatter, 9000, 9200),
            ],
            skew_us=10**7 * rank,
        )
        for rank in ranks
    ]
    rows = {row.kind: row for row in collectives(push(write(tmp_path, traces))).rows}
    row = rows[pb.COLLECTIVE_KIND_ALL_GATHER]
    assert (row.group, row.group_size, row.count, row.bytes) == ("dp", 8, 1, 1632.03125 * 2**20)
    assert (row.transfer_us, row.waiting_us) == approx((6065.406, 350))
    assert row.algorithm_gb_per_second / GIB == approx(262.766, abs=0.001)
    assert row.bus_gb_per_second / GIB == approx(229.920, abs=0.001)
    assert (row.last_worker, row.last_count) == ("rank-0", 1)
    row = rows[pb.COLLECTIVE_KIND_ALL_REDUCE]
    assert (row.algorithm_gb_per_second, row.bus_gb_per_second) == approx((40, 40 * 2 * 7 / 8))
    row = rows[pb.COLLECTIVE_KIND_REDUCE_SCATTER]
    assert (row.bus_gb_per_second, row.last_worker) == (approx(80 * 7 / 8), "")


def test_groups_of_one_name_are_kept_apart(push, tmp_path):
    def own(rank):
        pair = range(rank // 2 * 2, rank // 2 * 2 + 2)
        args = parameters("allreduce", pair, 1000, group="7", desc="tp")
        return [(args, 500 + 50 * (rank % 2), 650 if rank < 2 else 950)]

    reply = collectives(push(write(tmp_path, [trace_of(r, 4, 1000, own(r)) for r in range(4)])))
    assert [
        (row.group, row.transfer_us, row.waiting_us, row.last_worker) for row in reply.rows
    ] == [
        ("tp of rank-2", 400, 25, "rank-3"),
        ("tp of rank-0", 100, 25, "rank-1"),
    ]


@pytest.mark.parametrize("has_sequences", [False, True])
def test_a_lost_kernel_shifts_no_later_match(push, tmp_path, has_sequences):
    ends_us = [1000, 2300, 3100, 4900, 6000, 7700]

    def own(rank):
        args = parameters("allreduce", range(3), 1000)
        return [
            (args | ({"Seq": i} if has_sequences else {}), end - 100 - 10 * i - 200 * rank, end)
            for i, end in enumerate(ends_us)
            if (rank, i) != (1, 1)
        ]

    traces = [trace_of(rank, 3, 8000, own(rank), skew_us=777 * rank) for rank in range(3)]
    reply = collectives(push(write(tmp_path, traces)))
    [row] = reply.rows
    assert (row.count, row.last_worker, row.last_count) == (6, "rank-0", 5)
    assert (row.transfer_us, row.waiting_us) == approx((100 + 10 * (0 + 2 + 3 + 4 + 5) / 5, 200))
    assert note_counts(reply) == {pb.NOTE_CODE_COLLECTIVES_UNMATCHED: 1}


def test_gloo_has_its_sizes_from_shapes(push, tmp_path):
    def trace(rank):
        groups = [{"pg_name": "0", "pg_size": 2, "ranks": [0, 1]}]
        own = KinetoTrace(
            None, distributedInfo={"rank": rank, "world_size": 2, "pg_config": groups}
        )
        own.step(1, 0, 1000)
        own.op("aten::mm", 0, 300 + 200 * rank)
        own.op("c10d::allgather_", 300 + 200 * rank)
        shapes = {"Input Dims": [[10, 25]], "Input type": ["float"]}
        own.add(
            "user_annotation", "gloo:all_gather", 310 + 200 * rank, 300 - 200 * rank, shapes, tid=9
        )
        return own

    [row] = collectives(push(write(tmp_path, [trace(0), trace(1)]))).rows
    assert (row.bytes, row.transfer_us, row.waiting_us, row.last_worker) == (
        2000,
        100,
        100,
        "rank-1",
    )
    assert row.bus_gb_per_second == approx(0.01)


def test_one_ranks_trace_is_not_split(push):
    reply = collectives(push(FAULTS / "late_rank/rank0.json"))
    assert [row.HasField("transfer_us") for row in reply.rows] == [False]
    assert "cannot be told" in reply.message


@pytest.mark.parametrize(
    ("name", "worker", "count"), [("late_rank", "rank-3", 15), ("one_step_ranks", "rank-5", 1)]
)
def test_a_rank_that_always_comes_last_is_a_straggler(push, name, worker, count):
    pushed = push(FAULTS / name)
    [straggler] = pushed.ask(pb.FindStragglersResponse, "stragglers").stragglers
    assert (straggler.worker, straggler.last_count, straggler.collectives) == (worker, count, count)
    reply = pushed.ask(pb.GetFindingsResponse, "doctor")
    findings = {each.kind: each.worker for each in reply.findings}
    assert findings[pb.FINDING_KIND_STRAGGLER] == worker
    assert pb.FINDING_KIND_EXPOSED_COMMUNICATION not in findings
    assert sum("first trace" in note.message for note in reply.notes) == (count == 1)


@pytest.mark.parametrize("steps", [1, 3])
def test_of_two_ranks_one_step_cannot_show_what_is_noise(client, model, steps):
    requests = job_requests(
        model, steps, 1, lambda n, rank: 100_000 * (1 + rank) + noise_us(n, 0), lambda _: 5000, 2
    )
    commit(client, [each for each in requests if each.HasField("steps")])
    reply = client.FindStragglers(selector={"model": model})
    assert [each.worker for each in reply.stragglers] == ["rank-1"] * (steps > 1)
    if steps == 1:
        assert reply.message.startswith("Cannot tell yet")
        assert any("rank-1 takes 100.0% longer" in note.message for note in reply.notes)
        assert not client.GetFindings(selector={"model": model}).healthy


def test_timelines_are_aligned_by_collectives(push, tmp_path, cli):
    args = parameters("allreduce", range(2), 1000)
    # Rank 1 began its step 300 us later.
    traces = [
        trace_of(0, 2, 1000, [(args, 500, 900)]),
        trace_of(1, 2, 700, [(args, 500, 600)], 10**6),
    ]
    pushed = push(write(tmp_path, traces))
    events = json.loads(cli("timeline", pushed.model))["traceEvents"]
    kernels = [event for event in events if event.get("name") == "ncclDevKernel_Generic"]
    assert [(kernel["ts"], kernel["dur"]) for kernel in kernels] == [(500, 400), (800, 100)]


def job_requests(model, steps, trace_every, work_us, transfer_us, ranks=4):
    """Timings of all steps and traces of some. The functions take the step, the first the rank."""
    lengths_us = [max(work_us(n, r) for r in range(ranks)) + transfer_us(n) for n in range(steps)]
    now_us = round(1e6 * time.time()) - sum(lengths_us)
    timings, requests = [], []
    for number, length_us in enumerate(lengths_us):
        now_us += length_us
        end = {"seconds": now_us // 10**6, "nanos": now_us % 10**6 * 1000}
        timings.append({"step": number, "duration_us": length_us, "time": end})
        for rank in range(ranks if number % trace_every == 0 else 0):
            own_ps, all_ps = 10**6 * work_us(number, rank), 10**6 * length_us
            call = {"kind": pb.COLLECTIVE_KIND_ALL_REDUCE, "group_size": ranks, "bytes": 10**6}
            events = {"step": number, "op": [0, 1], "start_ps": [0, own_ps]}
            events["duration_ps"] = [own_ps, all_ps - own_ps]
            events["collectives"] = [{**call, "start_ps": own_ps, "duration_ps": all_ps - own_ps}]
            ops = [{"name_string": 1}, {"name_string": 2, "kind": pb.OP_KIND_COMMUNICATION}]
            payload = {"strings": ["", "mm", "all_reduce"], "ops": ops, "steps": [events]}
            source = {"model": model, "worker": f"rank-{rank}"}
            requests.append(pb.PushRequest(source=source, time=end, steps=payload))
    return requests + [
        pb.PushRequest(
            source={"model": model, "worker": f"rank-{rank}"}, timings={"steps": timings}
        )
        for rank in range(ranks)
    ]


def noise_us(number, rank):
    return (number * 7919 + rank * 104_729) % 1009 * 2


def test_a_rank_that_turns_slow_is_named_after_one_trace(client, model):
    def work_us(number, rank):
        return 100_000 + noise_us(number, rank) + (50_000 if rank == 2 and number >= 1980 else 0)

    commit(client, job_requests(model, 2030, 50, work_us, lambda _: 5000))
    [straggler] = client.FindStragglers(selector={"model": model}).stragglers
    assert (straggler.worker, straggler.since_step, straggler.steps) == ("rank-2", 1980, 1)
    assert (straggler.step_us, straggler.step_at_pace_us) == approx((156_000, 106_500), rel=0.02)
    [finding] = client.GetFindings(selector={"model": model}).findings
    assert (finding.kind, finding.worker) == (pb.FINDING_KIND_STRAGGLER, "rank-2")
    assert "since step 1980" in finding.message
    assert "--worker rank-2 --base-step" in finding.action
    assert finding.HasField("shift_time") and finding.shift_time == straggler.since_time


@pytest.mark.parametrize(
    ("field", "part"), [("between_steps_us", "between steps"), ("input_us", "waiting for input")]
)
@pytest.mark.parametrize(
    ("before_us", "is_named"), [((1000, 45_000), True), ((40_000, 45_000), False)]
)
def test_a_delay_that_only_timings_hold_is_not_cleared(
    client, model, field, part, before_us, is_named
):
    requests = job_requests(model, 200, 20, lambda *_: 95_000, lambda _: 5000, ranks=2)
    for request, time_us in zip(requests[-2:], before_us, strict=True):
        for step in request.timings.steps:
            setattr(step, field, time_us)
    commit(client, requests)
    words = f"Worker rank-1 spends 45.0% of its time {part}, against 1.0%"
    stragglers = client.FindStragglers(selector={"model": model})
    assert stragglers.healthy != is_named
    assert ("No stragglers" in stragglers.message) != is_named
    for reply in (stragglers, client.GetCollectives(selector={"model": model})):
        assert (words in reply.message) == is_named


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_wait_between_steps_for_a_peers_phase_blames_no_one(client, model, ranks):
    processes = [Process(model, rank=rank) for rank in range(ranks)]
    for step in range(100):
        processes[0].step(step, 0.1).phase("checkpoint", 0.03)
        for process in processes[1:]:
            process.step(step, 0.13, between_steps_us=30_000)
        for process in processes * (step % 10 == 5):
            process.trace([Op("mm", 100_000)])
    send(client, *processes)
    assert client.FindStragglers(selector={"model": model}).healthy
    assert not client.GetFindings(selector={"model": model}).findings


def test_ranks_that_turn_slow_together_are_both_named(client, model):
    def work_us(number, rank):
        return (
            100_000 + noise_us(number, rank) + (50_000 if rank in (4, 5) and number >= 1930 else 0)
        )

    commit(client, job_requests(model, 2030, 50, work_us, lambda _: 5000, ranks=8))
    stragglers = client.FindStragglers(selector={"model": model}).stragglers
    assert {(each.worker, each.since_step) for each in stragglers} == {
        ("rank-4", 1930),
        ("rank-5", 1930),
    }
    assert not any(each.HasField("step_at_pace_us") for each in stragglers)


def test_one_slow_trace_that_timings_do_not_bear_out_accuses_no_one(client, model):
    def work_us(number, rank):
        return 100_000 + noise_us(number, rank) + (50_000 if (rank, number) == (2, 2000) else 0)

    commit(client, job_requests(model, 2030, 50, work_us, lambda _: 5000))
    assert not client.GetFindings(selector={"model": model}).findings


def test_a_slower_network_is_told_from_a_late_rank(client, model):
    def transfer_us(number):
        return 5000 if number < 600 else 65_000

    commit(client, job_requests(model, 1000, 50, lambda *at: 100_000 + noise_us(*at), transfer_us))
    findings = {each.kind: each for each in client.GetFindings(selector={"model": model}).findings}
    assert pb.FINDING_KIND_STRAGGLER not in findings
    assert "take 65.0 ms a step instead of 5.00 ms" in findings[pb.FINDING_KIND_SLOWDOWN].message


@pytest.mark.parametrize(
    ("late_us", "transfer_us", "words"),
    [
        (100_000, 1000, "is waiting for whichever worker"),
        (0, 80_000, "is transfer, and not waiting"),
    ],
)
def test_exposed_communication_says_which_it_is(client, model, late_us, transfer_us, words):
    def work_us(number, rank):
        return 100_000 + noise_us(number, rank) + (late_us if number % 4 == rank else 0)

    commit(client, job_requests(model, 81, 1, work_us, lambda _: transfer_us))
    [finding] = client.GetFindings(selector={"model": model}).findings
    assert finding.kind == pb.FINDING_KIND_EXPOSED_COMMUNICATION
    assert words in finding.message


def test_matches_all_collectives_of_a_recording_whose_threads_woke_late(cli, model):
    # In step 125, one of its two all-reduces ends 3.8 ms later on rank 0, the other 2.4 ms sooner.
    cli("push", "--model", model, *(FAULTS.parent / "torch_gpt").glob("step-*"))
    reply = cli.reply(pb.GetCollectivesResponse, "collectives", model)
    assert [worker.count for worker in reply.workers] == [2 * reply.steps] * 2
    assert pb.NOTE_CODE_COLLECTIVES_UNMATCHED not in note_counts(reply)


def test_a_long_run_keeps_the_same_sample_on_all_ranks(client, model):
    commit(
        client, job_requests(model, 1000, 1, lambda _, rank: 1000 + rank, lambda _: 100, ranks=2)
    )
    reply = client.GetCollectives(selector={"model": model})
    # 192 sampled and the 64 newest at the last thinning, which was at 960.
    assert (reply.steps, reply.rows[0].last_count) == (296, 296)
    assert note_counts(reply) == {pb.NOTE_CODE_STEPS_SAMPLED: 296}


@needs_public_jobs
@pytest.mark.parametrize("name", ["ddp_resnet", "ddp_resnet_merged.json.gz"])
def test_public_ddp_job_waits_for_rank_3(push, name):
    pushed = push(PUBLIC_JOBS / "ranks" / name)
    latest = collectives(pushed).workers[0]
    assert (latest.worker, latest.last_count, latest.count) == ("rank-3", 21, 21)
    [straggler] = pushed.ask(pb.FindStragglersResponse, "stragglers").stragglers
    assert (straggler.worker, straggler.last_count, straggler.collectives) == ("rank-3", 21, 21)


@needs_public_jobs
def test_the_wait_for_ranks_without_a_trace_is_not_put_down_to_the_network(push):
    pushed = push(*sorted((PUBLIC_JOBS / "ranks/dlrm").iterdir())[:2])
    messages = [
        finding.message for finding in pushed.ask(pb.GetFindingsResponse, "doctor").findings
    ]
    [exposed] = [message for message in messages if "Communication is exposed" in message]
    assert "is transfer" not in exposed

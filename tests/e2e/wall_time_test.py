"""Attempts, wall time and the findings that rest on timings, from made-up jobs."""

import random

import pytest

from tests.e2e.harness import folding
from tests.e2e.harness.jobs import LAYERS, Op
from tests.e2e.harness.processes import Process, at, send
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import commit
from tests.support import pb

SECOND_US = 1e6


def findings(client, model):
    return list(client.GetFindings(selector={"model": model}).findings)


def restarted_job(model, has_new_names):
    """Two workers, three times: 20 s to start, a first step of 11 s, 99 of 1 s and a checkpoint."""
    return [
        Process(model, 200 * n, rank=rank, worker=f"pod-{n * has_new_names}-{rank}")
        .wait(20)
        .step(90 * n, 11, examples=64, input_us=0)
        .steps(range(90 * n + 1, 90 * n + 100), 1, examples=64, input_us=0.25 * SECOND_US)
        .phase("checkpoint", 10)
        for n in range(3)
        for rank in range(2)
    ]


@pytest.mark.parametrize("kind", folding.KINDS)
@pytest.mark.parametrize("has_new_names", [False, True])
def test_every_second_of_a_restarted_run_is_accounted_for(serve, tmp_path, kind, has_new_names):
    def check(client):
        summary = client.GetSummary(selector={"model": "m", "skip_warmup": True})
        assert (summary.attempts, summary.timed_steps) == (3, 6 * 99)
        assert (summary.step_time.max_us, summary.examples_per_second) == pytest.approx((1e6, 128))
        wall = summary.wall_time
        assert [(phase.name, phase.time_us) for phase in wall.phases] == [
            ("checkpoint", pytest.approx(30e6))
        ]
        # A step has 0.75 s of use. Each restart goes back ten.
        parts_us = wall.useful_us, wall.input_us, wall.start_up_us, wall.repeated_us
        assert parts_us == pytest.approx((280 * 0.75e6, 297 * 0.25e6, 3 * 30.25e6, 20 * 0.75e6))
        assert (wall.downtime_us, wall.total_us) == pytest.approx((2 * 60e6, 540e6))
        assert summary.goodput == pytest.approx(210 / 540)
        assert client.GetSummary(selector={"model": "m"}).wall_time == wall

        second = {"model": "m", "start_time": at(170), "end_time": at(345)}
        wall = client.GetSummary(selector=second).wall_time
        assert (wall.total_us, wall.downtime_us) == pytest.approx((175e6, 35e6))
        assert wall.phases[0].time_us == pytest.approx(10e6)
        series = client.GetTimeSeries(
            selector={"model": "m", "skip_warmup": True},
            metric=pb.METRIC_THROUGHPUT,
            resolution=pb.RESOLUTION_HOUR,
        )
        assert [point.value for point in series.series[0].points] == [pytest.approx(128)]
        assert not client.FindStragglers(selector={"model": "m"}).stopped_workers
        restarts, input_bound = findings(client, "m")
        assert (restarts.kind, input_bound.kind) == (
            pb.FINDING_KIND_RESTARTS,
            pb.FINDING_KIND_INPUT_BOUND,
        )
        assert restarts.step_fraction == pytest.approx((120 + 60.5 + 15) / 540)
        assert input_bound.step_fraction == pytest.approx(0.25)

    with folding.open_store(kind, tmp_path) as store:
        server, client = serve(store=store.location)
        send(client, *restarted_job("m", has_new_names))
        check(client)
        assert server.stop() == 0
        store.fold()
        server, client = serve(store=store.location)
        check(client)
        assert server.stop() == 0


def test_steps_that_only_the_hook_counts_are_not_taken_for_repeats(cli, client, model):
    send(
        client,
        *(Process(model, s, has_own_numbers=False).steps(range(10), 1) for s in (0, 20)),
    )
    summary = client.GetSummary(selector={"model": model})
    assert (summary.wall_time.useful_us, summary.wall_time.repeated_us) == (20e6, 0)
    assert pb.NOTE_CODE_REPEATS_UNKNOWN in [note.code for note in summary.notes]
    assert "at most 66.7%" in cli("summary", model)


def test_ranks_that_do_not_overlap_are_still_one_attempt(client, model):
    send(client, *(Process(model, 9 * r, rank=r).steps(range(5), 1, examples=8) for r in range(3)))
    summary = client.GetSummary(selector={"model": model})
    assert (summary.attempts, summary.examples_per_second) == (1, 24)


def test_an_evaluator_that_outlives_restarts_does_not_join_them(client, model):
    trainers = [
        Process(model, 200 * n, worker=f"pod-{n}").steps(range(100), 1, examples=8)
        for n in range(3)
    ]
    send(client, Process(model, 5, worker="evaluator").steps(range(49), 10), *trainers)
    summary = client.GetSummary(selector={"model": model})
    assert (summary.attempts, summary.examples_per_second) == (3, pytest.approx(8))
    assert not client.FindStragglers(selector={"model": model}).stopped_workers


def test_evaluators_that_come_and_go_are_no_restarts(client, model):
    evaluators = [Process(model, s, worker="evaluator").steps(range(5), 1) for s in (10, 50, 90)]
    send(client, Process(model).steps(range(100), 1), *evaluators)
    assert client.GetSummary(selector={"model": model}).attempts == 1


def test_a_job_that_comes_back_with_more_ranks(client, model):
    send(
        client,
        Process(model).steps(range(10), 1, examples=8),
        *(Process(model, 20 - r / 10, rank=r).steps(range(10), 1, examples=8) for r in range(3)),
    )
    summary = client.GetSummary(selector={"model": model, "start_time": at(15)})
    assert (summary.attempts, summary.examples_per_second) == (1, 24)


def test_a_worker_of_the_newest_attempt_can_still_stop(client, model):
    old = Process(model, worker="old").steps(range(20), 1)
    new = [Process(model, 50, rank=r).steps(range(99 if r else 20), 1) for r in range(2)]
    send(client, old, *new)
    stopped = client.FindStragglers(selector={"model": model}).stopped_workers
    assert [each.worker for each in stopped] == ["rank-0"]


def test_endless_restarts_and_phase_names_keep_their_totals(client, model):
    processes = [Process(model, 10 * n).steps(range(2), 1).phase(f"p{n}", 1) for n in range(130)]
    commit(client, [request for process in processes for request in process.requests()])
    summary = client.GetSummary(selector={"model": model})
    assert (summary.timed_steps, summary.attempts, len(summary.wall_time.phases)) == (260, 100, 32)
    assert sum(phase.time_us for phase in summary.wall_time.phases) == 130e6
    assert client.GetSummary(selector={"model": model, "skip_warmup": True}).timed_steps == 160


def test_mfu_is_that_of_the_palm_paper(cli, client, model):
    # 540.35e9 parameters on 6,144 chips of 275 TFLOP/s, at 238,300 tokens a second: 46.2%.
    per_token = 6 * 540.35e9 + 12 * 118 * 48 * 256 * 2048
    facts = {"flops_per_token": per_token, "peak_tflops": 275, "devices": 3072}
    send(
        client,
        *(Process(model, rank=r, **facts).steps(range(5), 2, tokens=238_300) for r in range(2)),
    )
    summary = client.GetSummary(selector={"model": model})
    assert (summary.tokens_per_second, summary.mfu) == pytest.approx((238_300, 0.4623), rel=1e-3)
    assert "46.2%" in cli("summary", model)


def stalling(model, rank=0, count=600, location="save_checkpoint (train.py:88)"):
    process = Process(model, rank=rank)
    for number in range(count):
        if number % 50 == 49:
            process.step(number, 3.5, location=location)
        else:
            process.step(number, 0.1)
    return process


def test_slow_steps_are_held_against_the_median_of_whole_steps(client, model):
    process = Process(model)
    for number in range(600):
        process.step(number, 0.825 if number % 50 == 49 else 0.025, input_us=22_000)
    send(client, process)
    [slow] = [each for each in findings(client, model) if each.kind == pb.FINDING_KIND_SLOW_STEPS]
    # 825 ms over 25 ms, and over the 2,050 ms of 50 steps.
    assert slow.message.startswith("12 steps, every 50th, took 33 times the median and 40.")


def test_slow_steps_are_found_and_listed_also_once_folded(serve, tmp_path):
    def check(server, client):
        (finding,) = findings(client, "m")
        assert finding.kind == pb.FINDING_KIND_SLOW_STEPS
        assert finding.message.startswith("120 steps, every 50th, took 35 times the median and 4")
        assert finding.message.endswith("of the time, in `save_checkpoint` (train.py:88).")
        assert finding.step_fraction == pytest.approx(3.4 / 8.4, abs=0.01)
        rows = Cli(server.address).json("steps", "m", "--slowest", "--limit", 3)["steps"]
        assert [int(row["step"]) for row in rows] == [49, 99, 149]
        later = {"model": "m", "start_time": at(500), "end_time": at(510)}
        rows = client.ListSteps(selector=later, slowest=True, page_size=2).steps
        assert [(row.step, row.location) for row in rows] == [
            (2999, "save_checkpoint (train.py:88)"),
            (2993, ""),
        ]
        assert server.stop() == 0

    server, client = serve(store=tmp_path)
    send(client, stalling("m", count=6000))
    check(server, client)
    folding.Store(tmp_path).fold()
    check(*serve(store=tmp_path))


def test_the_rank_that_stalls_is_told_from_those_that_wait(client, model):
    waiting = [stalling(model, rank, location="main (train.py:70)") for rank in (0, 1, 3)]
    send(client, stalling(model, 2), *waiting)
    (finding,) = findings(client, model)
    assert finding.worker == "rank-2"
    assert "in `save_checkpoint` (train.py:88) on rank-2. rank-0 was then in `main`" in (
        finding.message
    )


def test_ranks_that_wait_for_anothers_phase_are_in_it(client, model):
    saver = Process(model)
    for first in range(0, 200, 50):
        saver.steps(range(first, first + 50), 0.1).phase("checkpoint", 5)
    saver.step(200, 0.1)
    waiting = [
        Process(model, rank=rank).steps(range(201), lambda n: 5.1 if n and n % 50 == 0 else 0.1)
        for rank in (1, 2, 3)
    ]
    send(client, saver, *waiting)
    assert findings(client, model) == []
    wall = client.GetSummary(selector={"model": model}).wall_time
    assert (wall.phases[0].time_us, wall.useful_us) == pytest.approx((20e6, 20.1e6))


@pytest.mark.parametrize("has_rhythm", [False, True])
def test_steps_of_twice_the_median_are_slow_only_in_a_rhythm(client, model, has_rhythm):
    slow = range(3, 400, 4) if has_rhythm else random.Random(0).sample(range(400), 100)
    send(client, Process(model).steps(range(400), lambda n: 0.24 if n in slow else 0.1))
    assert [each.kind for each in findings(client, model)] == [
        pb.FINDING_KIND_SLOW_STEPS
    ] * has_rhythm


def test_the_gate_says_when_phases_have_grown(client, model):
    for run, seconds in (("main", 0), ("pr", 30)):
        send(client, Process(model, run=run).steps(range(31), 1).phase("checkpoint", seconds))
    sides = {"base": {"run": "main"}, "selector": {"model": model, "run": "pr"}}
    gate = client.Compare(**sides, fail_above=0.05).gate
    assert gate.result == pb.GATE_RESULT_PASSED and "from 0.0% to 50.0%" in gate.message


def test_what_is_no_stall(client, model):
    # A compilation at the start, and an optimizer that runs in one step of eight.
    process = Process(model).step(0, 30).step(1, 20, compilation_us=19e6)
    for number in range(2, 400):
        process.step(number, 0.6 if number % 8 == 7 else 0.1, ran_optimizer=number % 8 == 7)
    send(client, process)
    assert findings(client, model) == []


def test_steps_with_more_tokens_are_no_stall(client, model):
    dice, process = random.Random(0), Process(model)
    for number in range(300):
        tokens = dice.choice([128, 128, 256, 256, 1024])
        process.step(number, tokens / 1000, tokens=tokens)
    send(client, process)
    assert findings(client, model) == []


def test_an_evaluators_input_hides_no_stall(client, model):
    evaluator = Process(model, rank=1).steps(range(200), 0.5, input_us=0.4e6)
    send(client, stalling(model), evaluator)
    assert pb.FINDING_KIND_SLOW_STEPS in [finding.kind for finding in findings(client, model)]


def test_a_lasting_slowdown_is_not_also_slow_steps(client, model):
    send(client, Process(model).steps(range(300), lambda number: 0.1 if number < 200 else 0.5))
    assert [finding.kind for finding in findings(client, model)] == [pb.FINDING_KIND_SLOWDOWN]


@pytest.mark.parametrize(("steps", "count"), [(200, 0), (4000, 1)])
def test_a_small_slowdown_must_last(client, model, steps, count):
    send(client, Process(model).steps(range(steps), lambda n: 0.02 if n < steps / 2 else 0.022))
    assert len(findings(client, model)) == count


def test_compilation_in_every_step(client, model):
    send(client, Process(model).steps(range(100), 2, compilation_us=1.5e6))
    (finding,) = findings(client, model)
    assert finding.step_fraction == pytest.approx(0.75, abs=0.04)
    assert "in compilation" in finding.message


def test_one_ranks_loader_is_one_finding(client, model):
    processes = [Process(model, rank=rank) for rank in range(4)]
    for number in range(400):
        wait_s = 2 if number % 100 == 99 else 0
        for rank, process in enumerate(processes):
            process.step(number, 0.01 + wait_s, input_us=wait_s * 1e6 * (rank == 3))
    send(client, *processes)
    (finding,) = findings(client, model)
    assert (finding.kind, finding.worker) == (pb.FINDING_KIND_INPUT_BOUND, "rank-3")
    assert finding.step_fraction == pytest.approx(8 / 11.99)


def test_timings_count_where_traces_disagree(client, model):
    # The profiler makes a step of 10 ms take 30, and one trace met a stall of the loader's.
    process = Process(model).steps(range(100), 0.01, input_us=0)
    for wait_us in (1, 1, 90_000, 1):
        ops = [Op("wait", wait_us, pb.OP_KIND_INPUT), Op("first", 0, gap_us=20_000), *LAYERS]
        process.wait(0.01).trace(ops)
    send(client, process)
    reply = client.GetFindings(selector={"model": model})
    assert reply.healthy
    assert pb.NOTE_CODE_TRACES_ATYPICAL in [note.code for note in reply.notes]


def test_traces_that_miss_most_of_the_work_cannot_tell(client, model):
    process = Process(model).steps(range(100), 0.05, input_us=0)
    send(client, process.trace(LAYERS).wait(1).trace(LAYERS))
    reply = client.GetFindings(selector={"model": model})
    assert not reply.healthy and reply.message.startswith("Cannot tell yet")


def test_the_gate_judges_time_per_token_in_the_newest_attempt(cli, client, model):
    dice = random.Random(1)

    def gate(start_s, us_per_token, most_tokens):
        process = Process(model, start_s, run="pr")
        for number in range(30):
            tokens = dice.randrange(most_tokens // 4, most_tokens)
            process.step(number, tokens * us_per_token * dice.gauss(1e-6, 1e-8), tokens=tokens)
        send(client, process)
        return cli.run("diff", model, "--base", "main", "--run", "pr", "--fail-above", "5%")

    send(client, Process(model, run="main").steps(range(30), 0.4, tokens=4000, examples=1))
    failed = gate(0, 110, 2000)
    assert failed.returncode == 3 and "Time per token is " in failed.stdout
    passed = gate(100, 100, 16_000)
    assert passed.returncode == 0 and "Only its newest attempt is judged" in passed.stdout


@pytest.mark.parametrize(
    ("seconds", "ranks", "examples", "status"),
    [
        (0.2, 2, 128, 4),
        (0.1, 2, 32, 4),
        (0.1, 1, 64, 4),
        (0.2, 2, 64, 3),
        (0.1, 2, 64, 0),
        (0.1, 4, 32, 0),
    ],
)
def test_step_time_is_no_verdict_where_some_counts_disagree(
    cli, client, model, seconds, ranks, examples, status
):
    for run, step_s, size, count in (("main", 0.1, 2, 64), ("pr", seconds, ranks, examples)):
        processes = [Process(model, run=run, rank=rank) for rank in range(size)]
        for process in processes:
            for number in range(60):
                process.step(number, step_s, examples=count if number % 2 else None)
        send(client, *processes)
    gate = cli.run("diff", model, "--base", "main", "--run", "pr", "--fail-above", "5%")
    assert gate.returncode == status
    assert ("only some steps have counts" in gate.stdout) == (status == 4)


def test_the_newest_plan_comes_back_in_acknowledgements(client, model):
    def push(rank, seconds, **timings):
        source = {"model": model, "worker": f"rank-{rank}"}
        return client.Push(source=source, time=at(seconds), timings={"steps": [{}], **timings})

    assert not push(1, 0).HasField("plan")
    push(0, 2, plan={"last_index": 14, "next_index": 90})
    push(0, 1, plan={"next_index": 3})
    assert push(1, 3).plan == pb.TracePlan(last_index=14, next_index=90)


@pytest.mark.parametrize(
    ("timings", "cause"),
    [
        ({"steps": [{"duration_us": 1, "input_us": 2}]}, "longer than its duration_us"),
        ({"steps": [{"duration_us": 1, "compilation_us": float("nan")}]}, "compilation_us is nan"),
        ({"steps": [{"tokens": 2**63}]}, "tokens"),
        ({"phases": [{"duration_us": 1}]}, "no name"),
        ({"loop": {"peak_tflops": -1}}, "-1"),
    ],
)
def test_a_bad_timing_is_rejected_with_its_cause(client, model, timings, cause):
    (ack,) = client.push_all([pb.PushRequest(source={"model": model}, timings=timings)])
    assert ack.outcome == pb.OUTCOME_REJECTED and cause in ack.reason

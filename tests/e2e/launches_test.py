"""Verdicts on runs whose launches crashed, moved to other machines or ran side by side."""

import random
import signal
from datetime import UTC, datetime

import grpc
import pytest

from tests.e2e.harness.jobs import LAYERS, Op, scaled
from tests.e2e.harness.processes import Process, at, send
from tests.support import pb

FAILED = {"ending": {"state": "RUN_STATE_FAILED", "exception": "MemoryError: full"}}
STILL = {"stall": {"still_us": 38e6, "limit_us": 10e6}}
FINISHED = {"ending": {"state": "RUN_STATE_FINISHED"}}


def killed(number):
    return {"ending": {"state": "RUN_STATE_KILLED", "signal": number}}


def steady(seconds):
    dice = random.Random(0)
    return lambda _: seconds * dice.gauss(1, 0.01)


def beat(client, process, **fields):
    heartbeat = {"uptime_us": 1, "period_us": 60e6, **fields}
    client.Push(source=process.source, timings={"heartbeat": heartbeat})


@pytest.fixture
def gate(cli, client, model):
    send(client, Process(model, run="main").steps(range(100), steady(0.1)))
    return lambda: cli.run("diff", model, "--base", "main", "--run", "pr", "--fail-above", "5%")


@pytest.mark.parametrize(
    ("heartbeat", "step_s", "status"),
    [
        ({}, 0.1, 0),
        (FINISHED, 0.1, 0),
        (killed(signal.SIGTERM), 0.1, 0),
        (killed(signal.SIGKILL), 0.1, 4),
        (STILL, 0.1, 4),
        (FAILED, 0.1, 4),
        (FAILED, 0.2, 3),
    ],
)
def test_the_gate_passes_no_job_that_broke_off(client, model, gate, heartbeat, step_s, status):
    process = Process(model, run="pr").steps(range(30), steady(step_s))
    send(client, process)
    beat(client, process, steps=30, **heartbeat)
    assert gate().returncode == status


def test_a_launch_that_died_in_its_first_step_is_not_judged_by_the_one_before(client, model, gate):
    first = Process(model, run="pr").steps(range(30), steady(0.1))
    send(client, first)
    beat(client, first, steps=30, **FINISHED)
    beat(client, Process(model, 100, run="pr"), **FAILED)
    result = gate()
    assert result.returncode == 4 and "MemoryError: full" in result.stdout

    mended = Process(model, 200, run="pr").steps(range(30), steady(0.1))
    send(client, mended)
    beat(client, mended, steps=30, **FINISHED)
    assert gate().returncode == 0


@pytest.mark.parametrize(("step_s", "status"), [(0.1, 4), (0.2, 3)])
def test_a_base_that_broke_off_passes_nothing(client, model, gate, step_s, status):
    base = Process(model, 100, run="main").steps(range(30), steady(0.1))
    send(client, base, Process(model, run="pr").steps(range(30), steady(step_s)))
    beat(client, base, steps=30, **FAILED)
    result = gate()
    assert result.returncode == status
    assert ("Run main broke off" in result.stdout) == (status == 4)


def finish(client, model, start_s=0, step_s=0.1):
    process = Process(model, start_s, run="pr").steps(range(30), steady(step_s))
    send(client, process)
    beat(client, process, steps=30, **FINISHED)


def status_of(client, model, **request):
    return client.GetRunStatus(selector={"model": model, "run": "pr"}, **request)


@pytest.mark.parametrize(
    ("command", "state", "words"),
    [
        (["sh", "-c", "exit 7"], pb.RUN_STATE_FAILED, "failed: exit status 7"),
        (["sh", "-c", "kill -KILL $$"], pb.RUN_STATE_KILLED, "was killed by SIGKILL"),
        (["true"], pb.RUN_STATE_FINISHED, "finished after 0 steps"),
        (["./no-such-program"], pb.RUN_STATE_FAILED, "failed: exit status 127"),
    ],
)
@pytest.mark.parametrize("earlier_step_s", [0.1, 0.2])
def test_a_false_start_is_not_judged_by_the_launch_before(
    cli, client, model, gate, command, state, words, earlier_step_s
):
    finish(client, model, step_s=earlier_step_s)
    send(client, Process(model, 100, run="other").steps(range(30), steady(0.1)))
    cli.run("run", "--model", model, "--run", "pr", *command)
    result = gate()
    assert result.returncode == 4 and words in " ".join(result.stdout.split())
    status = status_of(client, model)
    assert (status.state, status.attempt, status.attempts) == (state, 2, 2)
    assert status_of(client, model, attempt=1).state == pb.RUN_STATE_FINISHED
    selector = {"model": model, "run": "pr"}
    assert client.ListRuns(selector=selector).runs[0].state == state
    assert client.GetRunStatus(selector={"model": model}).run == "pr"
    doctor = client.GetFindings(selector={"model": model})
    assert doctor.message.startswith("The newest launch ended before it sent a step")
    is_told = any(words in each.message for each in doctor.findings)
    assert is_told == (state != pb.RUN_STATE_FINISHED)

    finish(client, model, 200)
    assert gate().returncode == 0
    assert status_of(client, model).state == pb.RUN_STATE_FINISHED


def test_the_gate_says_when_each_side_last_stepped(client, model, gate):
    """Of a launch that never reached the server, nothing else can tell."""
    send(client, Process(model, 1000, run="pr").steps(range(30), lambda _: 0.1))
    request = {"selector": {"model": model, "run": "pr"}, "base": {"run": "main"}}
    steps = client.ListSteps(selector=request["selector"]).steps
    last = max(step.time.ToDatetime(UTC) for step in steps)
    assert client.Compare(**request).new_steps.last_step_time.ToDatetime(UTC) == last
    assert f"the last at {last:%Y-%m-%dT%H:%M:%S}Z" in gate().stdout.splitlines()[1]
    request["selector"]["end_time"] = steps[20].time
    assert not client.Compare(**request).new_steps.HasField("last_step_time")


def test_a_false_start_goes_by_slurms_job(cli, client, model, monkeypatch):
    finish(client, model)
    monkeypatch.setenv("SLURM_JOB_ID", "pr")
    cli.run("run", "--model", model, "false")
    assert status_of(client, model).state == pb.RUN_STATE_FAILED


def test_a_later_launch_does_not_hide_a_crash_in_the_range(client, model, gate):
    process = Process(model, run="pr").steps(range(30), steady(0.1))
    send(client, process)
    beat(client, process, steps=30, **FAILED)
    until = datetime.now(UTC)
    client.ReportFalseStart(model=model, run="pr", **FINISHED)
    selector = {"model": model, "run": "pr", "end_time": until}
    reply = client.Compare(selector=selector, base={"run": "main"}, fail_above=0.05)
    assert "broke off" in reply.gate.message


def test_an_old_crash_does_not_block_a_base_of_several_runs(client, model):
    old = Process(f"{model}-base", run="old").steps(range(30), steady(0.1))
    send(client, old)
    beat(client, old, steps=30, **FAILED)
    finish(client, f"{model}-base", 100)
    finish(client, model)
    base = {"model": f"{model}-base"}
    reply = client.Compare(selector={"model": model}, base=base, fail_above=0.05)
    assert reply.gate.result == pb.GATE_RESULT_PASSED


def test_a_false_start_counts_only_if_nothing_else_of_its_launch_came(client, model):
    def report(uptime_us, exception, run="pr"):
        ending = {"state": "RUN_STATE_FAILED", "exception": exception}
        client.ReportFalseStart(model=model, run=run, uptime_us=uptime_us, ending=ending)

    finish(client, model)
    report(600e6, "a helper of the launch that stepped")
    assert status_of(client, model).state == pb.RUN_STATE_FINISHED
    report(0, "the first")
    report(600e6, "its launcher")
    assert "the first" in status_of(client, model).message
    report(0, "the only launch", run="new")
    assert [run.name for run in client.ListRuns(selector={"model": model}).runs] == ["pr"]
    with pytest.raises(grpc.RpcError, match="a time of -1 us"):
        report(-1, "")


def launch(model, start_s, slow_rank):
    processes = []
    for rank in range(4):
        process, dice = Process(model, start_s, rank=rank), random.Random(start_s + rank)
        for number in range(20):
            pace = dice.gauss(1.5 if rank == slow_rank else 1, 0.005)
            step_us = 10_500 if slow_rank is None else 15_500
            wait = Op("all_reduce", step_us - 10_000 * pace, pb.OP_KIND_COMMUNICATION)
            process.step(number, step_us / 1e6).trace([*scaled(LAYERS, pace), wait])
        processes.append(process)
    return processes


@pytest.mark.parametrize("slow_rank", [None, 1])
def test_a_rank_is_not_blamed_for_the_machine_that_it_had_before(client, model, slow_rank):
    send(client, *launch(model, 0, slow_rank=2), *launch(model, 7200, slow_rank))
    wanted = [] if slow_rank is None else [("rank-1", pytest.approx(0.5, abs=0.02))]
    reply = client.FindStragglers(selector={"model": model})
    assert [(each.worker, each.slowdown) for each in reply.stragglers] == wanted
    assert pb.NOTE_CODE_NEWEST_ATTEMPT in [note.code for note in reply.notes]
    # Nor is the network blamed for the wait for it.
    findings = client.GetFindings(selector={"model": model}).findings
    assert [(each.kind, each.worker) for each in findings] == [
        (pb.FINDING_KIND_STRAGGLER, worker) for worker, _ in wanted
    ]
    collectives = client.GetCollectives(selector={"model": model})
    assert collectives.range.start_time.ToSeconds() == at(7200).timestamp()

    earlier = client.FindStragglers(selector={"model": model, "end_time": at(3600)})
    assert [each.worker for each in earlier.stragglers] == ["rank-2"]


def test_jobs_that_share_a_workers_name_get_no_verdict(client, model, gate):
    fast = Process(model, run="pr").steps(range(300), steady(0.05))
    send(client, fast, Process(model, 0.5, run="pr").steps(range(60), steady(0.25)))
    selector = {"model": model, "run": "pr"}
    reply = client.GetFindings(selector=selector)
    assert not reply.healthy and not reply.findings
    assert "at the same time as worker rank-0 of run pr" in reply.message
    for ask in (client.GetSummary, client.FindShifts, client.FindStragglers):
        assert pb.NOTE_CODE_SHARED_WORKER in [note.code for note in ask(selector=selector).notes]
    assert gate().returncode == 4


def test_a_restart_on_a_host_whose_clock_is_behind_is_no_second_job(client, model):
    send(client, *(Process(model, start_s).steps(range(100), steady(1)) for start_s in (0, 95)))
    assert client.GetFindings(selector={"model": model}).healthy


@pytest.mark.parametrize("peak_bytes", [None, 1 << 20])
def test_healthy_says_when_memory_was_not_recorded(client, model, peak_bytes):
    process = Process(model)
    for number in range(30):
        process.step(number, 0.01).trace(LAYERS, peak_bytes)
    send(client, process)
    reply = client.GetFindings(selector={"model": model})
    assert reply.healthy and ("no memory" in reply.message) == (peak_bytes is None)

"""Run states, hangs and deaths, from heartbeats that are written by hand."""

import math
import re
import signal

import grpc
import pytest

from tests.e2e.harness.heartbeats import IN_BACKWARD, Job, dump
from tests.e2e.harness.http_client import Http
from tests.e2e.harness.kineto import FAULTS, PUBLIC_JOBS, needs_public_jobs
from tests.e2e.harness.programs import error_line
from tests.e2e.harness.steps import refusal
from tests.support import pb
from tests.support.database import Postgres
from tests.support.process import wait_until

READING = ("read _io.py 3", "read_shard data.py 41", "main train.py 28")


@pytest.fixture
def job(client, model):
    return Job(client, model)


def blamed(job):
    return [worker.worker for worker in job.status().workers if worker.is_blamed]


def states(job):
    workers = sorted(job.status().workers, key=lambda worker: worker.worker)
    return [worker.state for worker in workers]


def at_first(message):
    """A hang is 38 s old when it is reported, and ages while the test runs."""
    return re.sub(r"for (39|4\d) s", "for 38 s", message)


def hang(job, rank=2):
    job.each(job.wait, but=[rank])
    job.stall(rank, *READING, recorder_dumps=[dump()])


def test_a_hang_names_the_rank_that_is_in_no_collective(client, model, cli):
    job = Job(client, model, ranks=64)
    hang(job)
    sentence = (
        "rank-2 has been in `read_shard` (data.py:41) for 38 s; "
        "63 ranks wait for it in all_reduce 1,204 of group dp."
    )
    status = job.status()
    assert status.state == pb.RUN_STATE_HUNG
    assert at_first(status.message) == f"The run is hung. {sentence}"
    assert [(len(stack.workers), stack.location) for stack in status.stacks] == [
        (1, "read_shard (data.py:41)"),
        (63, "main (train.py:30)"),
    ]
    reply = job.findings()
    [finding] = reply.findings
    assert (finding.kind, finding.worker) == (pb.FINDING_KIND_HANG, "rank-2")
    assert (at_first(finding.message), reply.healthy) == (sentence, False)

    command = finding.action.split("`")[1].split()[1:]
    assert "read_shard (data.py:41)\n    main (train.py:28)" in cli(*command)
    assert " hung " in cli("runs", model)
    one = cli.json("status", model, "--worker", "rank-5")
    assert [each["worker"] for each in one["workers"]] == ["rank-5"]
    assert at_first(one["message"]) == at_first(status.message)
    assert client.ListWorkers(selector={"model": model}).workers[0].state == pb.RUN_STATE_HUNG


def test_a_hang_that_passes_leaves_nothing(job):
    hang(job)
    job.each(job.beat, steps=101)
    status = job.status()
    assert (status.state, len(status.incidents), len(status.stacks)) == (pb.RUN_STATE_RUNNING, 0, 0)


def test_a_rank_that_holds_the_gil(job):
    job.each(job.wait, but=[1])
    job.stall(1, "match rules.py 7", holds_gil=True)
    assert "rank-1 has been in `match` (rules.py:7) for 38 s, holding the GIL;" in at_first(
        job.status().message
    )


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (("all_gather", 1204), "rank-3 called all_gather in"),
        (("all_reduce", 1204, "dp", (9,)), "rank-3 called all_reduce of Float[9] in"),
    ],
)
def test_a_mismatched_collective(job, odd, words):
    job.each(job.wait, but=[3])
    job.wait(3, odd)
    assert blamed(job) == ["rank-3"]
    assert words in job.status().message
    assert "rank-0, rank-1 and rank-2 called all_reduce of Float[8]" in job.status().message


def test_a_rank_in_another_groups_collective(job):
    job.each(job.wait, but=[0])
    job.wait(0, ("all_reduce", 5, "tp"))
    assert blamed(job) == ["rank-0"]


def test_without_a_recorder_the_odd_stack_is_named(job):
    job.each(job.stall, "apply _pjit.py 5", "step train.py 12", but=[2])
    job.stall(2, *READING)
    assert blamed(job) == ["rank-2"]
    assert "3 others are in `step` (train.py:12)" in job.status().message


@pytest.mark.parametrize("act", ["wait", "stall"])
def test_no_one_is_blamed_if_all_are_alike(job, act):
    job.each(getattr(job, act), *([] if act == "wait" else READING))
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_HUNG, [])
    assert "No worker stands out" in job.status().message


def test_two_ranks_with_no_recorder_are_both_listed(client, model):
    job = Job(client, model, ranks=2)
    job.stall(0, *IN_BACKWARD)
    job.stall(1, *READING)
    assert blamed(job) == []
    assert "(train.py:30)" in job.status().message and "(data.py:41)" in job.status().message


@pytest.mark.parametrize(
    "stall", [{"phase": "checkpoint", "limit_s": 300}, {"still_s": 0}, {"limit_s": 0}]
)
def test_waiting_for_a_rank_that_is_within_its_limit_is_no_hang(job, stall):
    job.each(job.wait, but=[0])
    # It has yet to say that it is overdue.
    assert job.status().state == pb.RUN_STATE_RUNNING
    job.stall(0, "save train.py 88", **stall)
    assert states(job) == [pb.RUN_STATE_RUNNING] * 4
    message = job.findings().message
    assert "rank-0 has ended no step for 38 s" in at_first(message)
    assert "`save` (train.py:88)" in message
    # Who they wait for counts, though it is not selected.
    selector = {"model": job.model, "workers": ["rank-1"]}
    assert not job.client.GetFindings(selector=selector).findings
    # It is heard to go on before the others are.
    job.beat(0, steps=105)
    assert (job.status().state, len(job.status().incidents)) == (pb.RUN_STATE_RUNNING, 0)


def test_waiting_within_a_phase_excuses_no_one(job):
    job.each(job.wait, but=[2], phase="eval", limit_s=300)
    job.stall(2, *READING, recorder_dumps=[dump()])
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_HUNG, ["rank-2"])


def test_one_of_several_independent_workers_hangs(job):
    job.each(job.beat, but=[1], steps=500)
    job.stall(1, *READING)
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_HUNG, ["rank-1"])
    assert states(job).count(pb.RUN_STATE_RUNNING) == 3


def test_a_rank_that_finishes_early(job):
    job.end(3, "finished")
    job.each(job.wait, but=[3])
    assert "rank-3 finished after 100 steps; 3 ranks wait for it" in job.status().message


def test_a_hang_outlasts_the_job_that_is_killed_for_it(job):
    hang(job)
    job.each(job.end, "killed", signal=signal.SIGKILL)
    status = job.status()
    assert (status.state, blamed(job)) == (pb.RUN_STATE_KILLED, ["rank-2"])
    assert [incident.kind for incident in status.incidents] == [pb.FINDING_KIND_HANG]
    assert "rank-2 had been in `read_shard` (data.py:41) for 38 s" in at_first(status.message)


def test_ranks_that_time_out_blame_the_one_they_waited_for(job):
    job.stall(0, "save train.py 88", phase="checkpoint", limit_s=300)
    job.each(job.end, "failed", but=[0], ago_s=1, peer_fault=pb.PEER_FAULT_TIMED_OUT)
    job.end(0, "killed", signal=signal.SIGTERM)
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_FAILED, ["rank-0"])
    assert "`save` (train.py:88)" in job.status().message


def test_an_exception_is_named_and_not_those_that_follow(job):
    # Their reports say that they came first.
    job.each(job.lose_peer, but=[1, 3], ago_s=1)
    job.end(3, "killed", signal=signal.SIGTERM, ago_s=1)
    job.end(1, "failed", *READING, exception="ValueError: bad <b>batch</b>\x1b[2J\nmore")
    [finding] = job.findings().findings
    assert (finding.kind, finding.worker) == (pb.FINDING_KIND_STOPPED_WORKER, "rank-1")
    assert finding.message.startswith(
        "rank-1 failed at step 100 in `read_shard` (data.py:41): ValueError: bad <b>batch</b>"
    )
    assert job.status().state == pb.RUN_STATE_FAILED


def test_an_exception_stays_text_in_a_terminal(job, cli):
    job.end(1, "failed", "f\x1b[2J a.py 1", exception="E: \x1b[2J")
    assert "\x1b" not in cli("status", job.model, "--all-stacks") + cli("doctor", job.model)


@pytest.mark.parametrize("others", ["lose_peer", "wait", "terminated"])
def test_a_killed_rank_is_named(job, others):
    job.end(2, "killed", ago_s=0.5)
    if others == "terminated":
        job.each(job.end, "killed", but=[2], signal=signal.SIGTERM)
    else:
        job.each(getattr(job, others), but=[2])
    status = job.status()
    assert (status.state, blamed(job)) == (pb.RUN_STATE_KILLED, ["rank-2"])
    assert [incident.kind for incident in status.incidents] == [pb.FINDING_KIND_STOPPED_WORKER]


def test_heartbeats_that_are_slow_in_coming_do_not_show_that_others_went_on(job):
    job.end(2, "killed", ago_s=45)
    job.each(job.lose_peer, but=[2])
    assert [incident.workers for incident in job.status().incidents] == [["rank-2"]]
    assert job.status().state == pb.RUN_STATE_KILLED


def test_a_rank_whose_machine_is_gone(client, model):
    job = Job(client, model, period_s=1)
    job.each(job.lose_peer, but=[2])
    assert blamed(job) == []
    wait_until(lambda: blamed(job), "the rank to fall silent")
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_SILENT, ["rank-2"])


def test_a_lost_machine_stays_the_cause_when_the_launcher_ends_the_rest(client, model):
    job = Job(client, model, period_s=1)
    job.period_s = 60
    job.each(job.wait, but=[3])
    wait_until(lambda: blamed(job), "the rank to fall silent")
    job.end(1, "killed", signal=signal.SIGABRT)
    job.each(job.end, "killed", but=[1, 3], signal=signal.SIGTERM)
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_SILENT, ["rank-3"])


def test_the_rank_that_a_watchdog_aborts_is_not_the_cause(job):
    job.each(job.wait, but=[0])
    job.stall(0, "save train.py 88", phase="checkpoint", limit_s=3000)
    job.end(2, "killed", signal=signal.SIGABRT, ago_s=1)
    job.each(job.end, "killed", but=[2], signal=signal.SIGTERM)
    assert blamed(job) == ["rank-0"]


def test_an_evaluator_beside_a_job_hides_nothing(client, model):
    job = Job(client, model, ranks=5)
    job.beat(4, steps=7)
    job.each(job.stall, "step train.py 12", but=[2, 4])
    job.stall(2, *READING)
    assert blamed(job) == ["rank-2"]

    job = Job(client, model, ranks=5, run="dead")
    job.end(1, "failed", ago_s=10, exception="KeyError: 1")
    job.each(job.lose_peer, but=[1, 4], ago_s=9)
    job.beat(4, steps=7)
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_FAILED, ["rank-1"])


def test_workers_that_are_lost_together_are_one_incident(client, model):
    job = Job(client, model, ranks=16)
    for rank in range(7):
        job.end(rank, "killed", signal=signal.SIGTERM, ago_s=29)
    job.end(7, "failed", ago_s=30)
    job.each(job.beat, but=range(8), steps=200)
    [incident] = job.status().incidents
    assert incident.workers == ["rank-7"] and "7 others were lost with it" in incident.message


def test_a_subgroup_that_works_in_a_phase_is_no_hang(job):
    job.each(job.wait, but=[0, 1])
    job.each(job.wait, ("all_reduce", 9, "tp"), but=[2, 3], phase="eval", limit_s=300)
    assert job.status().state == pb.RUN_STATE_RUNNING


def test_groups_of_one_name_are_not_compared(job):
    for rank in job.ranks:
        own = dump(("all_reduce", 1200 + 300 * (rank // 2)), members=(rank // 2 * 2, rank | 1))
        job.stall(rank, *IN_BACKWARD, recorder_dumps=[own])
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_HUNG, [])


def test_a_cancelled_job_whose_signals_come_apart(job):
    job.end(0, "killed", signal=signal.SIGTERM, ago_s=0.5)
    job.lose_peer(1, ago_s=0.4)
    job.each(job.end, "killed", but=[0, 1], signal=signal.SIGTERM)
    assert (job.status().state, len(job.status().incidents)) == (pb.RUN_STATE_KILLED, 0)


def test_an_error_on_all_ranks_blames_none(job):
    job.each(job.end, "failed", *READING, exception="KeyError: 'x'")
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_FAILED, [])
    assert "All 4 workers" in job.status().message


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ({"state": "finished"}, "FINISHED"),
        ({"state": "killed", "signal": signal.SIGINT}, "KILLED"),
        ({"state": "killed", "signal": signal.SIGTERM}, "KILLED"),
    ],
)
def test_a_run_that_ends_or_is_told_to_has_no_incident(job, ending, state):
    job.each(job.end, **ending)
    assert job.status().state == getattr(pb, f"RUN_STATE_{state}")
    assert not job.status().incidents and not job.findings().findings


def test_a_lost_worker_of_a_run_that_goes_on(job):
    job.end(1, "killed", ago_s=30)
    job.each(job.beat, but=[1], steps=200)
    assert (job.status().state, blamed(job)) == (pb.RUN_STATE_RUNNING, ["rank-1"])
    assert job.status().message.endswith("The others went on.")


def test_a_worker_that_is_replaced_makes_no_new_attempt(job):
    job.end(1, "killed")
    job.start_ns += 10**9
    job.beat(1, steps=0)
    assert job.status().attempts == 1


def test_an_older_heartbeat_changes_nothing(job):
    late = job.request(0)
    job.each(job.end, "finished")
    job.client.call("Push", late)
    assert job.status().state == pb.RUN_STATE_FINISHED


def test_a_pushed_file_has_no_state(push, client, cli):
    model = push(FAULTS / "late_rank").model
    status = client.GetRunStatus(selector={"model": model})
    assert (status.state, status.attempts, len(status.workers)) == (0, 0, 0)
    assert "STATE" not in cli("runs", model)
    assert "0 attempts" in error_line(cli.run("status", model, "--attempt", "1"))


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_answer_outlasts_the_job_and_the_server(serve, start, model, tmp_path, store):
    url = start(Postgres(tmp_path)).url if store == "postgres" else tmp_path / "data"
    server, client = serve(store=url)
    first = Job(client, model)
    hang(first)
    first.each(first.end, "killed", signal=signal.SIGTERM)
    server.kill()
    _, client = serve(store=url)
    second = Job(client, model)
    status = second.status()
    assert (status.state, status.attempt, status.attempts) == (pb.RUN_STATE_RUNNING, 2, 2)
    assert [(each.attempt, each.workers) for each in status.incidents] == [(1, ["rank-2"])]
    assert second.status(attempt=1).stacks[0].location == "read_shard (data.py:41)"
    [finding] = second.findings().findings
    assert finding.message.startswith("In attempt 1 of 2: rank-2 had been in `read_shard`")


def test_metrics_follow_the_state_without_steps(serve, model):
    server, client = serve()
    job = Job(client, model)

    def scrape(name, label):
        return Http(server).metrics().by(label, f"stepscope_run_{name}")

    assert (scrape("state", "state"), scrape("incident", "kind")) == ({"running": 1}, {})
    hang(job)
    assert (scrape("state", "state"), scrape("incident", "kind")) == ({"hung": 1}, {"hang": 1})
    job.each(job.end, "finished", steps=101)
    assert (scrape("worker_states", "state"), scrape("incident", "kind")) == ({"finished": 4}, {})

    run = {"model": model, "run": job.request(0).source.run or "default"}
    for state, number, incidents in [
        ("failed", 0, {"failure": 1}),
        ("killed", signal.SIGKILL, {"failure": 1}),
        ("killed", signal.SIGTERM, {}),
        ("finished", 0, {}),
        ("killed", signal.SIGSEGV, {"failure": 1}),
    ]:
        ending = {"state": f"RUN_STATE_{state.upper()}", "signal": number}
        client.ReportFalseStart(**run, ending=ending)
        assert (scrape("state", "state"), scrape("incident", "kind")) == ({state: 1}, incidents)
        assert len(job.status().incidents) == len(incidents)
    assert scrape("worker_states", "state") == {}
    client.Push(source=run, timings={"steps": [{"duration_us": 1}]})
    assert scrape("state", "state") == {"finished": 1}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"period_us": 0}, "period_us is 0"),
        ({"uptime_us": math.nan}, "a time of nan"),
        ({"ending": {"state": "RUN_STATE_HUNG"}}, "not finished, failed or killed"),
        ({"stall": {"recorder_dumps": [b'{"entries": [']}}, "is no JSON object"),
        ({"phase": "x" * (5 << 20)}, "no valid heartbeat of up to"),
    ],
)
def test_a_bad_heartbeat_is_refused(job, fields, words):
    assert words in refusal(grpc.StatusCode.INVALID_ARGUMENT, job.beat, 0, **fields)
    assert job.status().state == pb.RUN_STATE_RUNNING


def test_a_deep_stack_keeps_the_jobs_own_line(job):
    job.each(job.wait, but=[2])
    job.stall(2, *["call _module.py 1"] * 500, *READING, recorder_dumps=[dump()])
    assert job.status().stacks[0].location == "read_shard (data.py:41)"


@needs_public_jobs
@pytest.mark.parametrize("case", ["gpu_error", "lock_gil"])
def test_public_hangs_name_the_injected_ranks(client, model, case):
    job = Job(client, model, ranks=16)
    for rank in job.ranks:
        job.stall(
            rank, recorder_dumps=[(PUBLIC_JOBS / f"hangs/{case}/rank{rank}.json").read_bytes()]
        )
    print(job.status().message)
    assert sorted(job.status().incidents[0].workers) == ["rank-14", "rank-9"]

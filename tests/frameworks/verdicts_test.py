"""Holds `doctor` and `summary` against the stopwatches of the jobs in jobs.py.

To run those that depend on chance twenty times:
STEPSCOPE_TEST_RUNS=20 tools/test-frameworks -k 'slow_data_loader_is_found or healthy'
"""

import inspect
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from statistics import median

import pytest

from tests.frameworks import jobs
from tests.support.paths import built
from tests.support.process import free_port, wait_until

RUNS = range(int(os.getenv("STEPSCOPE_TEST_RUNS", "1")))
# A busy machine gives a job real stalls and slowdowns. Counted runs get no second try.
pytestmark = [] if len(RUNS) > 1 else [pytest.mark.tried_twice]


def near(share):
    return pytest.approx(share, abs=0.05)


@pytest.fixture
def model(request):
    return f"{request.node.name}-{uuid.uuid4().hex[:4]}"


@pytest.fixture
def laps_s():
    """Of the last job, by step: the time of its training, and in DDP each rank's CPU time."""
    return {}


@pytest.fixture
def faults(client, model, laps_s):
    """The findings, but for those that the job's own clocks bear out. A shared core's pace can
    drift by a third."""

    def is_drift(finding):
        if finding.kind == "slowdown" and "train" in laps_s:
            step, train_s = int(re.search(r"at step (\d+)", finding.message)[1]), laps_s["train"]
            before_s, after_s = train_s[:step], train_s[step:]
            # The finding does not say how far its two sides reach.
            return any(
                median(after_s[:steps]) > 1.1 * median(before_s[-steps:])
                for steps in (10, 20, 50, len(train_s))
            )
        if finding.kind == "straggler":
            traced = {row.step for row in client.steps(model).steps if row.breakdown}
            cpu_s = {
                rank: sum(laps_s[rank][step] for step in traced) for rank in ("rank-0", "rank-1")
            }
            return cpu_s[finding.worker] > 1.05 * min(cpu_s.values())
        return False

    return lambda: [each for each in client.findings(model).findings if not is_drift(each)]


@pytest.fixture
def job(run, model, laps_s):
    def job(name, *numbers, ranks=1, **variables):
        launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks)
        launcher += ("--local-addr", "127.0.0.1")
        command = (sys.executable, *(launcher if ranks > 1 else ()), jobs.__file__, name, *numbers)
        seconds = json.loads(run(*command, MODEL=model, GLOO_SOCKET_IFNAME="lo", **variables))
        laps_s.update(seconds.pop("laps"))
        return seconds

    return job


@pytest.fixture
def only_finding(faults):
    def only_finding(kind, truth):
        findings = faults()
        assert [finding.kind for finding in findings] == [kind], findings
        print(f"said {findings[0].step_fraction:.1%}, truth {truth:.1%}: {findings[0].message}")
        assert findings[0].step_fraction == near(truth)
        return findings[0]

    return only_finding


def location(function, text):
    """Of the line in a function of jobs.py that has `text`."""
    lines, first = inspect.getsourcelines(function)
    [line] = [first + i for i, source in enumerate(lines) if text in source]
    return f"`{function.__name__}` (jobs.py:{line})"


@pytest.mark.parametrize("number", range(max(len(RUNS), 5)))
def test_a_slow_data_loader_is_found(job, only_finding, client, model, number):
    seconds = job("slow_loader", number % 5)
    truth = seconds["input"] / seconds["total"]
    only_finding("input_bound", truth)
    summary = client.summary(model, skip_warmup=True)
    assert summary.breakdown.input_us / summary.step_time.avg_us == near(truth)


@pytest.mark.parametrize("name", ["blocking_loader", "slow_generator", "handler_with_slow_loader"])
def test_other_waits_for_data(job, only_finding, name):
    seconds = job(name)
    finding = only_finding("input_bound", seconds["input"] / seconds["total"])
    assert ("Single waits last up to 2.0" in finding.message) == (name == "blocking_loader")


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_a_slow_loader_of_keras(job, only_finding, client, model, backend):
    job("keras_with_slow_loader", KERAS_BACKEND=backend)
    # It sleeps for 50 ms.
    only_finding("input_bound", 50_000 / client.summary(model, skip_warmup=True).step_time.avg_us)


def excess_share(seconds, stalls_replace_steps=False):
    usual_s = seconds["train"] / seconds["steps"]
    return (seconds["stall"] - 5 * usual_s * stalls_replace_steps) / seconds["total"]


def test_checkpoints(job, only_finding, cli, model):
    seconds = job("checkpoints")
    finding = only_finding("slow_steps", excess_share(seconds))
    assert finding.message.startswith("5 steps, every 50th, took ")
    assert finding.message.endswith(f"in {location(jobs.save_checkpoint, 'sleep')}.")
    rows = cli("steps", model, "--slowest", "--limit", 5).splitlines()[1:]
    assert ["save_checkpoint (jobs.py:" in row for row in rows] == [True] * 5


def test_validation(job, only_finding):
    finding = only_finding("slow_steps", excess_share(job("validation")))
    assert finding.message.startswith("5 steps, every 50th, took ")
    assert "in `validate` (jobs.py:" in finding.message


def test_named_validation_is_a_phase(job, faults, client, model):
    seconds = job("validation", 1)
    wall = client.summary(model).wall_time
    phases_us = {phase.name: phase.time_us for phase in wall.phases}
    assert phases_us["eval"] == pytest.approx(seconds["stall"] * 1e6, rel=0.02)
    assert wall.useful_us + wall.input_us == pytest.approx(
        (seconds["train"] + seconds["input"]) * 1e6, rel=0.05
    )
    assert wall.unaccounted_us < wall.total_us / 100
    assert faults() == []


def test_recompilation(job, only_finding):
    finding = only_finding("slow_steps", excess_share(job("recompiles"), True))
    assert finding.message.startswith("5 steps, every 50th, took ")
    assert f"in compilation from {location(jobs.recompiles, 'backward')}" in finding.message


def test_garbage_collection(job, only_finding):
    finding = only_finding("slow_steps", excess_share(job("garbage")))
    assert finding.message.endswith("in garbage collection.")


def test_logging_is_not_input(job, only_finding):
    seconds = job("logging_between_blocks")
    finding = only_finding("work_between_steps", seconds["stall"] / seconds["total"])
    assert location(jobs.log_metrics, "sleep") in finding.message


@pytest.mark.parametrize("cycle", [8, 16])
def test_a_whole_cycle_of_accumulation_is_traced(job, faults, client, model, cycle):
    seconds = job("accumulation", cycle)
    summary = client.summary(model, skip_warmup=True)
    step_us = seconds["train"] / seconds["steps"] * 1e6
    assert summary.step_time.avg_us == pytest.approx(step_us, rel=0.05)
    # Adam makes its state in its first step, which so stands for no other.
    assert cycle - 1 not in [row.step for row in client.steps(model).steps if row.breakdown]
    [optimizer] = client.op_table(model, name_filter="^Optimizer.step", skip_warmup=True).rows
    assert optimizer.occurrences * cycle == summary.steps
    assert faults() == []


@pytest.mark.parametrize(("read_every", "pause_every"), [(10, 0), (0, 20), (0, 0)])
def test_a_loop_that_runs_ahead_of_jax(job, faults, client, model, read_every, pause_every):
    seconds = job("jax_ahead", read_every, pause_every)
    step_us = (seconds["loop"] - seconds.get("pause", 0)) / seconds["steps"] * 1e6
    summary = client.summary(model, skip_warmup=True)
    print(f"truth {step_us:.0f} us: {summary.step_time}")
    profiling_us = sum(p.time_us for p in summary.wall_time.phases if p.name == "(profiling)")
    assert summary.step_time.avg_us == pytest.approx(step_us - profiling_us / 200, rel=0.05)
    assert summary.step_time.p50_us == pytest.approx(step_us, rel=0.2)
    assert faults() == []


def test_a_wait_that_jax_works_through_is_no_fault(job, client, model):
    # A step takes over 8 ms.
    job("jax_ahead", 0, 0, 4)
    summary = client.summary(model, skip_warmup=True)
    assert summary.wall_time.input_us / summary.wall_time.useful_us == near(0)


@pytest.mark.parametrize("number", RUNS)
@pytest.mark.parametrize(("name", "ranks"), [("healthy", 1), ("ddp", 2)])
def test_a_healthy_job_has_no_finding(job, faults, client, model, name, ranks, number):
    job(name, ranks=ranks)
    reply = client.findings(model)
    summary = client.summary(model, skip_warmup=True)
    share = summary.breakdown.communication_us / summary.traced_step_time.avg_us
    print(f"communication {share:.1%}: {reply.message}")
    assert [finding.message for finding in faults()] == []
    assert (len(client.runs(model)), summary.workers, summary.attempts) == (1, ranks, 1)


def test_each_launch_without_a_name_is_a_run(job, run, client, model):
    for _ in range(2):
        job("steady", 0, 5, 1, 1)
    # Nothing but the process group links these ranks.
    for _ in range(2):
        port = str(free_port())
        ranks = [
            subprocess.Popen(
                [sys.executable, jobs.__file__, "ddp", "3"],
                env={
                    **os.environ,
                    **{"MODEL": model, "STEPSCOPE_SERVER": client._server, "RANK": str(rank)},
                    **{"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"},
                    **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port},
                },
            )
            for rank in range(2)
        ]
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    assert sorted(each.workers for each in client.runs(model)) == [1, 1, 2, 2]


@pytest.mark.parametrize("has_new_names", [False, True])
def test_restarts(server, client, model, has_new_names):
    # Each attempt has a slow first step, is killed, and is resumed two steps back.
    for attempt in range(3):
        variables = {"STEPSCOPE_SERVER": server.address, "STEPSCOPE_RUN": "run", "MODEL": model}
        variables["WORKER"] = f"pod-{attempt * has_new_names}"
        command = (sys.executable, jobs.__file__, "steady", 4 * attempt, 6, 100, 13, 700, 1)
        assert subprocess.run(list(map(str, command)), env=os.environ | variables).returncode == -9
    summary = client.summary(model, skip_warmup=True)
    assert (summary.attempts, summary.timed_steps) == (3, 15)
    assert summary.step_time.avg_us == pytest.approx(100_000, rel=0.03)
    assert summary.examples_per_second == pytest.approx(130, rel=0.03)
    wall = summary.wall_time
    assert (wall.useful_us, wall.repeated_us) == pytest.approx((14e5, 4e5), rel=0.03)
    assert wall.start_up_us > 3 * 700_000 and wall.downtime_us > 2 * 450_000
    # Only the newest attempt's worker has stopped. The others were replaced.
    stopped = wait_until(lambda: client.stragglers(model).stopped_workers, "the last kill")
    assert [(each.worker, each.state) for each in stopped] == [(variables["WORKER"], "killed")]
    newest, restarts, *earlier = client.findings(model).findings
    assert restarts.kind == "restarts"
    for finding, step in zip([newest, *earlier], [13, 9, 5], strict=True):
        assert finding.message.endswith(f"was killed by SIGKILL at step {step}.")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_loses_at_most_half_a_second(server, client, model, number):
    result = subprocess.run(
        [sys.executable, jobs.__file__, "killed", str(int(number))],
        env=os.environ | {"STEPSCOPE_SERVER": server.address, "MODEL": model},
        capture_output=True,
    )
    assert result.returncode == -number
    assert client.summary(model).timed_steps >= int(result.stdout)


def test_the_gate(job, server, model):
    def gate(name, steps, step_ms, examples):
        job("steady", 0, steps, step_ms, examples, STEPSCOPE_RUN=name)
        command = [built("client/cli/stepscope"), "diff", model, "--base", "main", "--run", name]
        command += ["--fail-above", "5%", "--server", server.address]
        result = subprocess.run(command, capture_output=True, text=True)
        print(result.stdout)
        return result.returncode

    job("steady", 0, 40, 40, 64, STEPSCOPE_RUN="main")
    # Half the batch in three quarters of the time is a third less throughput.
    assert gate("pr-42", 30, 30, 32) == 3
    assert gate("pr-42", 40, 40, 64) == 0
    assert gate("pr-43", 3, 395, 64) == 4

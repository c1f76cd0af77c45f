"""The commands that answers suggest, run by a shell as they are printed."""

import os
import re
import shlex
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.e2e.harness import programs
from tests.e2e.harness.heartbeats import Job
from tests.e2e.harness.jobs import LAYERS, START, Op, push_job, push_timings, scaled
from tests.support import pb

# Each needs care in a shell or in a list of flags.
MODEL = "-it's $my model"
RUN = "--try 2"
SINCE = START - timedelta(seconds=190.25)
UNTIL = START + timedelta(seconds=75.5)
WORKERS = [f"w{worker}" for worker in range(11)]


def idle(client, model):
    ops = [Op("launch", 100), *(replace(op, kernel="k", gap_us=1000) for op in LAYERS)]
    push_job(client, model, lambda *_: ops, run=RUN, workers=12)


def slowdown(client, model):
    push_job(
        client,
        model,
        lambda _, step: scaled(LAYERS, 1 + (step >= 40)),
        run=RUN,
        workers=12,
        steps=80,
    )


def stragglers(client, model):
    for number in range(12):
        times_us = [1500 if number < 4 else 1000] * 200
        push_timings(client, model, times_us, run=RUN, worker=f"w{number}")


def stalls(client, model):
    for number in range(12):
        times_us = [3e6 if step % 20 == 19 else 1e5 for step in range(200)]
        push_timings(client, model, times_us, run=RUN, worker=f"w{number}")


def suggested(text):
    return re.findall(r"`(stepscope [^`]*)`", text)


def type_in(cli, command):
    """Nothing but the command itself names the server."""
    path = f"{Path(cli.program).parent}:{os.environ['PATH']}"
    return programs.output(programs.run("sh", "-c", command, env={"PATH": path}))


def doctor(cli, model, *flags):
    return programs.output(
        programs.run(cli.program, "doctor", "--server", cli.address, *flags, "--", model)
    )


def values(command, flag):
    words = shlex.split(command)
    return [words[i + 1] for i, word in enumerate(words) if word == flag]


@pytest.mark.parametrize(
    ("push", "expected"),
    [
        (idle, {"top": "launch"}),
        (slowdown, {"shifts": "at step 40", "step": "layer_0"}),
        (stragglers, {"diff": "+50.0%", "stragglers": "4 workers are stragglers"}),
        (stalls, {"steps": "3.00 s"}),
    ],
)
def test_they_work_and_keep_the_range_and_the_workers(cli, client, push, expected):
    model = f"{MODEL} {push.__name__}"
    push(client, model)
    narrowing = ["--since", SINCE.isoformat(), "--until", UNTIL.isoformat()]
    narrowing += [word for worker in WORKERS for word in ("--worker", worker)]
    for flags in ([], narrowing):
        commands = suggested(doctor(cli, model, *flags))
        assert {shlex.split(command)[3] for command in commands} == expected.keys()
        for command in commands:
            name = shlex.split(command)[3]
            assert expected[name] in type_in(cli, command)
            assert values(command, "--run") == [RUN]
            is_diff = name == "diff"
            for side in ("--", "--base-") if is_diff else ("--",):
                times = values(command, f"{side}since") + values(command, f"{side}until")
                assert list(map(datetime.fromisoformat, times)) == ([SINCE, UNTIL] if flags else [])
            if is_diff:
                assert values(command, "--worker")[0] in WORKERS[:4]
                assert values(command, "--base-worker")[0] not in WORKERS[:4]
            else:
                assert values(command, "--worker") == (WORKERS if flags else [])


def test_they_keep_labels(cli, client, model):
    def ops_of(worker, step):
        return scaled(LAYERS, 1 + (step >= 40))

    push_job(
        client, model, ops_of, workers=4, steps=80, labels_of=lambda w: {"rack": f"r {w // 2}"}
    )
    commands = suggested(doctor(cli, model, "--label", "rack=r 1"))
    assert [values(command, "--label") for command in commands] == [["rack=r 1"]] * 2
    for command in commands:
        type_in(cli, command)


def test_those_about_a_hang(cli, client, model):
    push_job(client, model, run=RUN, workers=2)
    job = Job(client, model, run=RUN)
    job.each(job.wait, but=[2])
    job.stall(2, "read_shard data.py 41")
    # `status` takes no range.
    (command,) = suggested(doctor(cli, model, "--since", SINCE.isoformat()))
    assert "read_shard" in type_in(cli, command)
    (command,) = suggested(cli("stragglers", model, "--since", SINCE.isoformat()))
    assert "read_shard" in cli(*shlex.split(command)[1:])


def test_those_about_collectives(cli, client, model):
    ops = [*LAYERS, Op("all_reduce", 5000, pb.OP_KIND_COMMUNICATION)]
    push_job(client, model, lambda *_: ops, workers=3)
    # One worker alone could not show who is slow.
    (command,) = suggested(doctor(cli, model, "--worker", "w1"))
    assert "No stragglers" in type_in(cli, command)


def test_a_capture_names_its_run(cli, client, model):
    push_job(client, model, run=RUN)
    (command,) = suggested(cli("top", model, "--run", RUN, "--by", "source"))
    assert shlex.split(command) == ["stepscope", "capture", model, "--run", RUN, "--stack"]


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        (["--until", START + timedelta(seconds=35)], "This range is healthy"),
        (["--worker", "w0"], "The worker w0 is healthy"),
        (["--label", "rack=0"], "The selected workers are healthy"),
    ],
)
def test_a_healthy_part_is_no_verdict_on_the_run(cli, client, model, flags, verdict):
    def ops_of(worker, step):
        return scaled(LAYERS, 2 if worker == 3 and step >= 40 else 1)

    push_job(client, model, ops_of, workers=4, steps=80, labels_of=lambda w: {"rack": str(w // 2)})
    assert "straggler" in cli("doctor", model)
    flags = [each.isoformat() if isinstance(each, datetime) else each for each in flags]
    message = cli.reply(pb.GetFindingsResponse, "doctor", model, *flags).message
    assert message.startswith(verdict)
    assert "The rest of the run was not examined" in message

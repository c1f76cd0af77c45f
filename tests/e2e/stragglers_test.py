"""`stepscope stragglers` and FindStragglers."""

from dataclasses import replace

import grpc
import pytest

from tests.e2e.harness.jobs import LAYERS, START, Op, push_job, push_timings, scaled
from tests.e2e.harness.steps import MINUTE, commit, note_counts, refusal
from tests.support import pb

JOB = [Op("next_batch", 300, pb.OP_KIND_INPUT), *LAYERS]


def only(slow_worker, slow_ops):
    return lambda worker, step: slow_ops if worker == slow_worker else JOB


def stragglers(cli, *arguments):
    return cli.reply(pb.FindStragglersResponse, "stragglers", *arguments)


def accused(reply):
    return [straggler.worker for straggler in reply.stragglers]


@pytest.mark.parametrize(
    ("slow_ops", "cause", "op"),
    [
        (scaled(JOB, 1 + 2060 / 10_300), pb.STRAGGLER_CAUSE_HARDWARE, "layer_0"),
        (scaled(JOB, 1 + 2060 / 300, "next_batch"), pb.STRAGGLER_CAUSE_INPUT, "next_batch"),
        (scaled(JOB, 1 + 2060 / 4000, "layer_0"), pb.STRAGGLER_CAUSE_OPS, "layer_0"),
        ([*JOB, Op("evaluate", 2060)], pb.STRAGGLER_CAUSE_OPS, "evaluate"),
        ([replace(JOB[0], gap_us=2060), *LAYERS], pb.STRAGGLER_CAUSE_IDLE, None),
    ],
)
def test_names_the_worker_that_others_wait_for_and_why(cli, client, model, slow_ops, cause, op):
    push_job(client, model, only(5, slow_ops), workers=8, synchronous=True)
    reply = stragglers(cli, model)
    (straggler,) = reply.stragglers
    assert (straggler.worker, straggler.cause, straggler.peers) == ("w5", cause, 7)
    assert straggler.slowdown == pytest.approx(0.2, abs=0.01)
    assert reply.lost_time_per_step_us == pytest.approx(2060, abs=100)
    assert ("extra work" in cli("doctor", model)) == (op == "evaluate")
    if op:
        assert straggler.ops[0].name == op
    assert [score.is_straggler for score in reply.workers] == [True] + [False] * 7
    assert straggler.message in cli("stragglers", model)
    assert len(cli("stragglers", model, "--format", "csv").splitlines()) == 1 + 8


def test_two_ranks_with_three_traces_each(cli, client, model):
    slow = [*JOB, Op("extra", 20_000)]
    push_job(client, model, only(1, slow), workers=2, steps=3, noise=0.2, synchronous=True)
    assert accused(stragglers(cli, model)) == ["w1"]


def test_accuses_no_one_below_the_least_slowdown(cli, client, model):
    push_job(client, model, only(2, scaled(JOB, 1.04)), workers=8, noise=0.005)
    assert "No stragglers." in cli("stragglers", model)
    assert accused(stragglers(cli, model, "--min-slowdown", "2%")) == ["w2"]
    code = grpc.StatusCode.INVALID_ARGUMENT
    assert "min_slowdown" in refusal(
        code, client.FindStragglers, selector={"model": model}, min_slowdown=-1
    )


def test_finds_more_stragglers_than_it_explains(cli, client, model):
    push_job(client, model, lambda w, _: scaled(JOB, 1.2 + w / 10 if w < 10 else 1), workers=32)
    assert accused(stragglers(cli, model)) == [f"w{worker}" for worker in reversed(range(10))]


def test_other_roles_are_no_peers(cli, client, model):
    send = Op("send", 100, pb.OP_KIND_COMMUNICATION)
    roles = [
        *[[*JOB, send]] * 3,
        scaled([*JOB, send], 1.3),
        # The last stage of a pipeline, and parameter servers.
        [*JOB, send, replace(send, name="recv"), Op("loss", 9000)],
        *[[Op("apply", 30_000)]] * 2,
    ]
    push_job(client, model, lambda worker, _: roles[worker], workers=len(roles))
    reply = stragglers(cli, model)
    assert accused(reply) == ["w3"]
    groups = {score.worker: score.peer_group for score in reply.workers}
    assert groups["w0"] == groups["w3"] != groups["w4"] != groups["w5"] == groups["w6"]
    assert note_counts(reply) == {pb.NOTE_CODE_NO_PEERS: 1}


@pytest.mark.parametrize(
    ("shared", "extra"),
    [
        ([Op("SendRecv", 100, pb.OP_KIND_COMMUNICATION)], [Op("extra", 5150)]),
        ([], [Op(f"evaluate_{i}", 1030) for i in range(5)]),
    ],
)
def test_extra_work_does_not_part_one_worker_from_many(cli, client, model, shared, extra):
    push_job(client, model, lambda w, _: [*JOB, *shared, *extra * (w == 1)], workers=4, noise=0)
    (straggler,) = stragglers(cli, model).stragglers
    assert (straggler.worker, straggler.slowdown) == ("w1", pytest.approx(0.5))


def test_two_stages_are_no_peers(cli, client, model):
    stage = [*JOB, Op("SendRecv", 100, pb.OP_KIND_COMMUNICATION)]
    push_job(client, model, lambda w, _: [*stage, *[Op("loss", 5000)] * w], workers=2)
    reply = stragglers(cli, model)
    assert (accused(reply), note_counts(reply)) == ([], {pb.NOTE_CODE_NO_PEERS: 2})


def test_notes_extra_work_that_it_takes_for_a_role(cli, client, model):
    push_job(client, model, lambda w, _: [*JOB, *[Op("extra", 5000)] * (w < 2)], workers=4)
    reply = stragglers(cli, model)
    assert (accused(reply), note_counts(reply)) == ([], {pb.NOTE_CODE_NO_PEERS: 2})
    assert "2 workers have all the ops of another group and more" in cli("doctor", model)


@pytest.mark.parametrize(
    ("slower", "cause"), [("matmul", pb.STRAGGLER_CAUSE_OPS), (None, pb.STRAGGLER_CAUSE_HARDWARE)]
)
def test_one_long_op_does_not_blame_hardware(cli, client, model, slower, cause):
    ops = [Op("matmul", 8000), Op("relu", 500), Op("add", 500), Op("norm", 1000)]
    push_job(client, model, lambda w, _: scaled(ops, 1.5 if w == 1 else 1, slower), workers=4)
    (straggler,) = stragglers(cli, model).stragglers
    assert (straggler.worker, straggler.cause) == ("w1", cause)


def test_names_hardware_that_differs(cli, client, model):
    push_job(client, model, only(3, scaled(JOB, 1.5)), workers=4)
    assert "other hardware" not in stragglers(cli, model).stragglers[0].message
    for worker, gpu in enumerate(["A100", "A100", "A100", "V100"]):
        source = {"model": model, "worker": f"w{worker}"}
        commit(client, [pb.PushRequest(source=source, device={"type": "GPU", "model": gpu})])
    (straggler,) = stragglers(cli, model).stragglers
    assert "other hardware: V100, where a typical peer has A100." in straggler.message


def test_half_of_the_workers_with_only_timings_may_be_a_role(cli, client, model):
    for worker, us in enumerate([10_000, 10_000, 2000, 2000]):
        push_timings(client, model, [us] * 30, worker=f"w{worker}")
    reply = stragglers(cli, model)
    assert not reply.stragglers
    assert not any(score.is_straggler for score in reply.workers)
    assert note_counts(reply)[pb.NOTE_CODE_NO_PEERS] == 2


def test_a_little_logging_does_not_part_peers(cli, client, model):
    roles = [[*JOB, Op("log", 10)], scaled(JOB, 1.3)]
    push_job(client, model, lambda worker, _: roles[worker], workers=2)
    assert accused(stragglers(cli, model)) == ["w1"]


def test_a_label_names_peers(cli, client, model):
    paces = [1, 1, 1, 1.2, 2, 2]
    push_job(
        client,
        model,
        lambda worker, _: scaled(JOB, paces[worker]),
        workers=6,
        labels_of=lambda worker: {"gpu": "old" if worker >= 4 else "new"},
    )
    assert {"w4", "w5"} <= set(accused(stragglers(cli, model)))
    assert accused(stragglers(cli, model, "--peer-label", "gpu")) == ["w3"]
    mistyped = cli("stragglers", model, "--peer-label", "gup")
    assert "No worker could be compared" in mistyped
    assert '6 workers have no peer with the same value of the label "gup"' in mistyped


def test_each_run_and_time_range_stands_alone(cli, client, model):
    def ops_of(worker, step):
        return scaled(JOB, 1.5 if worker == 1 and step >= 15 else 1)

    push_job(client, model, ops_of, run="a", workers=3, steps=20, period=MINUTE)
    push_job(client, model, lambda *_: scaled(JOB, 3), run="b", workers=2, steps=20, period=MINUTE)
    middle = (START + 15 * MINUTE).isoformat()
    assert not stragglers(cli, model, "--until", middle).stragglers
    (straggler,) = stragglers(cli, model, "--since", middle).stragglers
    assert (straggler.run, straggler.worker, straggler.steps) == ("a", "w1", 5)
    assert straggler.slowdown == pytest.approx(0.5, abs=0.03)
    assert straggler.cause == pb.STRAGGLER_CAUSE_HARDWARE


def test_workers_with_only_timings(cli, client, model):
    for worker, us in enumerate([1000, 1000, 1300]):
        push_timings(client, model, [us] * 30, worker=f"w{worker}")
    reply = stragglers(cli, model)
    assert accused(reply) == ["w2"]
    assert reply.stragglers[0].cause == pb.STRAGGLER_CAUSE_UNSPECIFIED
    assert note_counts(reply) == {pb.NOTE_CODE_TOO_FEW_STEPS: 3}


def test_reports_a_worker_that_stopped(cli, client, model):
    push_job(client, model, lambda w, step: JOB if w != 1 or step <= 10 else [], workers=3)
    reply = stragglers(cli, model)
    assert [(w.worker, w.behind_us) for w in reply.stopped_workers] == [("w1", 20e6)]
    assert not reply.stragglers
    assert "stopped pushing" in cli("stragglers", model)
    remarks = cli.run("stragglers", model, "--format", "csv").stderr
    assert "Worker w1" in remarks
    assert "stopped pushing 20.0 s" in remarks


@pytest.mark.parametrize("steps", [1, 2])
def test_too_few_steps(cli, client, model, steps):
    push_job(client, model, only(0, scaled(JOB, 5)), workers=4, steps=steps)
    reply = stragglers(cli, model)
    assert not reply.stragglers
    assert note_counts(reply)[pb.NOTE_CODE_TOO_FEW_STEPS] == 4

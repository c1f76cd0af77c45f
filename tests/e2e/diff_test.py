"""`stepscope diff` and Compare."""

import csv
import io

import grpc
import pytest

from tests.e2e.harness.jobs import LAYERS, START, Op, push_job, push_timings, scaled
from tests.e2e.harness.programs import error_line
from tests.e2e.harness.steps import MINUTE, note_counts, refusal
from tests.support import pb, testdata

RUNS = ("--base", "a", "--run", "b")


def push_runs(client, model, new_ops, **options):
    push_job(client, model, run="a", **options)
    push_job(client, model, lambda worker, step: new_ops, run="b", **options)


def diff(cli, *arguments):
    return cli.reply(pb.CompareResponse, "diff", *arguments)


def verdicts(reply):
    return {
        row.name: row.self_time.verdict
        for row in reply.rows
        if row.self_time.verdict != pb.VERDICT_WITHIN_NOISE
    }


def test_ranks_ops_by_their_share_of_the_change(cli, client, model):
    new_ops = [*scaled(LAYERS[:-1], 2, only="layer_3"), Op("dropout", 200)]
    push_runs(client, model, new_ops, noise=0)
    reply = diff(cli, model, *RUNS)

    assert (reply.step_time.base_us, reply.step_time.new_us) == (10_000, 10_800)
    assert reply.breakdown.compute.change_us == 800
    assert [(row.name, row.self_time.change_us, row.share_of_change) for row in reply.rows[:3]] == [
        ("layer_3", 1000, 1.25),
        ("layer_5", -400, -0.5),
        ("dropout", 200, 0.25),
    ]
    assert verdicts(reply) == {
        "layer_3": pb.VERDICT_INCREASED,
        "layer_5": pb.VERDICT_REMOVED,
        "dropout": pb.VERDICT_ADDED,
    }
    by_type = diff(cli, model, *RUNS, "--by", "type").rows
    assert [(row.name, row.self_time.change_us) for row in by_type] == [
        ("layer", 600),
        ("dropout", 200),
    ]


@pytest.mark.parametrize(("later_us", "expected"), [(12_000, ["layer_3"]), (10_000, [])])
def test_an_op_that_may_hold_what_timings_prove_is_not_cleared(
    cli, client, model, later_us, expected
):
    def ops_of(worker, step):
        return scaled(LAYERS, 3 if step > 2 else 1, only="layer_3")

    # Two slow traces of four prove nothing.
    push_job(client, model, run="a", steps=5, noise=0)
    push_job(client, model, ops_of, run="b", steps=5, noise=0)
    push_timings(client, model, [10_000] * 400, run="a", worker="w0")
    push_timings(client, model, [10_000] * 200 + [later_us] * 200, run="b", worker="w0")
    assert verdicts(diff(cli, model, *RUNS)) == dict.fromkeys(expected, pb.VERDICT_UNSPECIFIED)


def test_the_interval_is_of_steps_and_not_of_calls_or_workers(cli, client, model):
    def ops_of(worker, step):
        return [Op("cell", 100 + 20 * (step % 2))] * 10

    for run in "ab":
        push_job(client, model, ops_of, run=run, workers=8, steps=11, noise=0)
    reply = diff(cli, model, *RUNS)
    assert (reply.new_steps.steps, reply.new_steps.samples) == (80, 10)
    # Ten steps a side that deviate by 100 us, and Student's t for 18 degrees of freedom.
    margin_us = 2.101 * (2 * 100**2 / 9) ** 0.5
    for change in (reply.step_time, reply.rows[0].self_time):
        assert (change.change_low_us, change.change_high_us) == pytest.approx(
            (-margin_us, margin_us), rel=1e-3
        )
    assert reply.rows[0].new_occurrences_per_step == 10


def test_a_thousand_unchanged_ops_give_no_crowd_of_discoveries(cli, client, model):
    ops = [Op(f"op_{i}", 100) for i in range(1000)]
    push_job(client, model, lambda worker, step: ops, run="a", steps=16, noise=0.1)
    slower = scaled(ops, 1.5, only="op_7")
    push_job(client, model, lambda worker, step: slower, run="b", steps=16, noise=0.1)
    reply = diff(cli, model, *RUNS)
    assert (len(reply.rows), reply.rows[0].name) == (1000, "op_7")
    # Uncorrected, about 50 would pass for changed.
    assert 1 <= len(verdicts(reply)) <= 2


def test_memory(cli, client, model):
    for run, size in (("a", 1000), ("b", 3000)):
        ops = [Op("buffer", 100, fields={"allocated_bytes": size})]
        push_job(client, model, lambda *_, ops=ops: ops, run=run, peak_of=lambda _, n=size: 2 * n)
    reply = diff(cli, model, *RUNS)
    assert reply.peak_memory.change_bytes == 4000
    assert reply.peak_memory.verdict == pb.VERDICT_INCREASED
    assert reply.rows[0].new_allocated_bytes_per_step == pytest.approx(3000)


@pytest.mark.parametrize(
    ("factor", "steps", "status", "words"),
    [
        (1.1, 31, 3, "Gate FAILED"),
        (1.02, 31, 0, "Gate passed"),
        (0.5, 31, 0, "Gate passed"),
        (1.1, 3, 4, "at least 3 steps"),
        (1.1, 1, 4, "too few steps"),
    ],
)
def test_gate(cli, client, model, factor, steps, status, words):
    push_runs(client, model, scaled(LAYERS, factor), steps=steps)
    table = cli.run("diff", model, *RUNS, "--fail-above", "5%")
    assert (table.returncode, table.stderr) == (status, "")
    assert words in table.stdout
    for form in ("json", "csv", "markdown"):
        result = cli.run("diff", model, *RUNS, "--fail-above", "0.05", "--format", form)
        assert result.returncode == status
        assert words in result.stderr


def test_timings_give_step_time_even_if_the_only_trace_is_warmup(cli, client, model):
    push_runs(client, model, LAYERS, steps=1)
    push_timings(client, model, [9e6] + [1000] * 20, run="a", worker="w0")
    push_timings(client, model, [9e6] + [1200] * 20, run="b", worker="w0")
    reply = diff(cli, model, *RUNS, "--fail-above", "25%")
    assert (reply.step_time.change_us, reply.gate.result) == (200, pb.GATE_RESULT_PASSED)
    assert len(reply.rows) == len(LAYERS)
    assert pb.NOTE_CODE_TOO_FEW_STEPS in note_counts(reply)


def gate(cli, model, *flags):
    result = cli.run("diff", model, *(flags or RUNS), "--fail-above", "5%")
    return result.returncode, result.stdout


@pytest.mark.parametrize("workers", [6, 48])
def test_differences_between_workers_are_not_noise(cli, client, model, workers):
    def job(factor):
        def ops_of(worker, step):
            us = 2000 if worker < workers / 3 else 10_000
            return [Op("work", factor * (us + 100 * (-1) ** step))]

        return ops_of

    for run, factor in (("a", 1), ("b", 1.2), ("c", 1)):
        push_job(client, model, job(factor), run=run, workers=workers, steps=11, noise=0)
    # Ten steps a side that deviate by 100 and 120 us, on 17 degrees of freedom.
    margin_us = 2.110 * ((100**2 + 120**2) / 9) ** 0.5
    times = ("--since", START.isoformat(), "--base-since", START.isoformat())
    for flags in (RUNS, RUNS + times):
        reply = diff(cli, model, *flags)
        for change in (reply.step_time, reply.traced_step_time, reply.breakdown.compute):
            assert change.change_us == pytest.approx(0.2 * 22_000 / 3)
            assert change.change_high_us - change.change_us == pytest.approx(margin_us, rel=1e-2)
        assert gate(cli, model, *flags)[0] == 3
    assert "Gate passed" in gate(cli, model, "--base", "a", "--run", "c")[1]


def test_differences_between_workers_timings_are_not_noise(cli, client, model):
    for run, factor in (("a", 1), ("b", 1.2)):
        for worker, us in (("ps", 2000), ("trainer", 10_000)):
            push_timings(client, model, [us * factor] * 21, run=run, worker=worker)
    assert gate(cli, model)[0] == 3


@pytest.mark.parametrize("calls", [1, 4])
def test_an_op_that_one_stage_runs_is_judged_by_that_stages_steps(cli, client, model, calls):
    def job(factor):
        def ops_of(worker, step):
            ops = [Op(f"stage{worker}_{i}", 1000) for i in range(3)] * calls
            return scaled(ops, factor, only="stage2_0")

        return ops_of

    for run, factor in (("a", 1), ("b", 1.3)):
        push_job(client, model, job(factor), run=run, workers=4)
    reply = diff(cli, model, *RUNS)
    assert verdicts(reply) == {"stage2_0": pb.VERDICT_INCREASED}
    assert reply.rows[0].self_time.change_us == pytest.approx(300 * calls / 4, rel=0.05)


def uneven_notes(reply):
    return [note.message for note in reply.notes if note.code == pb.NOTE_CODE_UNEVEN_CHANGE]


def tripled_on_w3(worker, step):
    return scaled(LAYERS, 3 if worker == 3 else 1, only="layer_3")


@pytest.mark.parametrize("synchronous", [False, True])
@pytest.mark.parametrize("workers", [8, 64])
def test_an_op_that_slows_on_one_worker_is_not_noise(cli, client, model, workers, synchronous):
    shape = {"workers": workers, "steps": 11, "synchronous": synchronous}
    push_job(client, model, run="a", **shape)
    push_job(client, model, tripled_on_w3, run="b", **shape)
    mended = ("--base", "b", "--run", "a")
    for flags, sign in ((RUNS, 1), (mended, -1)):
        reply = diff(cli, model, *flags)
        leader = next(row for row in reply.rows if row.name != "all_reduce")
        assert leader.name == "layer_3"
        assert leader.self_time.change_us == pytest.approx(sign * 2000 / workers, rel=0.1)
        assert verdicts(reply).keys() - {"all_reduce"} == {"layer_3"}
        [note] = uneven_notes(reply)
        assert note.startswith("Worker w3 changed more than the rest.")
    assert "unclear" in cli("diff", model, *RUNS)
    alone = diff(cli, model, *RUNS, "--worker", "w3", "--base-worker", "w3")
    assert verdicts(alone)["layer_3"] == pb.VERDICT_INCREASED


def test_a_worker_that_turns_slow_is_named_between_two_ranges(cli, client, model):
    def ops_of(worker, step):
        return tripled_on_w3(worker, step) if step >= 10 else LAYERS

    push_job(client, model, ops_of, workers=8, steps=20, noise=0, period=6 * MINUTE / 60)
    middle = (START + MINUTE).isoformat()
    reply = diff(cli, model, "--since", middle, "--base-until", middle)
    assert verdicts(reply) == {"layer_3": pb.VERDICT_UNSPECIFIED}
    assert "from 10.0 ms to 12.0 ms" in uneven_notes(reply)[0]


def job_of(workers, **odd):
    """Each of `workers` runs LAYERS, unless `odd` gives it other ops, as in w3=[...]."""
    return lambda worker, step: odd.get(f"w{worker}", LAYERS) if worker in workers else []


SLOW = scaled(LAYERS, 3, only="layer_3")
QUICK = scaled(LAYERS, 0.1, only="layer_3")
HEAVY = scaled(LAYERS, 1.5)


@pytest.mark.parametrize(
    ("base", "new", "words"),
    [
        (job_of(range(8)), job_of(range(8), w3=QUICK), "w3 changed more than the rest."),
        (job_of(range(8), w3=QUICK), job_of(range(8)), "w3 changed more than the rest."),
        (job_of(range(6), w0=HEAVY), job_of(range(8), w0=HEAVY, w3=SLOW), "w3 changed"),
        (job_of(range(8)), job_of(range(1, 9), w8=SLOW), "w8 (w0 in the base) changed"),
        (job_of(range(8)), job_of(range(8, 16), w9=SLOW), "w9 (w"),
        (job_of(range(16)), job_of(range(16), w2=SLOW, w3=SLOW), "and so did 1 other."),
    ],
)
def test_names_the_worker_that_changed(cli, client, model, base, new, words):
    # As many traces as a hook takes of a short job.
    for run, ops_of in (("a", base), ("b", new)):
        push_job(client, model, ops_of, run=run, workers=16, steps=4, noise=0.01)
    reply = diff(cli, model, *RUNS)
    assert words in uneven_notes(reply)[0]
    assert reply.rows[0].name == "layer_3"
    assert reply.rows[0].self_time.verdict == pb.VERDICT_UNSPECIFIED


def stages(added_us):
    return lambda worker, step: [Op("work", (10_000 if worker else 4000) + added_us)]


@pytest.mark.parametrize(
    ("base", "new"),
    [
        pytest.param(lambda *_: LAYERS, lambda *_: LAYERS, id="equal"),
        pytest.param(lambda *_: LAYERS, lambda *_: scaled(LAYERS, 1.5), id="all slower"),
        pytest.param(tripled_on_w3, tripled_on_w3, id="slow in both"),
        pytest.param(stages(0), stages(4000), id="the same time added"),
        pytest.param(job_of(range(32), w0=HEAVY), job_of(range(1, 32)), id="one missing"),
        pytest.param(
            job_of(range(16)),
            job_of(range(16, 32), w16=[Op("evaluate", 30_000)], w17=[Op("serve", 2000)]),
            id="other names and roles",
        ),
        pytest.param(
            lambda *_: LAYERS,
            lambda worker, step: scaled(LAYERS, 50 if (worker, step) == (3, 5) else 1),
            id="one stall",
        ),
    ],
)
def test_an_even_change_names_no_worker(cli, client, model, base, new):
    for run, ops_of in (("a", base), ("b", new)):
        push_job(client, model, ops_of, run=run, workers=32, steps=11, noise=0.05)
    reply = diff(cli, model, *RUNS)
    assert not uneven_notes(reply)
    assert pb.VERDICT_UNSPECIFIED not in verdicts(reply).values()


def test_a_stall_of_any_one_worker_counts_as_noise(cli, client, model):
    def ops_of(worker, step):
        return scaled(LAYERS, 50 if (worker, step) == (10, 5) else 1)

    push_job(client, model, run="a", workers=64, steps=11)
    push_job(client, model, ops_of, run="b", workers=64, steps=11)
    assert diff(cli, model, *RUNS).step_time.verdict == pb.VERDICT_WITHIN_NOISE


def test_one_more_call_of_an_occasional_op_is_noise(cli, client, model):
    def job(last):
        def ops_of(worker, step):
            return [Op(f"stage{worker}", 1000)] + [Op("retry", 500)] * (step <= last)

        return ops_of

    for run, last in (("a", 15), ("b", 16)):
        push_job(client, model, job(last), run=run, workers=4, noise=0)
    assert not verdicts(diff(cli, model, *RUNS))


@pytest.mark.parametrize(
    ("factor", "stall_us", "status"), [(1.2, 2e6, 3), (1.04, 2e6, 4), (1, 2e6, 4), (1, 4e6, 4)]
)
def test_checkpoints_do_not_hide_a_regression(cli, client, model, factor, stall_us, status):
    for run, us, stall in (("a", 1e5, 2e6), ("b", 1e5 * factor, stall_us)):
        push_timings(client, model, [us + stall * (i % 100 == 50) for i in range(201)], run=run)
    code, text = gate(cli, model)
    assert code == status
    assert ("slowest fifth" if status == 3 else "into a phase") in text


def test_a_few_timings_do_not_override_many_traces(cli, client, model):
    push_runs(client, model, scaled(LAYERS, 1.5), noise=0)
    push_timings(client, model, [9000] * 3, run="a", worker="w0")
    push_timings(client, model, [9000] * 30, run="b", worker="w0")
    reply = diff(cli, model, *RUNS)
    assert (reply.step_time.base_us, reply.step_time.new_us) == (10_000, 15_000)
    assert gate(cli, model)[0] == 3


def test_sides_that_overlap_can_fail_the_gate_but_not_pass_it(cli, client, model):
    push_runs(client, model, scaled(LAYERS, 1.08), noise=0)
    # Both runs together are 4% slower than the first.
    sides = {"selector": {"model": model}, "base": {"model": model, "run": "a"}}
    hidden = client.Compare(**sides, fail_above=0.05).gate
    assert hidden.result == pb.GATE_RESULT_INCONCLUSIVE
    assert "steps in common" in hidden.message
    failed = client.Compare(**sides, fail_above=0.01).gate
    assert failed.result == pb.GATE_RESULT_FAILED

    middle, later = ((START + MINUTE / part).isoformat() for part in (4, 3))
    flags = ("--run", "a", "--since", middle, "--base-until")
    assert "Gate passed" in gate(cli, model, *flags, middle)[1]
    text = gate(cli, model, *flags, later)[1]
    assert "Gate inconclusive. The two sides have steps in common" in text


def test_compares_workers_times_and_models(cli, client, model):
    def ops_of(worker, step):
        return scaled(scaled(LAYERS, 1 + worker, "layer_4"), 1 + step // 10, "layer_1")

    options = {"steps": 20, "noise": 0, "period": MINUTE}
    push_job(client, model, ops_of, workers=2, labels_of=lambda w: {"rack": str(w)}, **options)
    push_job(client, model + "-old", run="first", **options)
    middle = (START + 10 * MINUTE).isoformat()
    for flags, changed in [
        (("--worker", "w1", "--base-worker", "w0"), "layer_4"),
        (("--label", "rack=1", "--base-label", "rack=0"), "layer_4"),
        (("--since", middle, "--base-until", middle), "layer_1"),
        (("--worker", "w0", "--run", "default", "--base-model", model + "-old"), "layer_1"),
    ]:
        reply = diff(cli, model, *flags)
        assert verdicts(reply) == {changed: pb.VERDICT_INCREASED}, flags
        assert not reply.notes
    assert pb.NOTE_CODE_SELECTIONS_OVERLAP in note_counts(diff(cli, model, "--base-until", middle))
    empty = client.Compare(
        selector={"model": model}, base={"labels": {"rack": "9"}}, fail_above=0.05
    )
    assert pb.NOTE_CODE_NO_STEPS in note_counts(empty)
    assert empty.gate.result == pb.GATE_RESULT_INCONCLUSIVE


@pytest.mark.parametrize("case", testdata.CASES)
def test_a_recording_equals_itself(cli, model, case):
    for run in "ab":
        cli("push", "--model", model, "--run", run, testdata.FOLDER / case)
    reply = diff(cli, model, *RUNS)
    assert not verdicts(reply)
    top = cli.reply(pb.GetOpTableResponse, "top", model, "--run", "a", "--no-idle", "--skip-warmup")
    assert {(row.name, row.type): row.self_time.base_us for row in reply.rows} == pytest.approx(
        {(row.name, row.type): row.self_time_per_step_us for row in top.rows}
    )


def test_names_stay_text(cli, client, model):
    name = "=a|b\\|`c` <img> @team\n\x1b[2J"
    push_runs(client, model, [*LAYERS, Op(name, 5000)])
    assert "\x1b" not in cli("diff", model, *RUNS)
    rows = list(csv.DictReader(io.StringIO(cli("diff", model, *RUNS, "--format", "csv"))))
    assert rows[0]["name"].startswith("'=a|b")

    lines = cli("diff", model, *RUNS, "--format", "markdown", "--limit", "2").splitlines()
    header, rule, first, _, gap, hidden = lines[-6:]
    assert first.endswith(r"| added | `` =a\|b\x5c\|`c` <img> @team\x0a\x1b[2J `` |")
    assert header.count("|") == rule.count("|") == first.replace("\\|", "").count("|")
    assert (gap, hidden) == ("", "5 more rows hidden; --limit 0 shows all.")


def test_bad_questions(cli, client, model):
    push_runs(client, model, LAYERS, steps=2)
    assert "--base" in error_line(cli.run("diff", model, "--run", "b"), 2)
    for flags in ((), ("--worker", "w0"), ("--base-model", model)):
        assert "--run" in error_line(cli.run("diff", model, "--base", "a", *flags), 2)
    for limit in ("5", "-1%", "nan%", "soon"):
        assert "5%" in error_line(cli.run("diff", model, *RUNS, f"--fail-above={limit}"), 2)
    assert "the nearest: a, b" in error_line(cli.run("diff", model, "--base", "c", "--run", "b"))

    selector = {"model": model}
    for fields, words in [
        ({}, "base is required"),
        ({"base": selector, "group_by": pb.GROUP_BY_WORKER}, "group_by"),
        ({"base": selector, "fail_above": float("nan")}, "fail_above"),
        ({"base": selector, "page_token": "x"}, "page_token"),
    ]:
        code = grpc.StatusCode.INVALID_ARGUMENT
        assert words in refusal(code, client.Compare, selector=selector, **fields)


def test_labels_that_differ_are_shown(client, cli, model):
    for run, labels in (
        ("a", {"commit": "1111", "torch": "2.9", "flash": "on", "launch": "x"}),
        ("b", {"commit": "2222", "torch": "2.9", "launch": "y"}),
    ):
        for rank in "01":
            source = {"model": model, "run": run, "worker": rank}
            source["labels"] = {**labels, "host": run + rank}
            client.Push(source=source, timings={"steps": [{"step": 0, "duration_us": 1000}]})
    arguments = ("diff", model, *RUNS)
    assert cli.json(*arguments)["labels"] == [
        {"key": "commit", "base_value": "1111", "new_value": "2222"},
        {"key": "flash", "base_value": "on"},
    ]
    assert "commit 1111 2222 flash on -" in " ".join(cli(*arguments).split())

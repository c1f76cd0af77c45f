"""`stepscope shifts` and FindShifts."""

import random
from datetime import timedelta

import pytest

from tests.e2e.harness.jobs import (
    LAYERS,
    START,
    Op,
    push_job,
    push_timings,
    scaled,
    steps_payload,
)
from tests.e2e.harness.processes import Process, send
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import DAY, MINUTE, commit, note_counts, time_of
from tests.support import pb

SECOND = timedelta(seconds=1)


def shifts(cli, *arguments):
    return cli.reply(pb.FindShiftsResponse, "shifts", *arguments)


def noisy(*levels):
    dice = random.Random(1)
    return [us * dice.gauss(1, 0.02) for count, us in levels for _ in range(count)]


@pytest.fixture
def folded(serve, tmp_path):
    """Calls `fill(client)`, and gives a command line whose server has folded all that."""

    def folded(fill):
        server, client = serve(store=tmp_path)
        fill(client)
        assert server.stop() == 0
        return Cli(serve(store=tmp_path)[0].address)

    return folded


def test_places_a_shift_and_names_its_op_whether_folded_or_not(cli, client, model, folded):
    def fill(client):
        push_job(
            client,
            model,
            lambda worker, step: scaled(LAYERS, 3 if step >= 47 else 1, "layer_3"),
            workers=6,
            steps=90,
            synchronous=True,
            period=timedelta(seconds=10),
        )

    fill(client)
    for asked in (cli, folded(fill)):
        reply = shifts(asked, model)
        (shift,) = reply.shifts
        assert (reply.steps, shift.steps_before, shift.steps_after) == (89, 46, 43)
        assert (shift.step, time_of(shift)) == (47, START + timedelta(seconds=470))
        assert shift.after_us - shift.before_us == pytest.approx(2000, abs=100)
        assert shift.is_ongoing_slowdown
        assert shift.ops[0].name == "layer_3"
        assert shift.ops[0].self_time.change_us == pytest.approx(2000, abs=20)
        assert shift.breakdown.compute.change_us == pytest.approx(2000, abs=50)
        assert "rose by" in asked("shifts", model)
    assert not shifts(cli, model, "--min-shift", "30%").shifts
    assert not shifts(cli, model, "--since", (START + 8 * MINUTE).isoformat()).shifts


@pytest.mark.parametrize(
    ("op_change_us", "gap_us", "noise_us", "words"),
    [
        (4000, 0, 0, "changed most is gelu"),
        (100, 0, 0, "do not show this change"),
        (100, 4900, 0, "idle time changed by 4.90 ms"),
        (100, 0, 4000, "too few to show"),
    ],
)
def test_names_no_op_that_is_a_trifle_of_the_shift(
    client, model, op_change_us, gap_us, noise_us, words
):
    process = Process(model)
    for step in range(200):
        is_after = step >= 100
        process.step(step, 0.015 if is_after else 0.010)
        if step % 10 == 5:
            gelu = Op("gelu", 1000 + op_change_us * is_after, gap_us=gap_us * is_after)
            process.trace([Op("mm", 9000 + noise_us * (-1) ** (step // 10)), gelu])
    send(client, process)
    [shift] = client.FindShifts(selector={"model": model}).shifts
    findings = client.GetFindings(selector={"model": model}).findings
    [finding] = (each for each in findings if each.kind == pb.FINDING_KIND_SLOWDOWN)
    assert words in finding.message
    assert [op.name for op in shift.ops] == ["gelu"] * ("gelu" in words)
    assert ("gelu" in finding.message) == ("gelu" in words)


def test_a_slowdown_that_passed(cli, client, model):
    push_timings(client, model, noisy((100, 1000), (50, 1500), (100, 1000)))
    found = shifts(cli, model).shifts
    assert [(shift.step, shift.is_ongoing_slowdown) for shift in found] == [
        (100, False),
        (150, False),
    ]
    assert "has since recovered" in found[0].message
    assert cli.json("doctor", model)["healthy"]


@pytest.mark.parametrize("spell", [[(30, 5600)], [(25, 5000), (25, 6200), (25, 4000)]])
def test_the_end_of_a_brief_faster_spell_is_no_slowdown(client, model, spell):
    push_timings(client, model, noisy((400, 7500), *spell, (400, 7500)))
    found = client.FindShifts(selector={"model": model}).shifts
    assert [shift.is_ongoing_slowdown for shift in found] == [False] * (len(spell) + 1)
    assert "after a brief spell of faster steps" in found[-1].message
    assert client.GetFindings(selector={"model": model}).healthy


@pytest.mark.parametrize(
    ("levels", "period", "step", "lost_us"),
    [
        ([(500, 1000), (500, 2000), (20, 1000), (500, 2000)], SECOND, 500, 1000),  # No recovery.
        ([(500, 1000), (20, 600), (500, 2000)], SECOND, 520, 1000),
        ([(500, 1000), (15, 2000), (90, 1000), (500, 2000)], SECOND, 605, 1000),  # After a spike.
        ([(700, 1000), (120, 2000), (70, 1000), (30, 700), (700, 2000)], SECOND, 920, 1000),
        ([(100, 2000), (100, 1000), (500, 2000)], SECOND, 200, 1000),  # After a slow start.
        ([(200, 2000), (20, 1000), (100, 2000)], MINUTE, 220, 1000),  # It held for 20 minutes.
    ],
)
def test_a_slowdown_is_held_against_a_pace_that_lasted(
    client, model, levels, period, step, lost_us
):
    push_timings(client, model, noisy(*levels), period=period)
    found = client.FindShifts(selector={"model": model}).shifts
    assert [shift.step for shift in found if shift.is_ongoing_slowdown] == [step]
    (finding,) = client.GetFindings(selector={"model": model}).findings
    assert finding.time_at_stake_per_step_us == pytest.approx(lost_us, rel=0.03)


def test_slowdowns_of_one_size_each_name_their_own_shift(client, model):
    push_timings(client, model, noisy((200, 1000), (200, 2000), (200, 3000)))
    findings = client.GetFindings(selector={"model": model}).findings
    assert len(findings) == 2
    for step in (200, 400):
        [finding] = (each for each in findings if f"at step {step}," in each.message)
        assert finding.shift_time.ToDatetime(START.tzinfo) == START - (599 - step) * SECOND


def test_a_short_level_leaves_out_its_stalls_as_a_long_one_does(client, model):
    durations_us = noisy((295, 7000), (19, 10_000), (300, 7000))
    durations_us[::11] = [40_000] * len(durations_us[::11])
    push_timings(client, model, durations_us)
    rise, _ = client.FindShifts(selector={"model": model}).shifts
    assert (rise.before_us, rise.after_us) == pytest.approx((7000, 10_000), rel=0.02)


@pytest.mark.parametrize(
    ("device_us", "words"),
    [(0, "spent between steps: 20.1 ms a step against 100 us"), (20_000, "changed most is gelu")],
)
def test_a_shift_between_steps_is_placed_there_unless_ops_show_it(client, model, device_us, words):
    process = Process(model)
    for step in range(200):
        is_after = step >= 100
        process.step(step, 0.01 + 0.02 * is_after, between_steps_us=100 + 20_000 * is_after)
        if step % 10 == 5:
            process.trace([Op("mm", 8900), Op("gelu", 1000 + device_us * is_after)])
    send(client, process)
    [shift] = client.FindShifts(selector={"model": model}).shifts
    assert words in shift.message
    assert ("between steps" in shift.message) == (device_us == 0)


def test_one_ranks_new_work_between_steps_is_given_whole(client, model):
    ranks = [Process(model, rank=rank) for rank in range(4)]
    for rank, process in enumerate(ranks):
        process.steps(range(100), 0.01, between_steps_us=100)
        process.steps(range(100, 200), 0.03, between_steps_us=100 + 20_000 * (rank == 2))
    send(client, *ranks)
    [shift] = client.FindShifts(selector={"model": model}).shifts
    assert "spent between steps: 20.1 ms a step against 100 us" in shift.message


@pytest.mark.parametrize(("change_us", "is_named"), [(800, False), (5000, True)])
def test_one_trace_explains_only_a_large_shift(client, model, change_us, is_named):
    process = Process(model)
    for step in range(200):
        extra_us = change_us * (step >= 100)
        process.step(step, (10_000 + extra_us) / 1e6)
        if step in (0, 50, 130, 160, 190):
            process.trace([Op("mm", 9000), Op("gelu", 1000 + extra_us)])
    send(client, process)
    [shift] = client.FindShifts(selector={"model": model}).shifts
    assert ("gelu" in shift.message) == is_named
    assert ("too few to show" in shift.message) != is_named


def test_places_a_shift_exactly_in_a_history_too_long_to_read(folded, model):
    durations_us = noisy((7001, 1000), (3000, 1300))
    cli = folded(lambda client: push_timings(client, model, durations_us, period=MINUTE))
    reply = shifts(cli, model)
    assert [shift.step for shift in reply.shifts] == [7001]
    assert reply.steps < len(durations_us) / 5


@pytest.mark.parametrize(
    ("period_s", "before", "during", "after"),
    [(60, 7003, 12, 3000), (60, 7003, 15, 3009), (0.5, 50_111, 250, 40_000)],
)
def test_finds_a_short_episode_in_a_history_too_long_to_read(
    folded, model, period_s, before, during, after
):
    durations_us = noisy((before, 1000), (during, 1500), (after, 1000))
    period = timedelta(seconds=period_s)
    cli = folded(lambda client: push_timings(client, model, durations_us, period=period))
    reply = shifts(cli, model)
    assert [shift.step for shift in reply.shifts] == [before, before + during]
    assert note_counts(reply) == {pb.NOTE_CODE_STEPS_SAMPLED: reply.steps}
    assert reply.steps < len(durations_us) / 2
    doctor = cli.json("doctor", model)
    assert doctor["healthy"]
    assert [note["code"] for note in doctor["notes"]] == ["NOTE_CODE_NO_STEPS"]


def levels(reply):
    return [(shift.step, shift.before_us, shift.after_us) for shift in reply.shifts]


def level(step, before_us, after_us):
    return step, pytest.approx(before_us, rel=0.03), pytest.approx(after_us, rel=0.03)


@pytest.mark.parametrize(
    ("period", "before_us", "after_us", "first", "count"),
    [
        (4, 1000, 3000, 100, 200),
        (10, 0, 5000, 100, 300),
        (5, 0, 5000, 1000, 2000),
        (50, 0, 20_000, 1000, 2000),
    ],
)
def test_slow_steps_that_recur(cli, client, model, period, before_us, after_us, first, count):
    durations_us = noisy((count, 1000))
    for step in range(0, count, period):
        durations_us[step] += before_us if step < first else after_us
    push_timings(client, model, durations_us)
    ((step, *levels_us),) = levels(shifts(cli, model))
    # Any step of the period that ends with the first slower one could be the start.
    assert first - period < step <= first
    assert levels_us == pytest.approx([1000 + us / period for us in (before_us, after_us)], 0.03)
    assert not cli.json("doctor", model).get("healthy")


def test_slow_steps_that_stop_recurring(cli, client, model):
    durations_us = noisy((900, 1000))
    for step in range(300, 600, 10):
        durations_us[step] += 5000
    push_timings(client, model, durations_us)
    reply = shifts(cli, model)
    assert levels(reply) == [level(300, 1000, 1515), level(591, 1515, 1000)]
    assert not reply.shifts[0].is_ongoing_slowdown


def test_steady_checkpoints_and_chance_stalls_are_no_shift(cli, client, model):
    dice = random.Random(2)
    stalls = {f"every {n}": range(0, 2000, n) for n in (7, 21, 100, 450)}
    stalls |= {f"any {n}": dice.sample(range(2000), n) for n in (3, 20, 100)}
    stalls["last"] = [1950, 1975, 1999]
    for run, steps in stalls.items():
        durations_us = noisy((2000, 1000))
        for step in steps:
            durations_us[step] *= 30
        push_timings(client, model, durations_us, run=run)
    assert not shifts(cli, model).shifts


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ([(95, 1000), (5, 3000)], []),
        ([(6, 5000), (94, 1000)], []),
        ([(90, 1000), (10, 3000)], [(90, 1000, 3000)]),
        ([(9, 5000), (31, 1000), (40, 1200), (7, 4000)], [(40, 1000, 1200)]),
        ([(2490, 1000), (30, 2000), (2480, 1000)], [(2490, 1000, 2000), (2520, 2000, 1000)]),
    ],
)
def test_a_level_needs_ten_steps_of_its_own(cli, client, model, series, expected):
    push_timings(client, model, noisy(*series))
    assert levels(shifts(cli, model)) == [level(*shift) for shift in expected]


def push_worker(client, model, worker, durations_us, *, first=0, start_s=0, period_s=1):
    timings = [
        {
            "step": first + i,
            "duration_us": us,
            "time": START + timedelta(seconds=start_s + i * period_s),
        }
        for i, us in enumerate(durations_us)
    ]
    source = {"model": model, "worker": worker}
    commit(client, [pb.PushRequest(source=source, timings={"steps": timings})])


@pytest.mark.parametrize(
    ("other_us", "when"),
    [(2000, {"period_s": 2}), (800, {}), (1500, {"first": 100, "start_s": 100})],
    ids=["falls behind", "stops", "joins"],
)
def test_a_worker_with_other_steps_is_no_shift(cli, client, model, other_us, when):
    push_worker(client, model, "steady", noisy((200, 1000)))
    push_worker(client, model, "other", noisy((100, other_us))[::-1], **when)
    assert not shifts(cli, model).shifts


def test_a_shift_shows_after_a_worker_has_stopped(cli, client, model):
    push_worker(client, model, "steady", noisy((150, 1000), (50, 1300)))
    push_worker(client, model, "stops", noisy((100, 2000))[::-1])
    (shift,) = shifts(cli, model).shifts
    assert (shift.step, shift.relative_change) == (150, pytest.approx(0.3, abs=0.02))


def test_a_slower_successor_is_a_shift(cli, client, model):
    push_worker(client, model, "old", noisy((120, 1000)))
    push_worker(client, model, "new", noisy((200, 1500)), first=100, start_s=500)
    found = shifts(cli, model).shifts
    assert found[0].before_us == pytest.approx(1000, rel=0.03)
    assert found[-1].after_us == pytest.approx(1500, rel=0.03)


def push_files(client, model):
    """Each of two workers pushes 100 steps at once. `layer_3` triples from step 50."""
    steps = steps_payload(LAYERS)
    del steps.steps[:]
    for number, factor in enumerate(noisy((50, 1), (50, 3))):
        steps.steps.append(steps_payload(scaled(LAYERS, factor, "layer_3")).steps[0])
        steps.steps[-1].step = number
    commit(
        client,
        [
            pb.PushRequest(
                source={"model": model, "worker": f"w{worker}"},
                time=START + timedelta(seconds=worker),
                steps=steps,
            )
            for worker in range(2)
        ],
    )


def test_explains_a_shift_within_one_file_whether_folded_or_not(cli, client, model, folded):
    push_files(client, model)
    for asked in (cli, folded(lambda client: push_files(client, model))):
        reply = shifts(asked, model)
        assert levels(reply) == [level(50, 10_000, 12_000)]
        assert not reply.notes
        (op,) = reply.shifts[0].ops
        assert op.name == "layer_3"
        times_us = op.self_time.base_us, op.self_time.new_us
        assert times_us == pytest.approx((1000, 3000), rel=0.02)


def test_says_what_it_cannot_see(cli, client, model):
    push_timings(client, model, noisy((10, 1000), (10, 5000)), run="short")
    assert note_counts(shifts(cli, model)) == {pb.NOTE_CODE_TOO_FEW_STEPS: 1}
    push_timings(client, model, noisy((60, 1000)), run="old", period=DAY / 2)
    assert pb.NOTE_CODE_HISTORY_EXPIRED in note_counts(shifts(cli, model, "--run", "old"))
    assert pb.NOTE_CODE_NO_STEPS in note_counts(shifts(cli, model, "--until", "2001-01-01"))

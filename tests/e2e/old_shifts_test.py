"""Shifts in history that was pushed late, and folded before anyone asked."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.e2e.harness.folding import KINDS, open_store
from tests.e2e.harness.jobs import LAYERS, Op, length_us, scaled, steps_payload
from tests.e2e.harness.steps import DAY, HOUR, MINUTE, THIS_HOUR, commit, note_counts
from tests.support import pb
from tests.support.client import Client
from tests.support.server import Server

SECOND = timedelta(seconds=1)
AGES = {"7 hours": 7 * HOUR, "3 days": 3 * DAY, "13 days": 13 * DAY}
OLD = THIS_HOUR - 3 * DAY
REPEATS = [0, 6, 20]
DICE = random.Random(1)


def layers(slow):
    """`layer_3` takes 1 ms, or 3 ms if `slow`."""
    ops = scaled(LAYERS, 3 if slow else 1, "layer_3")
    return [replace(op, us=op.us * DICE.uniform(0.98, 1.02)) for op in ops]


def traces(model, worker, time, ops_by_number):
    """One request, as of a pushed file: its steps share a time."""
    payloads = {number: steps_payload(ops) for number, ops in ops_by_number.items()}
    steps = pb.Steps()
    steps.CopyFrom(next(iter(payloads.values())))
    del steps.steps[:]
    for number, payload in payloads.items():
        steps.steps.append(payload.steps[0])
        if number >= 0:
            steps.steps[-1].step = number
    return pb.PushRequest(source={"model": model, "worker": worker}, time=time, steps=steps)


def live(model, worker, start, numbers, ops_of):
    return [traces(model, worker, start + n * SECOND, {n: ops_of(n)}) for n in numbers]


def requests():
    for name, age in AGES.items():
        for worker in ("w0", "w1", "w2"):
            yield from live(name, worker, THIS_HOUR - age, range(150), lambda n: layers(n >= 80))

    # Newest first, and one worker's first file after the other's second.
    for worker, minutes in (("w0", (0, 10, 20)), ("w1", (12, 25, 90))):
        for index in (2, 1, 0):
            ops = {n: layers(n >= 130) for n in range(100 * index, 100 * index + 100)}
            yield traces("files", worker, OLD + minutes[index] * MINUTE, ops)

    # Three of its traces are slow: too few to make a level by themselves.
    def brief(n):
        return layers(1400 <= n < 1460)

    yield from live("sparse", "", OLD, range(0, 3000, 20), brief)
    timings = [
        {"step": n, "duration_us": length_us(brief(n)), "time": OLD + n * SECOND}
        for n in range(3000)
    ]
    yield pb.PushRequest(source={"model": "sparse"}, timings={"steps": timings})

    # It resumes from a checkpoint, and so repeats some steps.
    for repeats in REPEATS:
        model, numbers = f"successor {repeats}", range(60 - repeats, 120)
        yield from live(model, "old", OLD, range(60), lambda n: layers(False))
        yield from live(model, "new", OLD + HOUR / 2, numbers, lambda n: layers(True))

    # Its ops must not seem to go away just because it was traced less afterwards.
    def with_own_op(n):
        return [*layers(n >= 60)[1:], Op("own", 4000)]

    yield from live("roles", "other", OLD, [*range(60), 70, 90, 110], with_own_op)
    yield from live("roles", "w", OLD, range(120), lambda n: layers(n >= 60))

    def repeated(n):
        return [*layers(False), *[Op("again", 500)] * (7 if n >= 50 else 3)]

    yield from live("calls", "", OLD, range(100), repeated)

    yield traces("unnumbered", "", OLD, {-1 - n: layers(n >= 50) for n in range(100)})


@pytest.fixture(scope="module", params=KINDS)
def shifts(request, tmp_path_factory):
    with open_store(request.param, tmp_path_factory.mktemp("store")) as store:
        with Server(store=store.location) as server, Client(server.address) as client:
            commit(client, requests())
            assert server.stop() == 0
        store.fold()
        with Server(store=store.location) as server, Client(server.address) as client:
            yield lambda model, **more: client.FindShifts(selector={"model": model, **more})


def leading_op(shift):
    assert shift.ops, shift.message
    return shift.ops[0].name, shift.ops[0].self_time.base_us, shift.ops[0].self_time.new_us


def op(name, before_us, after_us):
    return name, pytest.approx(before_us, rel=0.02), pytest.approx(after_us, rel=0.02)


@pytest.mark.parametrize("workers", [[], ["w1"], ["w0", "w2"]], ids=["all", "one", "two"])
@pytest.mark.parametrize("age", AGES)
def test_names_the_op_at_any_age(shifts, age, workers):
    reply = shifts(age, workers=workers)
    (shift,) = reply.shifts
    assert (shift.step, leading_op(shift)) == (80, op("layer_3", 1000, 3000))
    assert shift.breakdown.compute.change_us == pytest.approx(2000, rel=0.1)
    assert not reply.notes


@pytest.mark.parametrize("workers", [[], ["w1"]], ids=["all", "one"])
def test_tells_steps_of_files_apart_by_number(shifts, workers):
    (shift,) = shifts("files", workers=workers).shifts
    assert (shift.step, leading_op(shift)) == (130, op("layer_3", 1000, 3000))


def test_explains_a_slowdown_that_has_few_traces(shifts):
    assert [leading_op(shift) for shift in shifts("sparse").shifts] == [
        op("layer_3", 1000, 3000),
        op("layer_3", 3000, 1000),
    ]


@pytest.mark.parametrize("repeats", REPEATS)
def test_compares_a_successor_with_the_worker_before_it(shifts, repeats):
    found = shifts(f"successor {repeats}").shifts
    first, last = leading_op(found[0]), leading_op(found[-1])
    assert first[0] == last[0]
    assert (*first[:2], last[2]) == op("layer_3", 1000, 3000)


def test_gives_both_sides_the_same_mix_of_workers(shifts):
    (shift,) = shifts("roles").shifts
    assert leading_op(shift) == op("layer_3", 1000, 3000)
    assert not {"own", "layer_0"} & {each.name for each in shift.ops}


def test_keeps_how_often_an_op_ran(shifts):
    (shift,) = shifts("calls").shifts
    assert leading_op(shift) == op("again", 1500, 3500)
    calls = shift.ops[0].base_occurrences_per_step, shift.ops[0].new_occurrences_per_step
    assert calls == (3, 7)


def test_does_not_blend_steps_that_it_cannot_tell_apart(shifts):
    reply = shifts("unnumbered")
    (shift,) = reply.shifts
    assert not shift.HasField("breakdown")
    assert note_counts(reply) == {pb.NOTE_CODE_TOO_FEW_STEPS: 1}

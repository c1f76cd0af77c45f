"""An answer is of the time range that was asked for, or begins by saying that it is not."""

import contextlib
import statistics
from datetime import UTC, timedelta

import pytest

from tests.e2e.harness.jobs import Op, steps_payload
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import DAY, HOUR, MINUTE, THIS_HOUR, commit, note_counts
from tests.support import pb
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.server import Server

PERIOD = timedelta(seconds=2)
# Each model's steps lie in the hour that starts then. The first keeps minutes, the next two hours,
# and the last only its day.
HOURS = {
    "recent": THIS_HOUR - 3 * HOUR,
    "hours": THIS_HOUR - 9 * HOUR,
    "days": THIS_HOUR - 5 * DAY,
    "weeks": THIS_HOUR - 20 * DAY,
}
KEPT = ["recent", "hours", "days"]
# Stretches of ten minutes, by the numbers of their steps. Step 0 is the warm-up.
FIRST, EQUAL, SLOWER, STARVED, UNEVEN = (range(n, n + 300) for n in range(0, 1500, 300))
TRACED_EVERY = 10
# Being traced slows a step down by this much.
TRACING_US = 500
EXAMPLES = 32


def time_at(model, step):
    """No stretch begins on a minute."""
    return HOURS[model] + 5 * MINUTE + timedelta(seconds=7) + step * PERIOD


def ops_of(worker, step):
    work_us = 12_000 if step in SLOWER or (step in UNEVEN and worker == "w2") else 10_000
    # Every stretch has as many steps above its mean as below, traced or not.
    work_us += 10 * (-1) ** (step // TRACED_EVERY) + 200_000 * (step == 0)
    return [Op("work", work_us)] + [Op("read", 20_000, pb.OP_KIND_INPUT)] * (step in STARVED)


def timed_us(worker, step):
    return sum(op.us for op in ops_of(worker, step))


def requests_of(model, worker):
    source = {"model": model, "worker": worker}
    for first in range(0, UNEVEN.stop, 50):
        timings = [
            {
                "step": step,
                "time": time_at(model, step),
                "duration_us": timed_us(worker, step),
                "examples": EXAMPLES,
            }
            for step in range(first, first + 50)
        ]
        yield pb.PushRequest(source=source, timings={"steps": timings})
    for step in range(0, UNEVEN.stop, TRACED_EVERY):
        payload = steps_payload([*ops_of(worker, step), Op("tracer", TRACING_US)])
        yield pb.PushRequest(source=source, step=step, time=time_at(model, step), steps=payload)


WORKERS = ["w0", "w1", "w2"]
REQUESTS = [each for model in HOURS for name in WORKERS for each in requests_of(model, name)]
# A model whose hours are each all of one pace, but for the last, which slows down half way.
LONG_START = THIS_HOUR - 12 * HOUR
REQUESTS += [
    pb.PushRequest(
        source={"model": "long"},
        step=step,
        time=LONG_START + step * 5 * MINUTE,
        steps=steps_payload([Op("work", 1000 + 200 * (step >= 24) + 5000 * (step >= 54))]),
    )
    for step in range(60)
]
# Two traced steps a day for a week, the last three days of which are slower.
OLD_START = THIS_HOUR.replace(hour=0) - 30 * DAY
REQUESTS += [
    pb.PushRequest(
        source={"model": "old"},
        step=step,
        time=OLD_START + 6 * HOUR + step * 12 * HOUR,
        steps=steps_payload([Op("work", 1000 + 200 * (step >= 8))]),
    )
    for step in range(14)
]


@pytest.fixture(
    scope="module",
    params=[("sqlite", "unfolded"), ("sqlite", "folded"), ("postgres", "half folded")],
    ids=" ".join,
)
def server(request, tmp_path_factory):
    kind, state = request.param
    with contextlib.ExitStack() as stack:
        store = tmp_path_factory.mktemp(kind)
        if kind == "postgres":
            store = stack.enter_context(Postgres(store)).url
        server = Server("--fold-after", "1h", "--fold-steps", "1000", store=store)
        stack.enter_context(server)
        folded, unfolded = {
            "unfolded": ([], REQUESTS),
            "folded": (REQUESTS, []),
            "half folded": (REQUESTS[::2], REQUESTS[1::2]),
        }[state]
        with Client(server.address) as client:
            commit(client, folded)
        # A server folds its backlog as it stops.
        assert server.stop() == 0
        server.start()
        with Client(server.address) as client:
            commit(client, unfolded)
        yield server


def select(model, steps, workers=()):
    times = {"start_time": time_at(model, steps.start), "end_time": time_at(model, steps.stop)}
    return {"model": model, "workers": workers, **times}


def range_of(selector):
    return pb.TimeRange(start_time=selector["start_time"], end_time=selector["end_time"])


def flags(model, steps, prefix="--"):
    since, until = (time_at(model, step).isoformat() for step in (steps.start, steps.stop))
    return f"{prefix}since", since, f"{prefix}until", until


def leads_with_other_range(reply):
    return bool(reply.notes) and reply.notes[0].code == pb.NOTE_CODE_OTHER_RANGE


@pytest.mark.parametrize("workers", [[], ["w1"], ["w0", "w2"]], ids=str)
@pytest.mark.parametrize("name", KEPT)
class TestWithin14Days:
    def test_equal_stretches_are_equal(self, client, name, workers):
        base = select(name, range(20, FIRST.stop), workers)
        new = select(name, EQUAL, workers)
        reply = client.Compare(base=base, selector=new, fail_above=0.05)
        assert (reply.step_time.base_us, reply.step_time.new_us) == (10_000, 10_000)
        assert reply.gate.result == pb.GATE_RESULT_PASSED
        assert (reply.base_steps.range, reply.new_steps.range) == (range_of(base), range_of(new))
        assert reply.new_steps.samples == len(EQUAL)
        assert {row.self_time.verdict for row in reply.rows} <= {pb.VERDICT_WITHIN_NOISE}

    def test_a_slowdown_shows_in_full(self, client, name, workers):
        base, new = select(name, EQUAL, workers), select(name, SLOWER, workers)
        reply = client.Compare(base=base, selector=new, fail_above=0.05)
        assert reply.step_time.relative_change == pytest.approx(0.2)
        assert reply.gate.result == pb.GATE_RESULT_FAILED
        assert reply.traced_step_time.base_us == 10_000 + TRACING_US
        assert reply.breakdown.compute.change_us == 2000
        assert leads_with_other_range(reply)
        if name == "recent" and not workers:
            # Of the whole minutes inside each range.
            assert reply.rows[0].self_time.change_us == pytest.approx(2000, abs=2)
            ends = reply.base_steps.op_range.end_time, reply.new_steps.op_range.start_time
            assert ends[1].ToDatetime() - ends[0].ToDatetime() == MINUTE
        else:
            assert not reply.rows
            assert "not compared" in reply.notes[0].message

    @pytest.mark.parametrize("skip_warmup", [False, True])
    def test_summary(self, client, name, workers, skip_warmup):
        for steps in (range(0, 7), range(293, 611), range(1001, 1004), range(1111, 1500)):
            selector = select(name, steps, workers)
            reply = client.GetSummary(selector={**selector, "skip_warmup": skip_warmup})
            counted = [step for step in steps if step or not skip_warmup]
            times = [[timed_us(each, step) for step in counted] for each in workers or WORKERS]
            traced = [
                timed_us(each, step) + TRACING_US
                for each in workers or WORKERS
                for step in counted
                if step % TRACED_EVERY == 0
            ]
            assert reply.range == range_of(selector)
            assert (reply.steps, reply.timed_steps) == (len(traced), len(times) * len(counted))
            assert reply.step_time.avg_us == pytest.approx(
                statistics.mean(map(statistics.mean, times))
            )
            assert reply.traced_step_time.max_us == max(traced, default=0)
            assert reply.examples_per_second == pytest.approx(
                sum(EXAMPLES * 1e6 / statistics.mean(own) for own in times)
            )
            assert reply.last_step_time.ToDatetime(UTC) == time_at(name, steps[-1])
            # Ops are of these very steps, or the reply says whose they are.
            if not leads_with_other_range(reply):
                assert reply.host_time_per_step_us == pytest.approx(statistics.mean(traced or [0]))
            assert reply.HasField("op_range") == leads_with_other_range(reply)

    def test_a_series_has_only_the_steps_asked_for(self, client, name, workers):
        reply = client.GetTimeSeries(selector=select(name, SLOWER, workers))
        (points,) = (line.points for line in reply.series if line.name == "step_time_max")
        assert sum(point.steps for point in points) == len(SLOWER) * len(workers or WORKERS)
        assert max(point.value for point in points) == 12_010

    def test_findings(self, client, name, workers):
        starved = client.GetFindings(selector=select(name, STARVED, workers))
        assert [(each.kind, each.time_at_stake_per_step_us) for each in starved.findings] == [
            (pb.FINDING_KIND_INPUT_BOUND, 20_000)
        ]
        assert starved.timed_steps == len(STARVED) * len(workers or WORKERS)
        assert leads_with_other_range(starved)
        assert client.GetFindings(selector=select(name, SLOWER, workers)).healthy


@pytest.mark.parametrize("name", KEPT)
def test_stragglers(client, name):
    reply = client.FindStragglers(selector=select(name, UNEVEN))
    assert [(each.worker, each.lost_time_per_step_us) for each in reply.stragglers] == [
        ("w2", 2000)
    ]
    assert leads_with_other_range(reply)
    calm = client.FindStragglers(selector=select(name, STARVED))
    assert [each.slowdown for each in calm.workers] == [0, 0, 0]
    assert not calm.notes


def test_a_range_whose_only_trace_is_warm_up_uses_it_and_says_so(client):
    reply = client.Compare(
        base=select("hours", range(0, 8), ["w0"]), selector=select("hours", SLOWER, ["w0"])
    )
    assert reply.step_time.base_us == 10_010
    assert reply.traced_step_time.base_us == 210_010 + TRACING_US
    assert any("first trace" in note.message for note in reply.notes)


def hours_of_long(start, end):
    return {
        "model": "long",
        "start_time": LONG_START + start * HOUR,
        "end_time": LONG_START + end * HOUR,
    }


@pytest.mark.parametrize(
    ("base", "new", "op_steps"),
    [
        # Whole hours inside each range, without the warm-up.
        ((0, 1.5), (1.9, 4.25), (11, 24)),
        # Hours of their own, whose other steps take as long.
        ((1.25, 1.75), (3.25, 3.75), (12, 12)),
    ],
)
def test_ops_come_from_windows_that_the_sides_do_not_share(client, base, new, op_steps):
    reply = client.Compare(base=hours_of_long(*base), selector=hours_of_long(*new))
    assert reply.rows[0].self_time.change_us == 200
    assert (reply.base_steps.op_steps, reply.new_steps.op_steps) == op_steps
    assert leads_with_other_range(reply)


def test_an_hour_of_another_pace_does_not_stand_in_for_its_part(client):
    reply = client.Compare(base=hours_of_long(3, 4), selector=hours_of_long(4, 4.5))
    assert reply.step_time.change_us == 0
    assert not reply.rows
    assert leads_with_other_range(reply)


def test_whole_windows_need_no_note(client):
    reply = client.Compare(base=hours_of_long(-0.5, 2), selector=hours_of_long(2, 4))
    assert reply.rows[0].self_time.change_us == 200
    assert not reply.notes
    assert not leads_with_other_range(client.GetOpTable(selector=hours_of_long(-0.5, 2)))


def test_tables_of_ops_lead_with_their_range(client):
    selector = select("hours", SLOWER)
    for reply in (
        client.GetOpTable(selector=selector),
        client.GetOpTable(selector=selector, group_by=pb.GROUP_BY_WORKER),
        client.GetOp(selector=selector, name="work"),
        client.GetKernelTable(selector=selector),
        client.GetTensorSizes(selector=selector),
        client.ListOutputs(selector=selector),
        client.GetTfStats(selector=selector),
        client.GetReport(selector=selector),
        client.GetTimeSeries(selector=selector, metric=pb.METRIC_OP_TIME, ops=["work"]),
    ):
        assert leads_with_other_range(reply), reply
        assert HOURS["hours"].strftime("from %Y-%m-%dT%H:00:00Z to ") in reply.notes[0].message


def test_part_of_an_old_day_cannot_be_told(client):
    base, new = select("weeks", EQUAL), select("weeks", SLOWER)
    reply = client.Compare(base=base, selector=new, fail_above=0.05)
    assert not reply.HasField("step_time")
    assert not reply.rows
    assert reply.gate.result == pb.GATE_RESULT_INCONCLUSIVE
    assert "14 days" in reply.gate.message
    findings, stragglers = client.GetFindings(selector=new), client.FindStragglers(selector=new)
    assert not (findings.healthy or findings.findings or stragglers.workers)
    summary = client.GetSummary(selector=new)
    day = HOURS["weeks"].replace(hour=0)
    assert summary.range == pb.TimeRange(start_time=day, end_time=day + DAY)
    assert summary.timed_steps == UNEVEN.stop * len(WORKERS)
    for each in (reply, findings, stragglers, summary):
        assert leads_with_other_range(each)
        assert pb.NOTE_CODE_NO_STEPS not in note_counts(each)


def test_an_old_range_that_cuts_no_steps_is_exact(client):
    reply = client.GetSummary(selector=select("weeks", range(-1, UNEVEN.stop)))
    assert reply.timed_steps == UNEVEN.stop * len(WORKERS)
    assert not leads_with_other_range(reply)


def test_old_sides_leave_out_the_day_that_both_have_a_part_of(client):
    def compare(split):
        base, new = {"model": "old", "end_time": split}, {"model": "old", "start_time": split}
        return client.Compare(base=base, selector=new, fail_above=0.05)

    cut = compare(OLD_START + 4 * DAY + 12 * HOUR)
    assert (cut.base_steps.steps, cut.new_steps.steps, cut.step_time.change_us) == (7, 4, 200)
    assert cut.gate.result == pb.GATE_RESULT_INCONCLUSIVE
    assert leads_with_other_range(cut)
    whole = compare(OLD_START + 4 * DAY)
    assert whole.gate.result == pb.GATE_RESULT_FAILED
    assert not whole.notes


def test_the_command_line_leads_with_the_note(server):
    cli = Cli(server.address)
    sides = flags("hours", SLOWER) + flags("hours", EQUAL, "--base-")
    diff = cli("diff", "hours", "--worker", "w1", *sides)
    assert diff.startswith("Note: Ops and memory are not compared")
    assert "+20.0%" in diff
    for command in ("summary", "top", "doctor"):
        text = cli(command, "hours", *flags("hours", SLOWER))
        assert text.startswith("Note: "), text
        assert "kept by the hour" in " ".join(text.split("\n\n")[0].split())
    assert "weeks: no steps to go by" in cli("doctor", "weeks", *flags("weeks", SLOWER))

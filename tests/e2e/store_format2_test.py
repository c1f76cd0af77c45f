"""A store in format 2 opens whole. The figures follow from tests/testdata/store-v2/make_store.py.

However old it is, its detail is still there: a calendar that lags only catches up slowly.
"""

import contextlib
import gzip
import json
import sqlite3

import pytest

from tests.e2e.harness.steps import commit, listed_steps, served_totals, totals
from tests.e2e.harness.tensorflow import assert_same_costs
from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.server import Server

GPT = {"model": "gpt"}
RANKS = ["rank-0", "rank-1"]
TRACED = [*range(0, 40, 5), 37, 38]
CONVNET = [pb.PushRequest(step_stats=step.step_stats) for step in testdata.steps("convnet")]


def unpack(folder):
    (folder / "stepscope.db").write_bytes(testdata.read("store-v2/stepscope.db.gz"))
    return folder


def sql(folder, query):
    with contextlib.closing(sqlite3.connect(folder / "stepscope.db")) as database:
        return database.execute(query).fetchall()


@pytest.fixture(scope="module", params=["as it was written", "after folding"])
def store(request, tmp_path_factory):
    with Server("--fold-after", "1h", store=unpack(tmp_path_factory.mktemp("store"))) as server:
        if request.param == "after folding":
            assert server.stop() == 0
            server.start()
        with Client(server.address) as client:
            yield client
        assert "level=error" not in server.logs


def test_fixture_fills_every_table_that_lasts(tmp_path):
    assert sql(unpack(tmp_path), "PRAGMA user_version") == [(2,)]
    tables = sql(tmp_path, "SELECT name FROM sqlite_master WHERE type = 'table'")
    empty = {name for (name,) in tables if not sql(tmp_path, f"SELECT 1 FROM {name}")}
    assert empty == {"conversions", "deleted_runs"}


def test_keeps_tensorflows_steps_and_costs(store):
    assert served_totals(store, "convnet") == totals(CONVNET)
    assert_same_costs(store.GetOpPerformance(selector={"model": "convnet"}), "convnet")


def test_keeps_timings_phases_and_attempts(store):
    summary = store.GetSummary(selector={**GPT, "run": "v2", "labels": {"commit": "abc123"}})
    assert (summary.steps, summary.timed_steps, summary.attempts) == (2 * len(TRACED), 2 * 40, 2)
    assert summary.examples_per_second == pytest.approx(2 * 16 / 0.1)
    assert summary.tokens_per_second == pytest.approx(2 * 512 / 0.1)
    assert summary.mfu == pytest.approx(512 / 0.1 * 1e8 / 2e12)
    assert summary.wall_time.useful_us == 40 * (100_000 - 10_000)
    assert [(each.name, each.time_us) for each in summary.wall_time.phases] == [("eval", 500_000)]


def test_keeps_single_steps(store):
    steps = listed_steps(store, "gpt", workers=["rank-1"])
    assert [step.step for step in steps] == list(range(40))
    assert [step.step for step in steps if step.warmup] == [0, 20]
    assert {
        (s.tokens, s.input_us, s.between_steps_us, s.garbage_collection_us, s.compilation_us)
        for s in steps
    } == {(512, 10_000, 3000, 2000, 1000)}
    assert {step.location for step in steps} == {"log (train.py:9)"}


@pytest.mark.parametrize(
    ("group_by", "expected_ms"),
    [
        (pb.GROUP_BY_NAME_SCOPE, {"h/0/mlp": 20, "h/1/attn": 60, "(root)": 20}),
        (pb.GROUP_BY_SHAPE, {"mm [[8, 16]]": 20, "mm [[16, 8]]": 60, "all_reduce": 20}),
        (pb.GROUP_BY_SOURCE, {"model.py(41): forward": 20, "(unknown)": 80}),
        (pb.GROUP_BY_PASS, {"forward": 20, "backward": 60, "(other)": 20}),
    ],
)
def test_keeps_scopes_shapes_sources_and_passes(store, group_by, expected_ms):
    depth = 3 if group_by == pb.GROUP_BY_NAME_SCOPE else 0
    selector = {**GPT, "workers": ["rank-1"]}
    table = store.GetOpTable(
        selector=selector, group_by=group_by, scope_depth=depth, exclude_idle=True
    )
    assert {row.name: row.self_time_us / len(TRACED) / 1000 for row in table.rows} == expected_ms


def test_keeps_the_capture_and_timelines(store):
    capture = store.RequestCapture(model="gpt", capture_id=1)
    assert (capture.done, capture.steps) == (True, [37, 38])
    kept = store.ListKeptSteps(selector=GPT).steps
    assert [step.step for step in kept if pb.KEPT_REASON_CAPTURED in step.reasons] == [37, 38]
    # Steps of the first attempt, other than its warm-up, were folded when the store was written.
    assert any(0 < step.step < 20 for step in kept)
    for step in kept:
        assert step.workers == RANKS
        reply = store.GetTimeline(selector={**GPT, "workers": RANKS[:1]}, step=step.step)
        events = json.loads(gzip.decompress(reply.data))["traceEvents"]
        assert [event["dur"] for event in events if event["name"] == "mm"] == [20_000, 30_000]


def test_keeps_collectives(store):
    second = store.GetCollectives(selector=GPT)
    first = store.GetCollectives(selector={**GPT, "end_time": second.range.start_time})
    for reply, numbers in ((first, range(20)), (second, range(20, 40))):
        [row] = reply.rows
        assert (row.group, row.kind, row.bytes) == ("dp", pb.COLLECTIVE_KIND_ALL_REDUCE, 10**6)
        assert (row.transfer_us, row.waiting_us) == (20_000, 30_000 / 2)
        assert (row.last_worker, row.last_count) == ("rank-1", len({*TRACED} & {*numbers}))


def test_keeps_how_each_attempt_ended(store):
    first, second = (store.GetRunStatus(selector=GPT, attempt=attempt) for attempt in (1, 2))
    assert (first.state, second.state) == (pb.RUN_STATE_KILLED, pb.RUN_STATE_FAILED)
    assert [(each.attempt, each.kind, each.workers) for each in second.incidents] == [
        (2, pb.FINDING_KIND_STOPPED_WORKER, ["rank-1"]),
        (1, pb.FINDING_KIND_HANG, ["rank-1"]),
    ]
    stuck, waiting = first.stacks
    assert (stuck.location, waiting.waits_in.sequence) == ("read_shard (data.py:41)", 1204)
    assert second.workers[0].exception == "ValueError: bad batch"
    assert second.stacks[0].location == "loss (train.py:12)"


def test_keeps_a_false_start(store):
    status = store.GetRunStatus(selector={"model": "convnet"})
    assert status.state == pb.RUN_STATE_FAILED and "ImportError: no tensorflow" in status.message


def test_takes_new_steps_and_knows_what_it_has_stored_and_told(serve, tmp_path):
    told = sql(unpack(tmp_path), "SELECT * FROM notices")
    assert len(told) == 2
    server, client = serve(store=tmp_path)
    source = {**GPT, "run": "v2", "worker": "rank-0"}
    again = {"stream_id": "timings", "sequence": 7, "timings": {"steps": [{"duration_us": 1}]}}
    assert client.Push(source=source, **again).outcome == pb.OUTCOME_DUPLICATE
    more = pb.PushRequest(source={"model": "convnet"}, step_stats=CONVNET[-1].step_stats)
    commit(client, [more])
    assert served_totals(client, "convnet") == totals([*CONVNET, more])
    assert server.stop() == 0
    assert sql(tmp_path, "SELECT * FROM notices") == told

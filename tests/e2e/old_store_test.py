"""A store in format 1 still opens and answers.

It ages as the calendar moves on, so this asks only for what is kept for ever: lifetimes and days.
"""

import contextlib
import sqlite3
from datetime import UTC

import pytest

from tests.e2e.harness.steps import DAY, commit, served_totals, totals
from tests.e2e.harness.tensorflow import (
    assert_same_costs,
    assert_same_nodes,
    expected_report,
    parse_report,
)
from tests.support import pb, testdata

CONVNET = {"model": "convnet"}
STEPS = [pb.PushRequest(source=CONVNET, step_stats=s.step_stats) for s in testdata.steps("convnet")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "stepscope.db").write_bytes(testdata.read("store-v1/stepscope.db.gz"))
    return tmp_path


@pytest.fixture(params=["as it was written", "after folding"])
def old_store(request, serve, folder):
    server, client = serve(store=folder)
    if request.param == "after folding":
        assert server.stop() == 0
        _, client = serve(store=folder)
    return client


def test_fixture_has_both_windows_and_records(folder):
    with contextlib.closing(sqlite3.connect(folder / "stepscope.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        for table in ("calculators", "records"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] > 0
        owners = database.execute(
            "SELECT DISTINCT worker_id FROM calculators JOIN runs ON id = run_id WHERE model = ?",
            [b"ahead"],
        )
        assert owners.fetchall() == [(0,)]


def test_gives_tensorflows_figures(old_store):
    for case in ("convnet", "distributed"):
        ours = parse_report(old_store.GetReport(selector={"model": case}).text)
        assert_same_nodes(ours, parse_report(expected_report(case, "txt")))
    assert_same_costs(old_store.GetOpPerformance(selector=CONVNET), "convnet")


def test_keeps_days_and_warm_up(old_store):
    first = old_store.GetSummary(selector=CONVNET).first_step_time.ToDatetime(UTC)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0) + DAY
    for workers in ([], ["w0"]):
        selector = {**CONVNET, "workers": workers}
        assert served_totals(old_store, **selector, end_time=midnight) == totals(STEPS[:5])
        assert served_totals(old_store, **selector, start_time=midnight) == totals(STEPS[5:])
        assert served_totals(old_store, **selector, skip_warmup=True) == totals(STEPS[1:])


def test_keeps_timings_graph_device_and_labels(old_store):
    summary = old_store.GetSummary(selector={**CONVNET, "run": "v1", "labels": {"zone": "east"}})
    assert (summary.steps, summary.timed_steps, summary.step_time.avg_us) == (10, 10, 100_000)
    assert summary.examples_per_second == pytest.approx(160)
    assert summary.ops_defined == len(testdata.graph("convnet").node)
    assert summary.peak_gflops_per_second == 64


def test_keeps_kernels(old_store):
    rows = old_store.GetKernelTable(selector={"model": "gpu"}).rows
    assert [(row.occurrences, row.avg_time_us) for row in rows] == [(2, 225), (2, 200), (2, 75)]


def test_counts_steps_that_were_folded_ahead_once(old_store):
    assert old_store.GetOpTable(selector={"model": "ahead"}).steps == 640
    assert old_store.GetOpTable(selector={"model": "ahead", "workers": ["7"]}).steps == 20


def test_takes_new_steps(old_store):
    more = pb.PushRequest(
        source={**CONVNET, "run": "v1", "worker": "w0"}, step_stats=STEPS[-1].step_stats
    )
    commit(old_store, [more])
    assert served_totals(old_store, "convnet") == totals([*STEPS, more])

"""What /metrics says. tests/monitoring has real Prometheus read it."""

import time
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import LAYERS, START, Op, push_job, scaled
from tests.e2e.harness.steps import HOUR, commit, push_request, refusal
from tests.support import pb
from tests.support.process import wait_until


def fresh_metrics(http):
    def scrape():
        metrics = http.metrics()
        return metrics.value("stepscope_metrics_stale_runs") == 0 and metrics

    return wait_until(scrape, "every run's figures")


@pytest.fixture(scope="module")
def http(server):
    return Http(server)


def test_the_service_counts_what_it_did(serve):
    server, client = serve("--max-labels", "1", "--memory-limit", "1GiB")
    good = [push_request("m", number) for number in range(3)]
    client.push_all([*good, push_request("m", 3, labels={"a": "1", "b": "2"})])
    client.push_all([good[0], pb.PushRequest()])
    client.call("Push", push_request("m", 4))
    client.ListModels()
    refusal(grpc.StatusCode.NOT_FOUND, client.GetSummary, selector={"model": "other"})
    http = Http(server)
    http.query("ListModels")
    for path in ["/one", "/api/v1/Two"]:
        http.get(path)

    metrics = http.metrics()
    pushes = metrics.by("outcome", "stepscope_pushes_total")
    assert pushes == {"committed": 4, "duplicate": 1, "rejected": 2, "retry": 0}
    reasons = metrics.by("reason", "stepscope_push_rejections_total")
    assert {key: n for key, n in reasons.items() if n} == {"max-labels": 1, "invalid_argument": 1}
    assert {
        (labels["transport"], labels["method"], labels["code"]): count
        for labels, count in metrics.matching("stepscope_requests_total")
    } == {
        ("grpc", "ListModels", "ok"): 1,
        ("grpc", "GetSummary", "not_found"): 1,
        ("http", "ListModels", "ok"): 1,
        ("http", "other", "not_found"): 2,
    }
    assert 2 <= metrics.value("stepscope_commit_duration_seconds_count") <= 5
    assert {"decode", "commit", "query"} <= set(metrics.by("queue", "stepscope_queue_length"))
    assert set(metrics.by("use", "stepscope_memory_bytes")) >= {"cache", "requests"}
    assert metrics.value("stepscope_memory_limit_bytes") == 1 << 30
    assert (
        1 << 20 < metrics.value("process_resident_memory_bytes") <= 2 * server.peak_resident_bytes()
    )


def test_a_runs_figures(http, client, model):
    ops = [
        Op("load_0", 1000, pb.OP_KIND_INPUT),
        Op("conv_0", 3000),
        Op("conv_1", 2000, gap_us=500),
        *(Op(f"small{n}_0", 10 * n) for n in range(1, 5)),
    ]
    push_job(client, model, lambda *_: ops, run="r", workers=2, noise=0, peak_of=lambda s: 100 + s)
    metrics = fresh_metrics(http)
    run = {"model": model, "run": "r"}
    assert metrics.by("statistic", "stepscope_run_step_time_seconds", **run) == pytest.approx(
        dict.fromkeys(["avg", "p50", "p95", "max"], 6600e-6), rel=0.02
    )
    assert metrics.by("part", "stepscope_run_breakdown_seconds", **run) == pytest.approx(
        {"compute": 5100e-6, "input": 1000e-6, "idle": 500e-6, "communication": 0, "copy": 0}
    )
    assert metrics.by("type", "stepscope_run_op_type_seconds", **run) == pytest.approx(
        {"conv": 5000e-6, "load": 1000e-6, "small4": 40e-6, "small3": 30e-6, "small2": 20e-6}
    )
    assert metrics.by("kind", "stepscope_run_steps_total", **run) == {"traced": 62, "timed": 0}
    assert metrics.value("stepscope_run_workers", **run) == 2
    assert metrics.value("stepscope_run_peak_memory_bytes", **run) == 130
    assert metrics.value("stepscope_run_stragglers", **run) == 0
    pushed_s = metrics.value("stepscope_run_last_push_timestamp_seconds", **run)
    assert pushed_s == pytest.approx(time.time(), abs=600)


@pytest.mark.parametrize("fold_steps", ["1", "1000"])
def test_figures_follow_the_recent_steps(serve, fold_steps):
    server, client = serve("--fold-steps", fold_steps)
    for first, when, duration_us in [(0, START, 1000), (10, START + HOUR, 3000)]:
        numbers = range(first, first + 10)
        commit(client, [push_request("m", n, ops={"a": duration_us}, time=when) for n in numbers])
        metrics = fresh_metrics(Http(server))
        seconds = pytest.approx(duration_us / 1e6)
        assert metrics.value("stepscope_run_step_time_seconds", statistic="avg") == seconds
        assert metrics.value("stepscope_run_op_type_seconds") == seconds


def test_a_straggler(http, client, model):
    push_job(
        client,
        model,
        lambda w, _: scaled(LAYERS, 1.5 if w == 2 else 1),
        workers=8,
        synchronous=True,
    )
    metrics = fresh_metrics(http)
    slowdowns = metrics.by("worker", "stepscope_run_straggler_slowdown_ratio", model=model)
    assert slowdowns == pytest.approx({"w2": 0.5}, abs=0.02)
    (found,) = client.FindStragglers(selector={"model": model}).stragglers
    assert metrics.value("stepscope_run_straggler_score", model=model) == pytest.approx(found.score)


def test_names_cannot_forge_a_series(http, client):
    name = 'm"} 1\nforged{a="\\'
    commit(client, [push_request(name)])
    metrics = fresh_metrics(http)
    assert metrics.value("stepscope_run_workers", model=name) == 1
    assert not metrics.matching("forged")


def test_a_deleted_run_leaves(http, client, model):
    commit(client, [push_request(model)])
    assert fresh_metrics(http).matching("stepscope_run_workers", model=model)
    client.DeleteModel(model=model)
    assert not fresh_metrics(http).matching("stepscope_run_workers", model=model)


def test_a_silent_run_keeps_only_its_activity(serve):
    server, client = serve("--metrics-window", "1us")
    commit(client, [push_request("m", number) for number in range(3)])
    names = {name for name, labels, _ in fresh_metrics(Http(server)).series if "run" in labels}
    assert names == {
        "stepscope_run_last_push_timestamp_seconds",
        "stepscope_run_steps_total",
        "stepscope_run_workers",
    }


def test_the_cap_keeps_runs_whole(serve):
    # Each run has 4 series of activity, 4 of step time, 5 of breakdown and 1 op type.
    server, client = serve("--max-metric-series", "41")
    for run in "edcba":
        began = datetime.now(UTC) - timedelta(minutes=5 if run == "e" else 1)
        commit(client, [push_request("m", 0, run=run, time=began), push_request("m", 1, run=run)])
    metrics = fresh_metrics(Http(server))
    runs = [labels["run"] for _, labels, _ in metrics.series if "run" in labels]
    # The last to push, and the one that has lasted longest.
    assert sorted(runs) == ["a"] * 14 + ["e"] * 14
    assert metrics.value("stepscope_metrics_dropped_runs") == 3

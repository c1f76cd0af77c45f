"""Which runs /metrics keeps when they do not all fit, and that their labels stay apart."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.steps import commit, push_request, record
from tests.support import pb
from tests.support.database import Postgres
from tests.support.process import wait_until

STEP_TIME = "stepscope_run_step_time_seconds"


def steps(model, run, numbers=(0, 1)):
    return [push_request(model, number, run=run, ops={"a": 1000}) for number in numbers]


def trials(model, count):
    """Each has 14 series."""
    return [step for trial in range(count) for step in steps(model, f"trial-{trial}")]


def scrape(server, **run):
    """Once the figures of this run, or else of all, are in."""

    def attempt():
        metrics = Http(server).metrics()
        if run:
            return metrics.matching(STEP_TIME, **run) and metrics
        return metrics.value("stepscope_metrics_stale_runs") == 0 and metrics

    return wait_until(attempt, f"the figures of {run or 'every run'}")


def shown(metrics):
    return {(labels["model"], labels["run"]) for labels, _ in metrics.matching(STEP_TIME)}


def test_2000_finished_trials_leave_room_for_a_new_job(serve):
    server, client = serve()
    commit(client, [*trials("m", 2000), *steps("m", "job")])
    metrics = scrape(server, run="job")
    assert metrics.value(STEP_TIME, run="job", statistic="avg") == pytest.approx(0.001)
    assert sum("run" in labels for _, labels, _ in metrics.series) <= 10_000


def test_a_job_stays_while_a_flood_passes_between_its_pushes(serve):
    server, client = serve("--max-metric-series", "100")
    # It is neither the oldest run nor the newest, nor the last to have pushed.
    first = push_request("m", run="job", time=datetime.now(UTC) - timedelta(minutes=1))
    commit(client, [*trials("m", 20), first, *steps("m", "job", [1])])
    scrape(server)
    commit(client, steps("m", "job", [2]))
    commit(client, [step for n in range(20) for step in steps("m", f"later-{n}")])
    assert ("m", "job") in shown(scrape(server))


def test_a_noisy_model_does_not_push_out_the_others(serve):
    server, client = serve("--max-metric-series", "200")
    commit(client, trials("noisy", 30))
    commit(client, [*steps("quiet", "a"), *steps("quiet", "b"), *steps("calm", "a")])
    commit(client, [step for n in range(30) for step in steps("noisy", f"later-{n}")])
    metrics = scrape(server)
    assert {("quiet", "a"), ("quiet", "b"), ("calm", "a")} <= shown(metrics)
    assert metrics.value("stepscope_metrics_dropped_runs") == 63 - 200 // 14


def test_runs_that_are_left_out_are_not_read(serve, start, tmp_path):
    database = start(Postgres(tmp_path, "-c", "log_statement=all"))
    server, client = serve("--max-metric-series", "50", "--fold-after", "1h", store=database.url)
    commit(client, trials("m", 40))
    before = len(database.logs)
    exported = {run for _, run in shown(scrape(server))}
    # Names are bytes in the store, which the log spells in hex.
    values = re.findall(r"= '\\x([0-9a-f]+)'", database.logs[before:])
    read = {bytes.fromhex(text).decode() for text in values if text.startswith(b"trial-".hex())}
    assert len(exported) == 50 // 14
    assert exported <= read
    # Only reading it tells that the next does not fit.
    assert len(read - exported) <= 1


def assert_no_series_repeats(metrics):
    counts = Counter((name, *sorted(labels.items())) for name, labels, _ in metrics.series)
    assert [series for series, count in counts.items() if count > 1] == []


def typed_step(model, number, types):
    records = [
        record(f"op{index}", 10 * index, 10, timeline_label=f"op{index} = {kind}()")
        for index, kind in enumerate(types)
    ]
    request = push_request(model, number)
    request.step_stats.CopyFrom(pb.StepStats(dev_stats=[{"device": "cpu", "node_stats": records}]))
    return request


def test_names_that_differ_by_an_escape_stay_apart(serve):
    server, client = serve()
    names = {
        "a\x1b": r"a\x1b",
        r"a\x1b": r"a\x5cx1b",
        r"a\x5cx1b": r"a\x5cx5cx1b",
        "a\\\x1b": r"a\\x1b",
        r"C:\runs\x1": r"C:\runs\x1",
    }
    for name in names:
        commit(client, [*steps(name, "r"), *steps("runs", name)])
    commit(client, [typed_step("types", number, names) for number in range(2)])
    metrics = scrape(server)
    assert_no_series_repeats(metrics)
    labels = set(names.values())
    assert set(metrics.by("model", "stepscope_run_workers", run="r")) == labels
    assert set(metrics.by("run", "stepscope_run_workers", model="runs")) == labels
    assert set(metrics.by("type", "stepscope_run_op_type_seconds", model="types")) == labels


def test_a_type_that_is_spelled_as_another_is_cut_stays_apart(serve):
    server, client = serve()
    long = ["T" * 200 + end for end in "ab"]
    commit(client, [typed_step("first", number, long) for number in range(2)])
    cut = list(scrape(server).by("type", "stepscope_run_op_type_seconds"))
    commit(client, [typed_step("second", number, long + cut) for number in range(2)])
    metrics = scrape(server)
    assert_no_series_repeats(metrics)
    assert len(metrics.by("type", "stepscope_run_op_type_seconds", model="second")) == 4

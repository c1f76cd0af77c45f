"""What is not kept in detail must not be taken for absent."""

from datetime import timedelta

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import Op, steps_payload
from tests.e2e.harness.steps import DAY, HOUR, MINUTE, THIS_HOUR, commit
from tests.support import fleet, pb
from tests.support.process import wait_until


def test_a_leak_is_found_in_part_of_an_old_hour(serve, tmp_path):
    start = THIS_HOUR - 9 * HOUR
    server, client = serve(store=tmp_path)
    for worker in range(4):
        growth_bytes = 10**7 if worker == 2 else 0
        requests = [
            pb.PushRequest(
                source={"model": "m", "worker": f"w{worker}"},
                step=step,
                time=start + timedelta(seconds=10 * step),
                steps=steps_payload([Op("work", 10_000)], 10**9 + step * growth_bytes),
            )
            for step in range(300)
        ]
        commit(client, requests)
    # It folds as it stops.
    assert server.stop() == 0
    _, client = serve(store=tmp_path)
    selector = {"model": "m", "start_time": start + 3 * MINUTE, "end_time": start + 47 * MINUTE}
    (finding,) = client.GetFindings(selector=selector).findings
    assert finding.kind == pb.FINDING_KIND_MEMORY_GROWTH
    assert "w2" in str(finding)


def test_an_op_that_one_side_counts_as_other_was_not_removed(serve):
    _, client = serve("--memory-limit", "512MiB")
    fleet.store_all(client, fleet.short_runs("base", 40, 1000, own_names=True))
    fleet.store_all(client, reversed(list(fleet.short_runs("new", 40, 1000, own_names=True))))
    reply = client.Compare(selector={"model": "new"}, base={"model": "base"})
    assert "(other)" in {op.name for op in reply.rows}
    assert {op.self_time.change_us for op in reply.rows} == {0}


def folded_slowdown(serve, folder, start):
    """A server with 20 minutes of steps of 100 ms, and then 20 minutes of 120 ms."""
    server, client = serve(store=folder)
    requests = [
        pb.PushRequest(
            source={"model": "m"},
            step=step,
            time=start + timedelta(seconds=10 * step),
            steps=steps_payload([Op("work", 100_000 if step < 120 else 120_000)]),
        )
        for step in range(240)
    ]
    commit(client, requests)
    assert server.stop() == 0
    return serve(store=folder)


def test_a_run_too_old_to_search_for_a_slowdown_is_not_called_healthy(serve, tmp_path):
    _, client = folded_slowdown(serve, tmp_path, THIS_HOUR - 20 * DAY)
    reply = client.GetFindings(selector={"model": "m"})
    assert not reply.healthy
    assert "cannot be told" in reply.message


def test_metrics_of_steps_pushed_late_are_of_their_window(serve, tmp_path):
    server, _ = folded_slowdown(serve, tmp_path, THIS_HOUR - 9 * HOUR)
    name = "stepscope_run_step_time_seconds"
    wait_until(lambda: Http(server).metrics().matching(name), "the run's figures")
    assert Http(server).metrics().value(name, statistic="avg") == 0.12

"""What is not kept in detail must not be taken for absent."""

from datetime import timedelta

from tests.e2e.harness.jobs import Op, steps_payload
from tests.e2e.harness.steps import HOUR, MINUTE, THIS_HOUR, commit
from tests.support import fleet, pb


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

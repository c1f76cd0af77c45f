"""A PostgreSQL that loses commits under servers that have them cached."""

import subprocess

import grpc
import pytest

from tests.e2e.harness.failover import deliver, new_op_steps
from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import start_up_error
from tests.e2e.harness.steps import CPU, outcomes, push_request, refusal, served_totals, totals
from tests.support import pb
from tests.support.database import Postgres, Standby
from tests.support.process import wait_until

LOST_STEPS = 3


@pytest.fixture
def primary(start, tmp_path):
    return start(Postgres(tmp_path / "primary"))


@pytest.fixture
def standby(start, tmp_path, primary):
    return start(Standby(tmp_path / "standby", primary))


def fail_over(primary, standby):
    primary.kill()
    standby.promote()


def lose_and_replace(cached, other, fresh, stop_keeping, lose):
    """`cached` commits steps that are then lost, and `other` puts different ones in their place.

    That leaves the cache ahead of the store, level with it and behind it, for runs that survive
    and for runs whose ids are given out again.
    """
    counts = {f"{age}-{n}": n for age in ("old", "new") for n in (1, LOST_STEPS, 5)}
    stored = {
        model: deliver(cached, new_op_steps(model, "kept", 2)) if model.startswith("old") else []
        for model in counts
    }
    stop_keeping()
    lost = {model: deliver(cached, new_op_steps(model, "gone", LOST_STEPS)) for model in counts}
    for model in counts:
        assert served_totals(cached, model) == totals(stored[model] + lost[model])

    lose()
    for model, count in counts.items():
        stored[model] += deliver(other, new_op_steps(model, "replacement", count))
    for model in counts:
        assert served_totals(cached, model) == totals(stored[model]), model
        # The store has forgotten their sequences too, so they can be sent again.
        stored[model] += deliver(cached, lost[model])
    for client in (cached, other, fresh()):
        for model in counts:
            assert served_totals(client, model) == totals(stored[model]), model


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_failover_loses_only_what_the_standby_lacked(serve, primary, standby, replicas):
    def connect():
        return serve(store=standby.failover_url)[1]

    clients = [connect() for _ in range(replicas)]
    lose_and_replace(
        clients[0], clients[-1], connect, standby.cut_off, lambda: fail_over(primary, standby)
    )


def test_a_dump_is_restored_under_running_servers(serve, primary, tmp_path):
    def connect():
        return serve(store=primary.url)[1]

    dump = tmp_path / "dump"
    back_up = ["pg_dump", "--format=custom", "--file", dump, primary.url]
    restore = ["pg_restore", "--clean", "--single-transaction", "--dbname", primary.url, dump]
    lose_and_replace(
        connect(),
        connect(),
        connect,
        lambda: subprocess.run(back_up, check=True),
        lambda: subprocess.run(restore, check=True),
    )


def test_a_lost_graph_is_stored_again_and_leaves_no_mark(serve, primary, standby):
    def relu_step(model, number):
        tensor = {"dtype": "DT_FLOAT", "shape": {"dim": [{"size": 6}]}}
        record = {"node_name": "r", "all_start_micros": 1, "all_end_rel_micros": 2}
        record["output"] = [{"tensor_description": tensor}]
        stats = {"dev_stats": [{"device": CPU, "node_stats": [record]}]}
        return pb.PushRequest(source={"model": model}, step=number, step_stats=stats)

    def graph(model):
        return pb.PushRequest(
            source={"model": model}, graph={"node": [{"name": "r", "op": "Relu"}]}
        )

    def flops(client, model):
        table = client.GetOpTable(selector={"model": model}, exclude_idle=True)
        return sum(row.flops for row in table.rows)

    _, client = serve(store=standby.failover_url)
    models = ("sent again", "not sent again")
    deliver(client, [push_request(model) for model in models])
    standby.cut_off()
    for model in models:
        deliver(client, [graph(model), relu_step(model, 1)])
        assert flops(client, model) == 6

    fail_over(primary, standby)
    deliver(client, [graph(models[0]), relu_step(models[0], 1), relu_step(models[1], 1)])
    for reader in (client, serve(store=standby.url)[1]):
        summaries = [reader.GetSummary(selector={"model": model}) for model in models]
        assert [summary.ops_defined for summary in summaries] == [1, 0]
        assert [flops(reader, model) for model in models] == [6, 0]


def test_metrics_forget_lost_steps(serve, primary, standby):
    server, client = serve(store=standby.failover_url)

    def push(duration_us):
        deliver(client, [push_request("m", n, ops={"a": duration_us}) for n in range(3)])

    def step_time_s():
        metrics = Http(server).metrics()
        fresh = metrics.value("stepscope_metrics_stale_runs") == 0
        return fresh and metrics.value("stepscope_run_step_time_seconds", statistic="avg")

    standby.cut_off()
    push(1000)
    assert wait_until(step_time_s, "the run's figures") == pytest.approx(1000e-6)
    fail_over(primary, standby)
    push(3000)
    assert wait_until(step_time_s, "the run's figures") == pytest.approx(3000e-6)


def test_a_standby_is_neither_read_nor_written(serve, primary, standby):
    # As a proxy would, this URL takes whichever answers.
    hosts = f"127.0.0.1:{primary.port},127.0.0.1:{standby.port}"
    url = f"postgresql://postgres@{hosts}/postgres?target_session_attrs=any"
    _, client = serve(store=url)
    kept = deliver(client, new_op_steps("m", "kept", 1))
    standby.cut_off()
    deliver(client, new_op_steps("m", "gone", 1))
    primary.kill()

    later = new_op_steps("m", "later", 1)
    assert "standby" in refusal(grpc.StatusCode.UNAVAILABLE, served_totals, client, "m")
    assert outcomes(client.push_all(later)) == [pb.OUTCOME_RETRY]
    assert "standby" in start_up_error("--listen", "127.0.0.1:0", "--store", url)

    standby.promote()
    assert served_totals(client, "m") == totals(kept)
    deliver(client, later)
    assert served_totals(client, "m") == totals(kept + later)


def test_queries_leave_a_deposed_primary_that_still_answers(serve, primary, standby):
    _, client = serve(store=standby.failover_url)
    kept = deliver(client, new_op_steps("m", "kept", 1))
    assert served_totals(client, "m") == totals(kept)
    standby.cut_off()
    standby.promote()
    primary.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    primary.sql("SELECT pg_reload_conf()")
    wait_until(lambda: primary.sql("SHOW transaction_read_only") == "on", "the fence")

    later = deliver(client, new_op_steps("n", "later", 1))
    assert served_totals(client, "n") == totals(later)

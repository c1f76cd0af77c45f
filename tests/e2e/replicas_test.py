"""Replicas that share one PostgreSQL. CRASH_KILLS and CRASH_SEED work as in crash_test.py."""

import os
import random
import signal
import time

import grpc
import pytest

from tests.e2e.harness.nginx import Nginx
from tests.e2e.harness.programs import start_up_error
from tests.e2e.harness.steps import commit, outcomes, push_request, refusal, served_totals, totals
from tests.e2e.harness.streamer import Fleet, audit
from tests.support import pb
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.process import wait_until

KILLS = int(os.environ.get("CRASH_KILLS", "6"))
SEED = int(os.environ.get("CRASH_SEED", "1"))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as database:
        yield database


def test_any_replica_takes_any_stream_and_answers_any_query(serve, database, model):
    clients = [serve(store=database.url)[1] for _ in range(2)]
    sent = []
    for number in range(6):
        writer, reader = clients[number % 2], clients[1 - number % 2]
        sent += commit(writer, [push_request(model, number)])
        assert served_totals(reader, model) == totals(sent)
        assert outcomes(reader.push_all(sent)) == [pb.OUTCOME_DUPLICATE] * len(sent)


def test_a_graph_gives_its_flops_to_the_next_step_on_any_replica(serve, database, model):
    first, second = (serve(store=database.url)[1] for _ in range(2))
    shape = {"dim": [{"size": 6}]}
    output = {"tensor_description": {"dtype": "DT_FLOAT", "shape": shape}}
    # The second round adds to a graph that the replica has already read.
    for name in ("a", "b"):
        second.Push(source={"model": model}, device={"type": "CPU"})
        first.Push(source={"model": model}, graph={"node": [{"name": name, "op": "Relu"}]})
        node = {"node_name": name, "all_start_micros": 1, "all_end_rel_micros": 2}
        lane = {"device": "/cpu:0", "node_stats": [{**node, "output": [output]}]}
        second.Push(source={"model": model}, step_stats={"dev_stats": [lane]})
    rows = first.GetOpTable(selector={"model": model}, exclude_idle=True).rows
    assert {row.name: row.flops for row in rows} == {"a": 6, "b": 6}


def test_deletion_reaches_a_replica_that_has_the_run_cached(serve, database, model):
    first, second = (serve(store=database.url)[1] for _ in range(2))
    old = commit(first, [push_request(model, number) for number in range(3)])
    assert served_totals(first, model) == totals(old)

    second.DeleteModel(model=model)
    refusal(grpc.StatusCode.NOT_FOUND, served_totals, first, model)
    new = commit(first, [push_request(model, 3)])
    assert served_totals(first, model) == served_totals(second, model) == totals(new)


def test_backup_points_to_pg_dump(serve, database):
    _, client = serve(store=database.url)
    assert "pg_dump" in refusal(grpc.StatusCode.FAILED_PRECONDITION, list, client.Backup())


def test_unreachable_database_gives_retry_until_it_is_back(serve, database, model):
    _, client = serve(store=database.url)
    first, second = push_request(model, 0), push_request(model, 1)
    commit(client, [first])

    database.stop()
    try:
        (ack,) = client.push_all([second])
        assert ack.outcome == pb.OUTCOME_RETRY
        assert ack.reason
        assert ack.retry_delay.ToNanoseconds() > 0
        refusal(grpc.StatusCode.UNAVAILABLE, client.call, "Push", second)
        refusal(grpc.StatusCode.UNAVAILABLE, served_totals, client, model)
        wait_until(lambda: client.health() == "NOT_SERVING", "health to fail")
    finally:
        database.start()

    # No push prompts this: a load balancer sends none to an unhealthy replica.
    wait_until(lambda: client.health() == "SERVING", "health to return")
    wait_until(lambda: client.push_all([second])[0].outcome == pb.OUTCOME_COMMITTED, "a commit")
    assert served_totals(client, model) == totals([first, second])


def test_start_up_error_keeps_the_password_out(database):
    url = database.url.replace("postgres@", "postgres:hunter2@") + "_missing"
    line = start_up_error("--listen", "127.0.0.1:0", "--store", url)
    assert "postgres_missing" in line
    assert "hunter2" not in line


def test_tables_equal_what_was_sent_through_every_failure(serve, start, database, tmp_path):
    dice = random.Random(SEED)
    flags = ["--fold-after", "50ms", "--fold-steps", "16"]
    replicas = [serve(*flags, store=database.url)[0] for _ in range(3)]
    nginx = start(Nginx(tmp_path / "nginx", [replica.address for replica in replicas]))
    fleet = start(Fleet(nginx.address, workers=6, seed=SEED))
    fleet.await_progress(30)

    for _ in range(KILLS):
        time.sleep(dice.random() * 0.02)
        victim = dice.choice(replicas)
        assert victim.running, victim.logs
        victim.kill()
        fleet.await_progress(dice.randint(1, 20))
        victim.start()

    # It wakes holding requests that the others have since committed.
    frozen = dice.choice(replicas)
    earlier_timeouts = nginx.timeouts(frozen.address)
    frozen.send_signal(signal.SIGSTOP)
    wait_until(lambda: nginx.timeouts(frozen.address) > earlier_timeouts, "a stream to move")
    fleet.await_progress(20)
    frozen.send_signal(signal.SIGCONT)
    fleet.await_progress(20)

    for end in (database.stop, database.kill):
        end()
        database.start()
        fleet.await_progress(20)

    sent = fleet.finish()
    print(f"seed {SEED}: {len(sent)} steps through {KILLS} kills")
    for replica in replicas:
        client = start(Client(replica.address))
        wait_until(lambda client=client: client.health() == "SERVING", "health to return")
        audit(client, sent)

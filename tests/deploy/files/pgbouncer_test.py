"""Replicas behind a PgBouncer that pools transactions."""

import concurrent.futures
import contextlib

import grpc
import pytest

from tests.e2e.harness.failover import deliver, new_op_steps
from tests.e2e.harness.nginx import Nginx
from tests.e2e.harness.steps import commit, outcomes, refusal, served_totals, totals
from tests.e2e.harness.streamer import Fleet, audit
from tests.support import pb
from tests.support.client import Client
from tests.support.database import PgBouncer, Postgres, Standby
from tests.support.server import Server

SETTINGS = (
    "SELECT current_setting('synchronous_commit'), current_setting('lock_timeout'), "
    "current_setting('transaction_timeout')"
)


@pytest.fixture
def primary(start, tmp_path):
    """With defaults that the server must not run under, nor change for others."""
    options = ["-c", "synchronous_commit=off", "-c", "transaction_timeout=1h"]
    return start(Postgres(tmp_path / "primary", *options))


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(Client(server.address))


def test_replicas_share_fewer_sessions_than_they_have_connections(
    start, connect, primary, tmp_path
):
    pooler = start(PgBouncer(tmp_path, primary, sessions=3))
    flags = ["--fold-after", "50ms", "--fold-steps", "16"]
    # Together, so that both try to migrate.
    with concurrent.futures.ThreadPoolExecutor() as pool:
        replicas = list(pool.map(start, [Server(*flags, store=pooler.url) for _ in range(2)]))
    nginx = start(Nginx(tmp_path / "nginx", [replica.address for replica in replicas]))
    with Fleet(nginx.address, workers=6, seed=1) as fleet:
        fleet.await_progress(60)
        sent = fleet.finish()

    for replica in replicas:
        audit(connect(replica), sent)
        assert "upkeep failed" not in replica.logs
        assert "takes no writes" not in replica.logs


def test_every_write_has_the_settings_and_no_other_client_has(start, connect, primary, tmp_path):
    pooler = start(PgBouncer(tmp_path, primary, sessions=1))
    client = connect(start(Server(store=pooler.url)))
    primary.sql(
        f"""CREATE TABLE seen (commits TEXT, locks TEXT, transactions TEXT);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN INSERT INTO seen {SETTINGS}; RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON records EXECUTE FUNCTION note()"""
    )
    sent = []
    for number in range(2):
        sent += commit(client, new_op_steps("m", "step", 1, first=number))
        assert served_totals(client, "m") == totals(sent)
        assert pooler.sql(SETTINGS) == "off|0|1h"
        assert pooler.sql("SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
        # The next write gets a session that the server has never seen.
        pooler.sql("DISCARD ALL")
    assert primary.sql("SELECT * FROM seen").splitlines() == ["on|5s|10s"] * 2


def test_a_failover_that_closes_no_connection(start, connect, primary, tmp_path):
    standby = start(Standby(tmp_path / "standby", primary))
    pooler = start(PgBouncer(tmp_path, primary, sessions=2))
    client = connect(start(Server(store=pooler.url)))
    kept = commit(client, new_op_steps("m", "kept", 2))
    standby.cut_off()
    lost = commit(client, new_op_steps("m", "gone", 2))
    assert served_totals(client, "m") == totals(kept + lost)

    pooler.switch_to(standby)
    later = new_op_steps("m", "later", 2)
    assert "standby" in refusal(grpc.StatusCode.UNAVAILABLE, served_totals, client, "m")
    assert outcomes(client.push_all(later)) == [pb.OUTCOME_RETRY] * 2

    standby.promote()
    deliver(client, later)
    assert served_totals(client, "m") == totals(kept + later)
    assert served_totals(connect(start(Server(store=standby.url))), "m") == totals(kept + later)

"""One run that another connection to PostgreSQL keeps locked."""

import concurrent.futures
import re

import pytest

from tests.e2e.harness.failover import deliver
from tests.e2e.harness.steps import commit, outcomes, push_request, served_totals, totals
from tests.support import pb
from tests.support.database import Postgres
from tests.support.process import wait_until


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as database:
        yield database


@pytest.fixture
def background():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit


def push_and_find_lock(database, client, request):
    """Commits `request`, and returns the key of the advisory lock that its transaction held."""
    database.sql(
        """CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          RAISE LOG 'holds %', (SELECT classid::BIGINT << 32 | objid::BIGINT FROM pg_locks
                                WHERE locktype = 'advisory' AND pid = pg_backend_pid());
          RETURN NULL;
        END $$;
        CREATE TRIGGER tell AFTER INSERT ON runs EXECUTE FUNCTION tell()"""
    )
    commit(client, [request])
    database.sql("DROP FUNCTION tell CASCADE")
    return int(re.findall(r"holds (-?\d+)", database.logs)[-1])


@pytest.fixture(params=["its lock", "its row", "the counter of new runs"])
def locked(request, serve, database, model):
    """A client, what the run "locked" has stored, and a query that keeps it from storing more."""
    _, client = serve("--threads", "2", store=database.url)
    commit(client, [push_request(model, 0, run="free")])
    if request.param == "the counter of new runs":
        return client, [], "SELECT 1 FROM globals FOR UPDATE"
    first = push_request(model, 0, run="locked")
    key = push_and_find_lock(database, client, first)
    if request.param == "its lock":
        return client, [first], f"SELECT pg_advisory_xact_lock('{key}')"
    row = f"model = '{model}' AND name = 'locked'"
    return client, [first], f"SELECT 1 FROM runs WHERE {row} FOR UPDATE"


def test_other_runs_commit_in_the_same_batches(locked, database, model, background):
    client, stored, lock = locked
    requests = [push_request(model, n, run=run) for n in range(1, 30) for run in ("locked", "free")]
    free = [push_request(model, 0, run="free"), *requests[1::2]]
    with database.holding(lock):
        acks = background(client.push_all, requests)
        # Acknowledgements keep the stream's order, so the table must tell.
        wait_until(lambda: served_totals(client, model, run="free") == totals(free), "commits", 20)
        assert client.health() == "SERVING"

    results = outcomes(acks.result())
    assert set(results[1::2]) == {pb.OUTCOME_COMMITTED}
    retries = [r for r, result in zip(requests, results, strict=True) if result == pb.OUTCOME_RETRY]
    deliver(client, retries)
    assert served_totals(client, model, run="locked") == totals(stored + requests[::2])


def test_its_pushes_get_retry_and_free_the_threads_that_wait_for_them(
    locked, database, model, background
):
    client, stored, lock = locked
    # A decoding thread waits for the commit of each.
    graphs = [
        pb.PushRequest(source={"model": model, "run": "locked"}, graph={"node": [{"name": name}]})
        for name in "abcd"
    ]
    with database.holding(lock):
        answers = [background(client.push_all, [graph]) for graph in graphs]
        commit(client, [push_request(model, n, run="free") for n in range(1, 10)])
        step = push_request(model, 1, run="locked")
        for (ack,) in [*(answer.result() for answer in answers), client.push_all([step])]:
            assert ack.outcome == pb.OUTCOME_RETRY
            assert "holds the run's lock" in ack.reason
        assert client.health() == "SERVING"

    commit(client, [*graphs, step])
    assert served_totals(client, model, run="locked") == totals([*stored, step])

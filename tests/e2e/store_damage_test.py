"""One broken page of a SQLite store costs the runs that it holds, and no others."""

import itertools

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import commit, outcomes, push_request, refusal, served_totals, totals
from tests.e2e.harness.stores import PAGE_BYTES, ask, break_page, bulky_request, restore
from tests.support import pb
from tests.support.process import wait_until

RUNS = ["before", "victim", "after"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def sent(serve, store):
    """Three runs of a stopped store, each with some pages of records to itself."""
    server, client = serve("--fold-steps", "1000", store=store)
    sent = {}
    for run in RUNS:
        workers = [push_request("m", run=run, worker=f"{run}-{n}") for n in range(200)]
        sent[run] = commit(client, [bulky_request("m", 0, run), *workers])
    Cli(server.address)("backup", store.parent / "backup.db")
    assert server.stop() == 0
    return sent


DAMAGES = {
    "a leaf": ("records", "leaf", b"victim-"),
    "an overflow page": ("chunks", "overflow", b"victim_"),
    "a page of zeros": ("workers", "leaf", b"victim-", b"\0"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_other_runs_go_on(serve, store, sent, tmp_path, damage):
    database, backup = store / "stepscope.db", tmp_path / "backup.db"
    break_page(database, *DAMAGES[damage])
    server, client = serve(store=store)
    cli = Cli(server.address)
    wait_until(lambda: "a run is damaged" in server.logs, "the damage to be logged")
    (line,) = [line for line in server.logs.splitlines() if "a run is damaged" in line]
    assert "model=m run=victim" in line
    selector = {"model": "m", "run": "victim", "workers": [f"victim-{n}" for n in range(200)]}
    error = refusal(grpc.StatusCode.DATA_LOSS, client.GetOpTable, selector=selector)
    assert "run victim of model m" in error
    wait_until(lambda: Http(server).metrics().value("stepscope_store_damaged"), "the gauge")
    sent["after"] += commit(client, [push_request("m", 1, run="after")])

    whole = backup.read_bytes()
    for _ in range(2):
        result = cli.run("backup", backup)
        assert result.returncode == 0, result.stderr
        assert "lacks run victim of model m" in result.stderr
    assert [path.read_bytes() for path in tmp_path.glob("backup.db.*")] == [whole]
    second, restored = serve(store=restore(backup, tmp_path / "restored"))
    assert "run victim of model m" in second.logs
    assert served_totals(restored, "m") == totals(sent["before"] + sent["after"])
    commit(restored, sent["victim"])

    # Deleting it heals the store.
    client.DeleteRun(model="m", run="victim")
    client.DeleteRun(model="m", run="before")
    wait_until(lambda: not Http(server).metrics().value("stepscope_store_damaged"), "the repair")
    wait_until(lambda: not ask(database, "SELECT id FROM deleted_runs"), "the purge")
    assert cli.run("backup", backup).stderr == ""
    sent["after"] += commit(client, [push_request("m", 2, run="after")])
    server.kill()
    _, client = serve(store=store)
    assert served_totals(client, "m") == totals(sent["after"])
    assert ask(database, "PRAGMA integrity_check") == [("ok",)]
    assert ask(database, "SELECT DISTINCT run_id FROM records") == [(3,)]


def test_others_are_purged_while_the_damaged_run_stays(serve, store, sent):
    database = store / "stepscope.db"
    break_page(database, *DAMAGES["an overflow page"])
    _, client = serve(store=store)
    client.DeleteRun(model="m", run="before")
    wait_until(lambda: not ask(database, "SELECT id FROM deleted_runs"), "the purge")
    assert ask(database, "SELECT DISTINCT run_id FROM records ORDER BY 1") == [(2,), (3,)]
    assert served_totals(client, "m", run="after") == totals(sent["after"])


def test_a_job_that_pushes_to_a_damaged_run_holds_up_no_other(serve, store, sent):
    break_page(store / "stepscope.db", *DAMAGES["a page of zeros"])
    server, client = serve(store=store)
    victims = [push_request("m", 1, run="victim", worker=f"victim-{n}") for n in range(200)]
    assert pb.OUTCOME_RETRY in outcomes(client.push_all(victims))

    others = [push_request("m", number, run="after") for number in range(1, 201)]
    acks = client.push_all(itertools.chain(*zip(victims, others, strict=True)))
    assert pb.OUTCOME_RETRY in outcomes(acks[::2])
    assert outcomes(acks[1::2]) == [pb.OUTCOME_COMMITTED] * 200
    assert served_totals(client, "m", run="after") == totals(sent["after"] + others)
    assert "the store takes no writes" not in server.logs


def test_a_page_that_every_push_needs_makes_it_not_ready(serve, store, sent):
    database = store / "stepscope.db"
    sql = "SELECT pageno FROM dbstat WHERE name = 'records' AND pagetype = 'leaf' ORDER BY path"
    (last,) = ask(database, sql)[-1]
    with database.open("r+b") as file:
        file.seek((last - 1) * PAGE_BYTES)
        file.write(b"\xa5" * PAGE_BYTES)
    server, client = serve(store=store)
    assert outcomes(client.push_all([push_request("new")])) == [pb.OUTCOME_RETRY]
    assert Http(server).get("/readyz").status == 503

    client.DeleteRun(model="m", run="after")
    wait_until(lambda: Http(server).get("/readyz").status == 200, "the repair")
    commit(client, [push_request("new")])
    assert served_totals(client, "m", run="before") == totals(sent["before"])


@pytest.mark.parametrize("tree", ["sqlite_autoindex_records_1", "backlogs"])
def test_damage_that_costs_no_run_is_repaired_at_once(serve, store, sent, tree):
    break_page(store / "stepscope.db", tree, "leaf")
    server, client = serve(store=store)
    wait_until(lambda: "rewrote the store" in server.logs, "the repair")
    sent["victim"] += commit(client, [push_request("m", 1, run="victim")])
    for run in RUNS:
        assert served_totals(client, "m", run=run) == totals(sent[run])
    assert ask(store / "stepscope.db", "PRAGMA integrity_check") == [("ok",)]

"""What people do to a store's files: backups over them, restores, and removal."""

import shutil

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli, error_line, start_up_error
from tests.e2e.harness.steps import commit, outcomes, push_request, served_totals, totals
from tests.e2e.harness.stores import ask, bulky_request
from tests.support import pb
from tests.support.process import wait_until


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def identities(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


@pytest.mark.parametrize("state", ["running", "stopped", "killed"])
def test_backup_refuses_a_stores_own_files(serve, cli, store, tmp_path, state):
    server, client = serve(store=store)
    sent = commit(client, [push_request("m")])
    if state == "running":
        cli = Cli(server.address)
    else:
        server.stop() if state == "stopped" else server.kill()
    (tmp_path / "folder-link").symlink_to(store)
    (tmp_path / "file-link").symlink_to("store/stepscope.db")
    (tmp_path / "log-link").symlink_to("store/stepscope.db-wal")
    (tmp_path / "hard-link").hardlink_to(store / "stepscope.db")
    before = identities(store)

    own = ["stepscope.db", "stepscope.db-wal", "stepscope.db-shm", "stepscope.lock"]
    paths = [*own, "stepscope.db-journal", "../store/./stepscope.db", store / "stepscope.db"]
    paths += [f"../folder-link/{name}" for name in own]
    for path in [*paths, "../file-link", "../log-link", "../hard-link"]:
        assert "store's own files" in error_line(cli.run("backup", path, cwd=store)), path
    assert identities(store) == before

    cli("backup", "backup.db", cwd=store)
    server.kill()
    assert served_totals(serve(store=store)[1], "m") == totals(sent)


def test_backup_replaces_a_former_backup_whatever_its_name(cli, tmp_path):
    for _ in range(2):
        cli("backup", tmp_path / "stepscope.db")
    assert list(identities(tmp_path)) == ["stepscope.db"]


MISHAPS = {
    "folder removed": lambda store, _: shutil.rmtree(store),
    "database removed": lambda store, _: (store / "stepscope.db").unlink(),
    "log removed": lambda store, _: (store / "stepscope.db-wal").unlink(),
    "database replaced": lambda store, backup: backup.rename(store / "stepscope.db"),
    "database overwritten": lambda store, backup: shutil.copy(backup, store / "stepscope.db"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_is_committed_to_files_that_are_gone(serve, store, tmp_path, mishap):
    server, client = serve(store=store)
    saved = commit(client, [push_request("m", 0)])
    Cli(server.address)("backup", tmp_path / "backup.db")
    commit(client, [bulky_request("m", 1)])
    MISHAPS[mishap](store, tmp_path / "backup.db")

    what, how = mishap.split()
    wait_until(lambda: client.health() == "NOT_SERVING", "health to fail without a push", 10)
    acks = client.push_all([push_request("m", 2), push_request("m", 3, stream_id="")])
    assert outcomes(acks) == [pb.OUTCOME_RETRY] * 2
    assert how in acks[0].reason
    assert how in Http(server).get("/readyz").error(503, "UNAVAILABLE")
    assert how in server.logs

    assert server.stop() == 0
    if what == "database" and how != "removed":
        assert served_totals(serve(store=store)[1], "m") == totals(saved)


def test_a_folder_that_is_moved_back_serves_again(serve, store, tmp_path):
    server, client = serve(store=store)
    store.rename(tmp_path / "away")
    assert outcomes(client.push_all([push_request("m")])) == [pb.OUTCOME_RETRY]
    (tmp_path / "away").rename(store)
    wait_until(lambda: client.health() == "SERVING", "health to return")
    sent = commit(client, [push_request("m")])
    server.kill()
    assert served_totals(serve(store=store)[1], "m") == totals(sent)


def push_more_and_crash(server, client):
    """More than the log holds, so that it has started afresh."""
    for number in range(1, 100):
        commit(client, [bulky_request("m", number)])
    server.kill()


def test_a_backup_copied_over_a_crashed_store_opens_whole(serve, store, tmp_path):
    server, client = serve(store=store)
    saved = commit(client, [push_request("m", 0)])
    Cli(server.address)("backup", tmp_path / "backup.db")
    push_more_and_crash(server, client)
    shutil.copy(tmp_path / "backup.db", store / "stepscope.db")

    server, client = serve(store=store)
    assert served_totals(client, "m") == totals(saved)
    saved += commit(client, [push_request("m", 1)])
    server.kill()
    server, client = serve(store=store)
    assert served_totals(client, "m") == totals(saved)
    assert server.stop() == 0
    assert ask(store / "stepscope.db", "PRAGMA integrity_check") == [("ok",)]


def test_a_stopped_stores_copy_is_not_given_a_later_log(serve, store, tmp_path):
    server, client = serve(store=store)
    saved = commit(client, [push_request("m", 0)])
    assert server.stop() == 0
    shutil.copy(store / "stepscope.db", tmp_path / "copy.db")
    push_more_and_crash(*serve(store=store))
    shutil.copy(tmp_path / "copy.db", store / "stepscope.db")

    before = {path.name: path.read_bytes() for path in store.iterdir()}
    assert "remove stepscope.db-wal" in start_up_error("--listen", "127.0.0.1:0", "--store", store)
    assert {path.name: path.read_bytes() for path in store.iterdir()} == before
    (store / "stepscope.db-wal").unlink()
    assert served_totals(serve(store=store)[1], "m") == totals(saved)

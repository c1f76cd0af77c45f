"""A store on a volume that fills up, and the space that deletions give back."""

import contextlib
import errno
import itertools
import time

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import commit, outcomes, push_request, served_totals, totals
from tests.e2e.harness.stores import BULKY_BYTES, ask, bulky_request, folder_bytes, restore
from tests.e2e.harness.volume import Volume
from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.process import wait_until
from tests.support.server import Server

VOLUME_BYTES = 24 << 20
RESERVE_BYTES = VOLUME_BYTES // 10
AGES = pytest.mark.parametrize("age", ["new", "format 1"])


def prepare(folder, age):
    if age == "format 1":
        (folder / "stepscope.db").write_bytes(testdata.read("store-v1/stepscope.db.gz"))


@pytest.fixture
def volume(start, tmp_path):
    return start(Volume(tmp_path / "volume", VOLUME_BYTES))


@pytest.fixture
def serve_on_volume(start, volume):
    def serve(*flags):
        # No backup may count on a temporary folder.
        server = Server(*flags, store=volume.folder, env={"TMPDIR": "/nowhere"})
        server.command[:0] = volume.enter
        start(server)
        start(contextlib.ExitStack()).callback(lambda: print(server.logs[-4000:]))
        return server, start(Client(server.address))

    return serve


def fill(client):
    """Pushes to the runs a, b and c in turn. Returns what was stored, and the first refused."""
    stored = {run: [] for run in "abc"}
    for number, run in enumerate(itertools.cycle("abc")):
        request = bulky_request("m", number, run)
        (ack,) = client.push_all([request])
        if ack.outcome != pb.OUTCOME_COMMITTED:
            assert ack.outcome == pb.OUTCOME_RETRY
            assert "full" in ack.reason
            return stored, request
        stored[run].append(request)
    raise AssertionError


def steps_of(client, run):
    return client.GetSummary(selector={"model": "m", "run": run}).steps


@AGES
def test_a_full_store_is_steady_and_can_be_backed_up_and_emptied(
    serve, serve_on_volume, volume, tmp_path, age
):
    prepare(volume.outside, age)
    # A fold would take some of the space as soon as it is back.
    server, client = serve_on_volume("--fold-steps", "1000")
    stored, refused = fill(client)
    assert RESERVE_BYTES / 3 < volume.free_bytes() < 2 * RESERVE_BYTES

    http = Http(server)
    # Upkeep looks at the store every second.
    for _ in range(25):
        assert "full" in http.get("/readyz").error(503, "UNAVAILABLE")
        time.sleep(0.1)
    assert outcomes(client.push_all([push_request("small")])) == [pb.OUTCOME_RETRY]
    metrics = http.metrics()
    assert metrics.value("stepscope_store_reserve_bytes") == RESERVE_BYTES
    for name, size in [("free", volume.free_bytes()), ("size", VOLUME_BYTES - volume.free_bytes())]:
        assert metrics.value(f"stepscope_store_{name}_bytes") == pytest.approx(size, abs=1 << 20)
    assert steps_of(client, "a") == len(stored["a"])

    Cli(server.address)("backup", tmp_path / "backup.db")
    _, restored = serve(store=restore(tmp_path / "backup.db", tmp_path / "restored"))
    assert [steps_of(restored, run) for run in "abc"] == [len(stored[run]) for run in "abc"]

    free_bytes = volume.free_bytes()
    assert client.DeleteRun(model="m", run="a").steps == len(stored["a"])
    freed_bytes = 0.8 * BULKY_BYTES * len(stored["a"])
    wait_until(lambda: volume.free_bytes() > free_bytes + freed_bytes, "the space to come back")
    wait_until(lambda: client.health() == "SERVING", "health to return")
    assert server.logs.count("the store takes no writes") == 1

    commit(client, [bulky_request("m", refused.sequence, "b")])
    server.kill()
    server, client = serve_on_volume()
    assert [steps_of(client, run) for run in "bc"] == [len(stored["b"]) + 1, len(stored["c"])]
    Cli(server.address)("backup", tmp_path / "backup.db")
    assert ask(tmp_path / "backup.db", "PRAGMA integrity_check") == [("ok",)]


def test_a_volume_that_something_else_fills(serve, serve_on_volume, volume, tmp_path):
    server, client = serve_on_volume()
    sent = commit(client, [bulky_request("m", number) for number in range(5)])
    with pytest.raises(OSError, match=rf"\[Errno {errno.ENOSPC}\]"):
        (volume.outside / "other").write_bytes(bytes(VOLUME_BYTES))
    wait_until(lambda: client.health() == "NOT_SERVING", "health to fail without a push", 10)

    Cli(server.address)("backup", tmp_path / "backup.db")
    _, restored = serve(store=restore(tmp_path / "backup.db", tmp_path / "restored"))
    assert served_totals(restored, "m") == totals(sent)

    (volume.outside / "other").unlink()
    wait_until(lambda: client.health() == "SERVING", "health to return")
    sent += commit(client, [bulky_request("m", 5)])
    assert served_totals(client, "m") == totals(sent)


@AGES
def test_deletion_shrinks_the_files(serve, tmp_path, age):
    prepare(tmp_path, age)
    server, client = serve(store=tmp_path)
    kept = commit(client, [push_request("kept", number) for number in range(9)])
    for round_number in range(2):
        numbers = range(100 * round_number, 100 * round_number + 100)
        commit(client, [bulky_request("m", number) for number in numbers])
        assert folder_bytes(tmp_path) > 100 * BULKY_BYTES
        client.DeleteModel(model="m")
        wait_until(lambda: folder_bytes(tmp_path) < 40 * BULKY_BYTES, "the files to shrink", 20)

    kept += commit(client, [push_request("kept", 9)])
    server.kill()
    _, client = serve(store=tmp_path)
    assert served_totals(client, "kept") == totals(kept)
    if age == "format 1":
        assert client.GetOpTable(selector={"model": "ahead"}).steps == 640


def test_what_is_deleted_leaves_the_files(serve, tmp_path):
    _, client = serve(store=tmp_path)
    # Small rows, which share their pages with rows that stay.
    for number in range(20):
        for model in ("kept", "private"):
            ops = {f"{model}_op_{number}": 1}
            commit(client, [push_request(model, number, ops=ops)])

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.glob("stepscope.db*"))

    assert b"private_op" in stored()
    client.DeleteModel(model="private")
    wait_until(lambda: b"private_op" not in stored(), "the last of it to go", 20)
    assert b"kept_op" in stored()


def test_the_size_of_a_postgresql_store_is_exported(serve, start, tmp_path):
    database = start(Postgres(tmp_path / "postgres"))
    server, _ = serve(store=database.url)
    name = "stepscope_store_size_bytes"
    ((_, size),) = wait_until(lambda: Http(server).metrics().matching(name), "the size")
    expected = int(database.sql("SELECT pg_database_size(current_database())"))
    assert size == pytest.approx(expected, rel=0.1)

"""The embedded store: restarts, deletion, backup, damage and a full disk."""

import contextlib
import resource
import sqlite3

import grpc
import pytest

from tests.e2e.harness.programs import start_up_error
from tests.e2e.harness.steps import (
    commit,
    listed_steps,
    outcomes,
    push_request,
    refusal,
    served_totals,
    totals,
)
from tests.e2e.harness.streamer import MODEL, Fleet, audit
from tests.support import pb, testdata
from tests.support.process import wait_until

COMMITTED, DUPLICATE = pb.OUTCOME_COMMITTED, pb.OUTCOME_DUPLICATE


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_restart_keeps_everything(serve, tmp_path, end):
    server, client = serve(store=tmp_path)
    source = {"model": "convnet", "worker": "w", "labels": {"zone": "east"}}
    sent = [
        pb.PushRequest(source=source, stream_id="s", sequence=n, step=n, run_metadata=step)
        for n, step in enumerate(testdata.steps("convnet"))
    ]
    sent[0].graph.CopyFrom(testdata.graph("convnet"))
    sent[0].device.model = "NVIDIA H200"
    commit(client, sent)

    def answers(client):
        queries = ["ListRuns", "ListWorkers", "GetReport", "GetTfStats", "GetTensorSizes"]
        queries += ["GetOpPerformance", "ListOutputs", "ListSteps"]
        return {name: getattr(client, name)(selector={"model": "convnet"}) for name in queries}

    before = answers(client)
    getattr(server, end)()
    _, client = serve(store=tmp_path)
    assert answers(client) == before
    assert outcomes(client.push_all(sent)) == [DUPLICATE] * len(sent)


def test_default_store_is_in_the_working_directory(serve, tmp_path):
    server, client = serve(store=None, cwd=tmp_path)
    sent = commit(client, [push_request("m")])
    server.kill()
    _, client = serve(store=tmp_path / "stepscope-data")
    assert served_totals(client, "m") == totals(sent)


def test_deletion_is_for_good_and_a_retry_brings_nothing_back(serve, tmp_path):
    server, client = serve(store=tmp_path)
    sent = {
        run: commit(client, [push_request("m", number, run=run) for number in range(count)])
        for run, count in [("a", 3), ("b", 4), ("c", 5)]
    }
    other = commit(client, [push_request("other")])
    assert served_totals(client, "m")[0] == 12

    assert client.DeleteRun(model="m", run="a").steps == 3
    assert outcomes(client.push_all(sent["a"])) == [DUPLICATE] * 3
    assert served_totals(client, "m") == totals(sent["b"] + sent["c"])
    refusal(grpc.StatusCode.NOT_FOUND, client.DeleteRun, model="m", run="a")

    assert client.DeleteModel(model="m") == pb.DeleteModelResponse(runs=2, steps=9)
    server.kill()
    _, client = serve(store=tmp_path)
    assert outcomes(client.push_all(sent["b"])) == [DUPLICATE] * 4
    assert [model.name for model in client.ListModels().models] == ["other"]
    assert served_totals(client, "other") == totals(other)

    fresh = commit(client, [push_request("m", 9, run="a")])
    assert served_totals(client, "m") == totals(fresh)
    assert [row.step for row in listed_steps(client, "m")] == [9]


def test_backup_taken_while_pushing_restores_to_one_moment(serve, start, tmp_path):
    server, client = serve("--fold-after", "10ms", store=tmp_path / "live")
    fleet = start(Fleet(server.address, workers=4, seed=1))
    fleet.await_progress(50)
    acknowledged = {(s.source["worker"], n) for s in fleet.streamers for n in set(s.acknowledged)}
    pieces = list(client.Backup())
    fleet.await_progress(20)
    sent = fleet.finish()

    (tmp_path / "restored").mkdir()
    size = (tmp_path / "restored/stepscope.db").write_bytes(b"".join(p.data for p in pieces))
    assert size == pieces[0].total_bytes
    _, restored = serve(store=tmp_path / "restored")
    kept = {(row.worker, row.step) for row in listed_steps(restored, MODEL)}
    assert acknowledged <= kept
    assert len(kept) < len(sent)

    # Its streams' sequences date from the same moment as its steps.
    assert outcomes(restored.push_all(sent)) == [
        DUPLICATE if (request.source.worker, request.step) in kept else COMMITTED
        for request in sent
    ]
    audit(restored, sent)


def test_second_server_on_a_store_is_refused(serve, tmp_path):
    _, client = serve(store=tmp_path)
    sent = commit(client, [push_request("m", 0)])
    line = start_up_error("--listen", "127.0.0.1:0", "--store", tmp_path)
    assert str(tmp_path) in line
    assert "in use" in line
    sent += commit(client, [push_request("m", 1)])
    assert served_totals(client, "m") == totals(sent)


def set_pragma(path, pragma):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA {pragma}")


def overwrite(path, start, end):
    data = bytearray(path.read_bytes())
    data[start:end] = b"\xa5" * len(data[start:end])
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        pytest.param(lambda path: overwrite(path, 0, 100), "damaged", id="header"),
        pytest.param(lambda path: overwrite(path, 32_768, None), "damaged", id="pages"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-5000]), "damaged", id="cut"),
        pytest.param(lambda path: path.write_bytes(b""), "damaged", id="empty"),
        pytest.param(lambda path: set_pragma(path, "user_version = 999"), "newer", id="newer"),
        pytest.param(
            lambda path: set_pragma(path, "application_id = 1"), "not a Stepscope", id="foreign"
        ),
    ],
)
def test_unusable_store_is_refused_and_left_untouched(serve, tmp_path, spoil, cause):
    server, client = serve(store=tmp_path)
    commit(client, [push_request("m")])
    assert server.stop() == 0
    spoil(tmp_path / "stepscope.db")

    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in start_up_error("--listen", "127.0.0.1:0", "--store", tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_runs_with_damaged_rows_can_be_deleted(serve, tmp_path):
    server, client = serve(store=tmp_path)
    commit(client, [push_request("m", run=run) for run in "abc"])
    assert server.stop() == 0
    with contextlib.closing(sqlite3.connect(tmp_path / "stepscope.db")) as database, database:
        database.execute("UPDATE runs SET state = name WHERE CAST(name AS TEXT) <> 'c'")

    _, client = serve(store=tmp_path)
    refusal(grpc.StatusCode.DATA_LOSS, client.GetSummary, selector={"model": "m"})
    refusal(grpc.StatusCode.NOT_FOUND, client.DeleteRun, model="m", run="d")
    assert client.DeleteRun(model="m", run="a").steps == 0
    assert client.DeleteModel(model="m") == pb.DeleteModelResponse(runs=2, steps=1)
    sent = commit(client, [push_request("m", 1, run="a")])
    assert served_totals(client, "m") == totals(sent)


def test_full_disk_gives_retry_until_there_is_room(serve, tmp_path):
    server, client = serve(store=tmp_path)
    stored = commit(client, [push_request("m", number) for number in range(5)])
    waiting = [push_request("m", number) for number in range(5, 10)]

    _, hard_limit = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    # Less than one page of the database, with room for the server's log.
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, hard_limit))
    acks = client.push_all(waiting)
    assert outcomes(acks) == [pb.OUTCOME_RETRY] * 5
    assert all(ack.reason and ack.retry_delay.ToNanoseconds() > 0 for ack in acks)
    refusal(grpc.StatusCode.UNAVAILABLE, client.call, "Push", waiting[0])
    wait_until(lambda: client.health() == "NOT_SERVING", "health to fail")
    assert client.health("stepscope.v1.IngestService") == "NOT_SERVING"
    assert served_totals(client, "m") == totals(stored)

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
    wait_until(lambda: client.health() == "SERVING", "health to return")
    stored += commit(client, waiting)
    server.kill()
    _, client = serve(store=tmp_path)
    assert served_totals(client, "m") == totals(stored)

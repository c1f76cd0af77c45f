"""A store in format 1 comes through its migration whole, even if the server is killed in it."""

import contextlib
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.steps import refusal
from tests.e2e.harness.stores import ask, break_page
from tests.e2e.harness.volume import Volume
from tests.support import format1, testdata
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.process import Process, wait_until
from tests.support.server import Server

# Nothing is folded, so every row stays as it is.
STILL = ("--fold-after", "10000d", "--fold-steps", "1000000")
# The id of the fixture's run of the model "ahead", which has 640 steps.
AHEAD = 4


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(testdata.read("store-v1/stepscope.db.gz"))
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


def columns_of(path):
    """By table. `globals` is left out, since its calendar moves with the clock."""
    tables = ask(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'globals'")
    sql = "SELECT name FROM pragma_table_info(?)"
    return {table: [name for (name,) in ask(path, sql, table)] for (table,) in tables}


def add_copies(path, count, run_id=AHEAD):
    """Copies a run to the models copy-0, copy-1 and so on."""
    tables = {table: names[1:] for table, names in columns_of(path).items() if "run_id" in names}
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for copy in range(count):
            (new_id,) = database.execute("SELECT next_run_id FROM globals").fetchone()
            database.execute("UPDATE globals SET next_run_id = next_run_id + 1")
            database.execute(
                "INSERT INTO runs SELECT ?, ?, name, 0, state FROM runs WHERE id = ?",
                [new_id, f"copy-{copy}".encode(), run_id],
            )
            for table, names in tables.items():
                rows = f"SELECT {new_id}, {', '.join(names)} FROM {table} WHERE run_id = {run_id}"
                database.execute(f"INSERT INTO {table} {rows}")


def expect_same_tables(old, select):
    """`select` runs a query on the migrated store."""
    for table, columns in columns_of(old).items():
        sql = f"SELECT * FROM {table} ORDER BY {', '.join(columns)}"
        for before, after in zip(ask(old, sql), select(sql), strict=True):
            for column, was, now in zip(columns, before, after, strict=True):
                if column in format1.BLOCK_COLUMNS:
                    expected = format1.content_of_old(table, column, was)
                    assert format1.content_of_new(table, column, now) == expected, table
                else:
                    assert now == was, table
    assert select("SELECT * FROM conversions") == []


def expect_old_answers(client, copies=0):
    assert client.GetSummary(selector={"model": "convnet"}).steps == 10
    for model in ["ahead", *(f"copy-{copy}" for copy in range(copies))]:
        assert client.GetOpTable(selector={"model": model}).steps == 640
        assert client.GetOpTable(selector={"model": model, "workers": ["7"]}).steps == 20


def share_converted(old, select):
    """Of the records."""
    sql = "SELECT head FROM records ORDER BY run_id, worker_id, serial"
    changed = [was != now for was, now in zip(ask(old, sql), select(sql), strict=True)]
    return sum(changed) / len(changed)


def test_a_kill_while_sqlite_starts(serve, old, folder):
    for delay_ms in range(0, 200, 10):
        for path in folder.iterdir():
            path.unlink()
        database = shutil.copy(old, folder / "stepscope.db")
        with Process(Server(*STILL, store=folder).command):
            # A rollback journal is there only for a moment, and is the worst one to die in.
            deadline = time.monotonic() + delay_ms / 1000
            while time.monotonic() < deadline and not (folder / "stepscope.db-journal").exists():
                pass
        assert not (folder / "stepscope.db-journal").exists()
        server, client = serve(*STILL, store=folder)
        expect_old_answers(client)
        server.kill()
        expect_same_tables(old, lambda sql, database=database: ask(database, sql))


def test_kills_in_the_midst_of_sqlites_rows(serve, old, folder):
    add_copies(old, 100)
    database = shutil.copy(old, folder / "stepscope.db")

    def select(sql):
        return ask(database, sql)

    shares = [0]
    for run_id in (10, 40):
        first = f"SELECT head FROM records WHERE run_id = {run_id} ORDER BY worker_id LIMIT 1"
        with Process(Server(*STILL, store=folder).command) as server:
            wait_until(lambda: "migrating the store" in server.logs, "the migration to begin")
            while select(first) == ask(old, first):
                assert server.running
        shares.append(share_converted(old, select))
    assert shares[0] < shares[1] < shares[2] < 1

    server, client = serve(*STILL, store=folder)
    expect_old_answers(client, copies=100)
    server.kill()
    expect_same_tables(old, select)
    server.start()
    assert "migrating" not in server.logs


def test_needs_little_room_and_memory(serve, start, old, tmp_path):
    with contextlib.closing(sqlite3.connect(old)) as database, database:
        # About 120 MB of large blocks, for workers that no query asks for.
        for worker in range(100, 5100):
            database.execute(
                "INSERT INTO calculators SELECT run_id, ?, level, start_us, data FROM calculators "
                "WHERE run_id < 3 AND worker_id = 0 AND level < 2",
                [worker],
            )
    store_bytes = old.stat().st_size
    assert store_bytes > 100 << 20
    volume = start(Volume(tmp_path / "volume", store_bytes * 5 // 4))
    database = shutil.copy(old, volume.outside / "stepscope.db")
    server = Server(*STILL, store=volume.folder)
    server.command[:0] = volume.enter
    start(server)
    idle, _ = serve()
    assert server.peak_resident_bytes() < idle.peak_resident_bytes() + store_bytes / 2
    expect_old_answers(start(Client(server.address)))
    server.kill()
    for suffix in ("", "-wal"):
        shutil.copy(f"{database}{suffix}", tmp_path / f"new.db{suffix}")
    expect_same_tables(old, lambda sql: ask(tmp_path / "new.db", sql))


def test_a_damaged_block_costs_only_its_run(serve, old, folder):
    database = shutil.copy(old, folder / "stepscope.db")
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        (state,) = connection.execute("SELECT state FROM runs WHERE id = 3").fetchone()
        connection.execute("UPDATE runs SET state = ? WHERE id = 3", [b"\x02" + state[1:]])
    _, client = serve(*STILL, store=folder)
    expect_old_answers(client)
    refusal(grpc.StatusCode.DATA_LOSS, client.GetSummary, selector={"model": "gpu"})


def test_a_broken_page_costs_only_its_run(serve, old, folder):
    add_copies(old, 2)
    database = shutil.copy(old, folder / "stepscope.db")
    break_page(database, "records", "leaf")
    server, client = serve(*STILL, store=folder)
    assert "were not migrated" in server.logs
    expect_old_answers(client)
    everyone = [str(worker) for worker in range(31)]
    selector = {"model": "copy-0", "workers": everyone}
    refusal(grpc.StatusCode.DATA_LOSS, client.GetOpTable, selector=selector)
    assert client.GetOpTable(selector={"model": "copy-1", "workers": everyone}).steps == 620

    client.DeleteModel(model="copy-0")
    wait_until(lambda: "rewrote the store" in server.logs, "the page to go")
    server.kill()
    server.start()
    assert ask(database, "SELECT * FROM conversions") == []


def test_a_broken_index_costs_nothing(serve, old, folder):
    database = shutil.copy(old, folder / "stepscope.db")
    break_page(database, "sqlite_autoindex_records_1", "leaf")
    server, client = serve(*STILL, store=folder)
    expect_old_answers(client)
    server.kill()
    expect_same_tables(old, lambda sql: ask(database, sql))


@pytest.fixture
def postgres(start, old, tmp_path):
    """A PostgreSQL with the tables of `old`, and ten more runs. The two have one schema."""
    add_copies(old, 10)
    database = start(Postgres(tmp_path / "postgres"))
    script = [sql for (sql,) in ask(old, "SELECT sql FROM sqlite_master") if sql]
    for table in ["globals", *columns_of(old)]:
        for row in ask(old, f"SELECT * FROM {table}"):
            values = (f"'\\x{v.hex()}'" if isinstance(v, bytes) else str(v) for v in row)
            script += [f"INSERT INTO {table} VALUES ({', '.join(values)})"]
    script += ["CREATE TABLE stepscope_format (version BIGINT PRIMARY KEY)"]
    script += ["INSERT INTO stepscope_format VALUES (1)"]
    psql = ["psql", "--no-psqlrc", "--quiet", "-1", "--set=ON_ERROR_STOP=1", database.url]
    subprocess.run([*psql, "-f", "-"], input=";\n".join(script), text=True, check=True)
    return database


def selector_of(database):
    def value(text):
        return bytes.fromhex(text[2:]) if text.startswith("\\x") else int(text)

    return lambda sql: [tuple(map(value, row.split("|"))) for row in database.sql(sql).split()]


def wait_for_waiters(database, count):
    waiting = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted"
    wait_until(lambda: database.sql(waiting) == str(count), "the migration to wait")


# It stops a migration half-way through the records.
LOCK_A_RECORD = "SELECT 1 FROM records WHERE run_id = 9 LIMIT 1 FOR UPDATE"


def test_kills_on_postgresql(serve, old, postgres):
    select = selector_of(postgres)
    for lock, version, least, most in [
        # The tables are changed but for the last write.
        ("LOCK stepscope_format IN SHARE MODE; SELECT 1", 1, 0, 0),
        (LOCK_A_RECORD, 2, 0.3, 0.7),
    ]:
        with postgres.holding(lock):
            with Process(Server(*STILL, store=postgres.url).command):
                wait_for_waiters(postgres, 1)
            assert select("SELECT MAX(version) FROM stepscope_format") == [(version,)]
            assert least <= share_converted(old, select) <= most
        wait_for_waiters(postgres, 0)

    _, client = serve(*STILL, store=postgres.url)
    expect_old_answers(client, copies=10)
    expect_same_tables(old, select)


def test_two_replicas_start_at_once(start, old, postgres):
    servers = [Server(*STILL, store=postgres.url) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        with postgres.holding(LOCK_A_RECORD):
            # Both meet the old tables, and then both are among the old rows.
            with postgres.holding("LOCK stepscope_format IN SHARE MODE; SELECT 1"):
                starting = [pool.submit(start, server) for server in servers]
                wait_for_waiters(postgres, 2)
            wait_until(lambda: all("migrating" in s.logs for s in servers), "both to migrate")
            wait_for_waiters(postgres, 2)
        for server in starting:
            expect_old_answers(start(Client(server.result().address)), copies=10)
    expect_same_tables(old, selector_of(postgres))


def test_metrics_show_the_false_start_of_a_run_that_last_pushed_long_ago(serve, old, folder):
    shutil.copy(old, folder / "stepscope.db")
    server, client = serve(store=folder)
    assert Http(server).metrics().by("model", "stepscope_run_workers") == {}
    run = client.ListRuns(selector={"model": "convnet"}).runs[0].name
    client.ReportFalseStart(model="convnet", run=run, ending={"state": "RUN_STATE_FAILED"})
    assert Http(server).metrics().by("model", "stepscope_run_incident") == {"convnet": 1}

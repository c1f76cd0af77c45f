"""A store in format 1 comes through its migration whole, even if the server is killed in it."""

import contextlib
import sqlite3
import subprocess
import time

import pytest

from tests.support import testdata
from tests.support.database import Postgres
from tests.support.process import Process, wait_until
from tests.support.server import Server

# Nothing is folded or aged, so every row stays as it is.
STILL = ("--fold-after", "10000d", "--fold-steps", "1000000")
# Its calendar moves with the clock.
CHANGING = {"globals"}


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(testdata.read("store-v1/stepscope.db.gz"))
    return path


def read_tables(path):
    """Each table's rows in order, with values as PostgreSQL prints them."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: sorted(
                "|".join(f"\\x{v.hex()}" if isinstance(v, bytes) else str(v) for v in row)
                for row in database.execute(f"SELECT * FROM {name}")
            )
            for (name,) in names
            if name not in CHANGING
        }


def lasting(tables):
    """Without the tables that ageing and folding ahead change once a server runs."""
    names = ("workers", "chunks", "cost_graphs", "records", "backlogs")
    return {name: tables[name] for name in names}


def expect_old_answers(client):
    assert client.GetSummary(selector={"model": "convnet"}).steps == 10
    assert client.GetOpTable(selector={"model": "ahead"}).steps == 640


def test_on_sqlite(serve, old, tmp_path):
    folder = tmp_path / "store"
    folder.mkdir()
    for delay_ms in range(0, 200, 10):
        for path in folder.iterdir():
            path.unlink()
        (folder / "stepscope.db").write_bytes(old.read_bytes())
        with Process(Server(*STILL, store=folder).command):
            # A rollback journal is there only for a moment, and is the worst one to die in.
            deadline = time.monotonic() + delay_ms / 1000
            while time.monotonic() < deadline and not (folder / "stepscope.db-journal").exists():
                pass
        assert not (folder / "stepscope.db-journal").exists()
        server, client = serve(*STILL, store=folder)
        expect_old_answers(client)
        server.kill()
        assert lasting(read_tables(folder / "stepscope.db")) == lasting(read_tables(old))


def test_on_postgresql(serve, start, old, tmp_path):
    database = start(Postgres(tmp_path / "postgres"))
    tables = read_tables(old)
    # The two databases have one schema.
    with contextlib.closing(sqlite3.connect(old)) as source:
        script = [sql for (sql,) in source.execute("SELECT sql FROM sqlite_master") if sql]
        script += [
            f"INSERT INTO globals VALUES {r}" for r in source.execute("SELECT * FROM globals")
        ]
    for name, rows in tables.items():
        script += [f"""INSERT INTO {name} VALUES ('{row.replace("|", "','")}')""" for row in rows]
    script += ["CREATE TABLE stepscope_format (version BIGINT PRIMARY KEY)"]
    script += ["INSERT INTO stepscope_format VALUES (1)"]
    psql = ["psql", "--no-psqlrc", "--quiet", "-1", "--set=ON_ERROR_STOP=1", database.url]
    subprocess.run([*psql, "-f", "-"], input=";\n".join(script), text=True, check=True)

    def stored():
        return {name: sorted(database.sql(f"SELECT * FROM {name}").split()) for name in tables}

    # The migration does all but its last write, and waits.
    with (
        database.holding("LOCK stepscope_format IN SHARE MODE; SELECT 1"),
        Process(Server(*STILL, store=database.url).command),
    ):
        waiting = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted"
        wait_until(lambda: database.sql(waiting) == "1", "the migration to wait")
    assert stored() == tables

    _, client = serve(*STILL, store=database.url)
    expect_old_answers(client)
    assert database.sql("SELECT MAX(version) FROM stepscope_format") == "2"
    assert lasting(stored()) == lasting(tables)

"""Fills SQLite stores, and looks into their files."""

import contextlib
import random
import sqlite3

from tests.e2e.harness.steps import push_request

BULKY_BYTES = 50_000
PAGE_BYTES = 4096


def bulky_request(model, number, run=""):
    """A step whose new op names, which begin with the run's, take BULKY_BYTES for good."""
    dice = random.Random(f"{model}/{run}/{number}")
    ops = {f"{run}_{dice.randbytes(500).hex()}": 1 + op for op in range(BULKY_BYTES // 1000)}
    return push_request(model, number, run=run, ops=ops)


def ask(database, sql, *parameters):
    with contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        return connection.execute(sql, parameters).fetchall()


def break_page(database, tree, kind, marker=b"", filler=b"\xa5"):
    """Overwrites the middle one of the pages of a table or an index that hold `marker`."""
    data = bytearray(database.read_bytes())
    sql = "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = ? ORDER BY path"
    pages = [slice((n - 1) * PAGE_BYTES, n * PAGE_BYTES) for (n,) in ask(database, sql, tree, kind)]
    # The last of a chain of overflow pages points nowhere, so only a checksum would miss it.
    pages = [page for page in pages if marker in data[page] and any(data[page][:4])]
    data[pages[len(pages) // 2]] = filler * PAGE_BYTES
    database.write_bytes(data)


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("stepscope.db*"))


def restore(backup, folder):
    """Puts a backup, which must be sound, in a new store's folder."""
    assert ask(backup, "PRAGMA integrity_check") == [("ok",)]
    folder.mkdir()
    (folder / "stepscope.db").write_bytes(backup.read_bytes())
    return folder

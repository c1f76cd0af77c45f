"""Fills SQLite stores, and looks into their files."""

import contextlib
import random
import sqlite3

from tests.e2e.harness.steps import push_request

BULKY_BYTES = 50_000


def bulky_request(model, number, run=""):
    """A step whose new op names, which begin with the run's, take BULKY_BYTES for good."""
    dice = random.Random(f"{model}/{run}/{number}")
    ops = {f"{run}_{dice.randbytes(500).hex()}": 1 + op for op in range(BULKY_BYTES // 1000)}
    return push_request(model, number, run=run, ops=ops)


def ask(database, sql, *parameters):
    with contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as connection:
        return connection.execute(sql, parameters).fetchall()


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("stepscope.db*"))


def restore(backup, folder):
    """Puts a backup, which must be sound, in a new store's folder."""
    assert ask(backup, "PRAGMA integrity_check") == [("ok",)]
    folder.mkdir()
    (folder / "stepscope.db").write_bytes(backup.read_bytes())
    return folder

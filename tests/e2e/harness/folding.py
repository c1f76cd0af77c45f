"""A store of either kind, whose backlog a test can have folded."""

import contextlib
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from tests.support.database import Postgres
from tests.support.process import wait_until
from tests.support.server import Server

KINDS = ["sqlite", "postgres"]


@dataclass
class Store:
    folder: Path
    database: Postgres | None = None

    @property
    def location(self):
        return self.database.url if self.database else self.folder

    def waiting_workers(self):
        sql = "SELECT COUNT(*) FROM backlogs"
        if self.database:
            return int(self.database.sql(sql))
        uri = f"file:{self.folder / 'stepscope.db'}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            return connection.execute(sql).fetchone()[0]

    def fold(self):
        """No other server may have the store open."""
        with Server("--fold-after", "1ms", store=self.location) as server:
            wait_until(lambda: self.waiting_workers() == 0, "the backlog to be folded")
            assert server.stop() == 0


@contextlib.contextmanager
def open_store(kind, folder):
    if kind == "sqlite":
        yield Store(folder)
    else:
        with Postgres(folder) as database:
            yield Store(folder, database)

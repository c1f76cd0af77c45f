"""A real PostgreSQL, its standby and a PgBouncer, as child processes."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.process import Process, free_port, wait_until

_PSQL = ["psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]


class Database(Process):
    """Something that speaks PostgreSQL's protocol."""

    port: int
    url: str

    def sql(self, statement: str) -> str:
        """Runs one statement, and returns its rows as text."""
        return subprocess.check_output([*_PSQL, "-c", statement, self.url], text=True).strip()

    @contextlib.contextmanager
    def holding(self, query: str) -> Iterator[None]:
        """Keeps a transaction open, with the locks that a query of one row takes."""
        with subprocess.Popen(
            [*_PSQL, self.url], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as psql:
            assert psql.stdin and psql.stdout
            print(f"BEGIN; {query};", file=psql.stdin, flush=True)
            assert psql.stdout.readline(), f"{query} failed"
            yield


class Postgres(Database):
    """`with Postgres(folder) as database: Server(store=database.url)`."""

    STOP_SIGNAL = signal.SIGINT
    # Unlike SIGKILL, this ends the backends too. The next start runs crash recovery.
    KILL_SIGNAL = signal.SIGQUIT

    def __init__(self, folder: Path, *options: str) -> None:
        self.port = free_port()
        super().__init__([ROOT / "tests/support/postgres", folder, str(self.port), *options])
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def ready(self) -> bool:
        return "ready to accept connections" in self.logs


class Standby(Postgres):
    """A copy of a running `primary`, which follows it by asynchronous streaming."""

    def __init__(self, folder: Path, primary: Postgres) -> None:
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run(["pg_basebackup", *options, "-D", folder, "-d", primary.url], check=True)
        super().__init__(folder)
        self._primary = primary
        # Leads to whichever of the two takes writes, this one first.
        self.failover_url = primary.url.replace("@", f"@127.0.0.1:{self.port},")

    def ready(self) -> bool:
        return "ready to accept" in self.logs

    def cut_off(self) -> None:
        """Catches up, and then receives no more: a failover will lose all later commits."""
        position = self._primary.sql("SELECT pg_current_wal_flush_lsn()")
        caught_up = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_until(lambda: self.sql(caught_up) == "t", "the standby to catch up")
        self.sql("ALTER SYSTEM SET primary_conninfo = ''")
        self.sql("SELECT pg_reload_conf()")
        receivers = "SELECT COUNT(*) FROM pg_stat_wal_receiver"
        wait_until(lambda: self.sql(receivers) == "0", "replication to end")

    def promote(self) -> None:
        assert self.sql("SELECT pg_promote()") == "t"


class PgBouncer(Database):
    """Shares `sessions` of `database` among its clients' transactions, each in turn."""

    def __init__(self, folder: Path, database: Postgres, sessions: int) -> None:
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            raise FileNotFoundError("install pgbouncer with your system's package manager")
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._sessions = sessions
        self._config = folder / "pgbouncer.ini"
        self._configure(database)
        # It refuses root, as PostgreSQL does.
        as_nobody = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]
        super().__init__([*(as_nobody if os.geteuid() == 0 else []), program, self._config])

    def ready(self) -> bool:
        return "process up" in self.logs

    def switch_to(self, database: Postgres) -> None:
        """Sends later transactions there. Clients stay connected, and are not told."""
        self._configure(database)
        self.send_signal(signal.SIGHUP)
        wait_until(lambda: self.sql("SHOW port") == str(database.port), "PgBouncer to switch")

    def _configure(self, database: Postgres) -> None:
        self._config.write_text(
            f"""[databases]
postgres = host=127.0.0.1 port={database.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {self._sessions}
server_round_robin = 1
"""
        )

"""A month of history: how large it is, and how quickly a restarted server reads it."""

import itertools
import random
import sqlite3
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from tests.bench import payloads
from tests.bench.figures import percentile, print_table, spread
from tests.bench.harness import Bench, Load, check_steps, send, stop, time_table
from tests.support.client import Client

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
DAY_S = 24 * HOUR_S
MONTH_S = 30 * DAY_S
# The ages at which a run's windows coarsen.
MINUTES_KEPT_S = 6 * HOUR_S
HOURS_KEPT_S = 14 * DAY_S


@dataclass
class History:
    """A store that is filled a period at a time."""

    bench: Bench
    folder: Path
    load: Load
    steps_per_worker: int = 0

    def add(self, start_s: int, end_s: int, period_s: int) -> int:
        """Has each worker send a step every `period_s`. Returns the bytes that this added."""
        before = stored_bytes(self.folder)
        load = replace(
            self.load,
            steps=len(range(start_s, end_s, period_s)),
            first_step=self.steps_per_worker,
            first_time_s=start_s,
            period_s=period_s,
        )
        with self.bench.server(self.folder) as server:
            send(load, server)
            stop(server)
        self.steps_per_worker += load.steps
        return stored_bytes(self.folder) - before


def stored_bytes(folder: Path) -> int:
    """Without the free pages that folded records leave, which later records reuse."""
    path = folder / "stepscope.db"
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as database:
        (size,) = database.execute(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
    return int(size)


def history(bench: Bench) -> None:
    load = Load(payloads.varied(bench.folder, bench.size(64, 4)), bench.size(64, 2), steps=0)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        store = History(bench, Path(folder), load)
        now_s = int(time.time())
        _fill(store, now_s)
        _restart_and_query(store, now_s)


def _fill(store: History, now_s: int) -> None:
    """Puts steps in every window that is kept, and prints what each part takes."""
    workers = store.load.workers
    first_s = (now_s - MONTH_S) // DAY_S * DAY_S
    hours_s = (now_s - HOURS_KEPT_S) // DAY_S * DAY_S
    minutes_s = (now_s - MINUTES_KEPT_S) // HOUR_S * HOUR_S
    # The first day also pays for what a run and a worker keep for life.
    store.add(first_s, first_s + DAY_S, 6 * HOUR_S)
    old_bytes = store.add(first_s + DAY_S, hours_s, 6 * HOUR_S)
    store.add(hours_s, minutes_s, HOUR_S)
    store.add(minutes_s, now_s, MINUTE_S)

    total_bytes = stored_bytes(store.folder)
    old_days = (hours_s - first_s) // DAY_S - 1
    print(
        f"30 days of {workers} workers, {store.steps_per_worker:,} traced steps each: 4 a day "
        "until 14 days ago, then 1 an hour, and in the last 6 hours 1 a minute.\n"
    )
    print_table(
        ["Stored, in one trial", "Bytes"],
        [
            ["In all", f"{total_bytes:,}"],
            ["A worker's average day", f"{total_bytes / workers / 30:,.0f}"],
            ["A worker's day beyond 14 days", f"{old_bytes / workers / old_days:,.0f}"],
        ],
    )


def _random_ranges(now_s: int, count: int) -> list[tuple[int, int]]:
    """Their ends fall among minutes, hours and days alike."""
    draw = random.Random(1)
    reaches_s = (MINUTES_KEPT_S, HOURS_KEPT_S, MONTH_S)
    ranges = []
    for _ in range(count):
        start_s, end_s = sorted(now_s - draw.randrange(draw.choice(reaches_s)) for _ in range(2))
        ranges.append((start_s, end_s + 1))
    return ranges


def _worst_ranges(now_s: int) -> list[tuple[int, int]]:
    """They start just after a coarse window starts and end just before one ends."""
    starts_s = [
        now_s - MONTH_S,
        (now_s - HOURS_KEPT_S) // DAY_S * DAY_S + DAY_S + HOUR_S,
        (now_s - MINUTES_KEPT_S) // HOUR_S * HOUR_S + HOUR_S + MINUTE_S,
    ]
    ends_s = [now_s // DAY_S * DAY_S - HOUR_S, now_s // HOUR_S * HOUR_S - MINUTE_S, now_s]
    return [(start, end) for start, end in itertools.product(starts_s, ends_s) if start < end]


def _time_ranges(client: Client, ranges: list[tuple[int, int]]) -> list[float]:
    return [
        time_table(client, start_time={"seconds": start_s}, end_time={"seconds": end_s})
        for start_s, end_s in ranges
    ]


def _restart_and_query(store: History, now_s: int) -> None:
    bench = store.bench
    steps = store.steps_per_worker * store.load.workers
    random_ranges = _random_ranges(now_s, bench.size(100, 10))
    figures_ms: dict[str, list[float]] = {}
    for _ in range(bench.trials):
        start_s = time.perf_counter()
        with bench.server(store.folder) as server, Client(server.address) as client:
            serving_ms = 1000 * (time.perf_counter() - start_s)
            first_table_ms = serving_ms + time_table(client)
            worst_ms = _time_ranges(client, _worst_ranges(now_s))
            random_ms = _time_ranges(client, random_ranges)
            check_steps(client, steps)
            check_steps(client, steps, start_time={"seconds": now_s - MONTH_S - DAY_S})
            stop(server)
        for name, value in {
            "From start to serving, to within 20 ms": serving_ms,
            "From start to the first table": first_table_ms,
            f"The table of {len(random_ms)} random time ranges, p50": percentile(random_ms, 50),
            "The slowest of those": max(random_ms),
            "The table of the ranges that need the most windows, p50": percentile(worst_ms, 50),
            "The slowest of these": max(worst_ms),
        }.items():
            figures_ms.setdefault(name, []).append(value)
    print_table(
        ["After a restart, with the file in the page cache", "Time"],
        ([name, spread(values, " ms")] for name, values in figures_ms.items()),
    )

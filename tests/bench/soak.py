"""A long run of what a shared server meets, to show that nothing drifts."""

import itertools
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from tests.bench import ledger, payloads
from tests.bench.figures import percentile, print_table
from tests.bench.harness import MODEL, Bench, Load
from tests.support import pb
from tests.support.client import Client
from tests.support.server import Server

MIB = 2**20
COHORTS = 10
COHORT_WORKERS = 100
STEP_PERIOD_S = 2
# Of these, three are bad.
PAYLOADS = 60
QUERIES = ("GetOpTable", "GetSummary", "ListWorkers", "GetTimeSeries", "FindStragglers")


def soak(bench: Bench) -> None:
    duration_s = 20 if bench.quick else 60 * bench.soak_minutes
    good = payloads.varied(bench.folder, PAYLOADS - 3)
    bad = _write_bad(bench.folder, good.files[0])
    files = list(good.files)
    for place, file in enumerate(bad):
        files.insert(place * PAYLOADS // len(bad), file)
    cohort = Load(
        replace(good, files=files),
        COHORT_WORKERS,
        steps=bench.size(30, 5),
        rate=COHORT_WORKERS / STEP_PERIOD_S,
    )
    book = ledger.Ledger(files)
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        bench.server(folder) as server,
        Client(server.address) as client,
    ):
        resident, query_ms, workers = _run(cohort, duration_s, server, client, book)
        book.check(client, MODEL)
        peak_bytes = server.peak_resident_bytes()
    rejected = book.count(pb.OUTCOME_REJECTED)
    if book.count(pb.OUTCOME_COMMITTED, bad) or rejected != book.count(pb.OUTCOME_REJECTED, bad):
        raise RuntimeError("a bad request was stored, or a good one rejected")

    print(
        f"For {duration_s / 60:.1f} minutes, {COHORTS * COHORT_WORKERS:,} streams each send a step "
        f"every {STEP_PERIOD_S} s. {workers:,} workers come and go, and 20 more are killed every "
        f"few seconds. {book.count(pb.OUTCOME_COMMITTED):,} steps were committed, {rejected:,} bad "
        f"ones rejected and {book.count(pb.OUTCOME_RETRY):,} told to retry. The steps, and every "
        "op's count and time, equal those acknowledged. "
        f"Resident memory peaked at {peak_bytes / MIB:.0f} MiB.\n"
    )
    size = max(1, len(resident) // 5)
    fifths = [resident[start : start + size] for start in range(0, 5 * size, size)]
    print_table(
        ["Fifth of the run", *"12345"],
        [["Median resident memory", *(f"{median(part) / MIB:.0f} MiB" for part in fifths)]],
    )
    print_table(
        ["Query", "Asked", "p50", "p99"],
        [
            [name, f"{len(ms):,}", *(f"{percentile(ms, p):.0f} ms" for p in (50, 99))]
            for name, ms in query_ms.items()
        ],
    )


def _run(
    cohort: Load, duration_s: float, server: Server, client: Client, book: ledger.Ledger
) -> tuple[list[int], dict[str, list[float]], int]:
    """Returns samples of resident bytes, each query's times, and how many workers there were."""
    # A killed generator cannot say what was acknowledged, so these have a model of their own.
    doomed = replace(cohort, model="killed", workers=20, steps=1000)
    running: list[subprocess.Popen[bytes]] = []
    victim = ledger.start(doomed, server)
    resident: list[int] = []
    query_ms: dict[str, list[float]] = {name: [] for name in QUERIES}
    started = 0
    end_s = time.monotonic() + duration_s
    try:
        for turn in itertools.count(1):
            for generator in [each for each in running if each.poll() is not None]:
                running.remove(generator)
                book.add(generator)
            left_s = end_s - time.monotonic()
            if left_s <= 0 and not running:
                break
            while left_s > 0 and len(running) < COHORTS:
                # The first ones end at different times. Each name returns after a while.
                steps = min(cohort.steps * min(started + 1, COHORTS) // COHORTS, left_s / 2)
                first = started % (2 * COHORTS) * COHORT_WORKERS
                load = replace(cohort, steps=max(1, round(steps)), first_worker=first)
                running.append(ledger.start(load, server))
                started += 1
            if turn % 15 == 0:
                victim.kill()
                victim.communicate()
                victim = ledger.start(doomed, server)
            time.sleep(0.2)
            resident.append(server.resident_bytes())
            if any(model.name == MODEL for model in client.ListModels().models):
                name = QUERIES[turn % len(QUERIES)]
                start_s = time.perf_counter()
                getattr(client, name)(selector={"model": MODEL})
                query_ms[name].append(1000 * (time.perf_counter() - start_s))
    finally:
        for generator in (*running, victim):
            generator.kill()
            generator.communicate()
    return resident, query_ms, started * COHORT_WORKERS


def _write_bad(folder: Path, good: Path) -> list[Path]:
    step = good.read_bytes()
    contents = {
        "cut": step[: len(step) // 2],
        "future": step + pb.PushRequest(time={"seconds": 2**33}).SerializeToString(),
        "no-trace": pb.PushRequest(trace={"data": b"not a trace" * 1000}).SerializeToString(),
    }
    for name, content in contents.items():
        (folder / f"bad-{name}.pb").write_bytes(content)
    return [folder / f"bad-{name}.pb" for name in contents]

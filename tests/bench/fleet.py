"""A whole team's load at once, under a memory limit; and the cost of a query of many runs."""

import gzip
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import grpc

from tests.bench.figures import percentile, print_table, spread
from tests.bench.harness import Bench
from tests.support import big_trace, fleet, pb
from tests.support.client import Client
from tests.support.server import Server

MIB = 1 << 20
OPS = 500
MINUTES = 5
TRACE_MIB = (9, 64)
QUERY_TIMEOUT_S = 300


def dashboard_queries(model: str) -> list[tuple[str, Any]]:
    """What the dashboard's pages ask of a model when no run is chosen."""
    selector = {"model": model}
    step_time = {"selector": selector, "metric": pb.METRIC_STEP_TIME}
    return [
        ("ListModels", pb.ListModelsRequest()),
        ("ListRuns", pb.ListRunsRequest(selector=selector)),
        ("ListWorkers", pb.ListWorkersRequest(selector=selector)),
        ("GetSummary", pb.GetSummaryRequest(selector=selector)),
        ("GetOpTable", pb.GetOpTableRequest(selector=selector, page_size=100)),
        ("GetTimeSeries", pb.GetTimeSeriesRequest(**step_time)),
        ("GetTimeSeries", pb.GetTimeSeriesRequest(**step_time, per_worker=True)),
        ("ListSteps", pb.ListStepsRequest(selector=selector, page_size=20)),
        ("GetFindings", pb.GetFindingsRequest(selector=selector)),
        ("FindStragglers", pb.FindStragglersRequest(selector=selector)),
        ("FindShifts", pb.FindShiftsRequest(selector=selector)),
    ]


def open_dashboard(client: Client, model: str) -> int:
    """Asks them all at once, and returns how many were answered."""

    def ask(query: tuple[str, Any]) -> bool:
        try:
            client.call(*query, timeout_s=QUERY_TIMEOUT_S)
        except grpc.RpcError as error:
            # Until the first commit there is no such model.
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return False
        return True

    queries = dashboard_queries(model)
    with ThreadPoolExecutor(len(queries)) as pool:
        return sum(pool.map(ask, queries))


def time_small_queries(address: str, pipe: Connection) -> None:
    """In a process of its own, so that the load's threads do not hold up the stopwatch."""
    times_ms = []
    with Client(address) as client:
        fleet.store_all(client, fleet.short_runs("small", 1, OPS))
        pipe.send("ready")
        while not pipe.poll(0.1):
            start_s = time.perf_counter()
            client.GetOpTable(selector={"model": "small"}, page_size=20)
            times_ms.append(1000 * (time.perf_counter() - start_s))
    pipe.send(times_ms)


def large_traces() -> list[tuple[bytes, int]]:
    """Gzipped, as a hook sends them, each with its number of steps."""
    traces = []
    for mib in TRACE_MIB:
        copies = big_trace.copies_for(mib * MIB)
        data = gzip.compress(b"".join(big_trace.pieces(copies)), compresslevel=1)
        payload = pb.PushRequest(trace={"data": data}).SerializeToString()
        traces.append((payload, copies * big_trace.STEPS_PER_COPY))
    return traces


def all_at_once(bench: Bench, server: Server, traces: list[tuple[bytes, int]]) -> list[str]:
    runs, workers = bench.size(5000, 200), bench.size(1000, 50)
    models = ["sweep", "renamed", "wide", "traces"]
    loaded = threading.Event()
    sent_traces: list[int] = []

    def push(requests: Iterator[bytes], batch: int = 200) -> None:
        with Client(server.address) as client:
            fleet.store_all(client, requests, batch)

    def trace_requests(rank: int) -> Iterator[bytes]:
        for number in range(1_000_000):
            payload, steps = traces[number % len(traces)]
            sent_traces.append(steps)
            yield fleet.request(payload, "traces", "job", str(rank), number)
            if loaded.wait(2):
                return

    def watch(model: str) -> int:
        answers = 0
        with Client(server.address) as client:
            while not loaded.wait(2):
                answers += open_dashboard(client, model)
            # Once more, now that all of it is there.
            return answers + open_dashboard(client, model)

    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    stopwatch = context.Process(
        target=time_small_queries, args=(server.address, theirs), daemon=True
    )
    stopwatch.start()
    pipe.recv()
    start_s = time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        watchers = [pool.submit(watch, model) for model in models]
        ranks = [pool.submit(push, trace_requests(rank), 1) for rank in range(2)]
        jobs = [
            pool.submit(push, fleet.short_runs("sweep", runs, OPS)),
            pool.submit(push, fleet.short_runs("renamed", runs // 5, OPS, own_names=True)),
            pool.submit(push, fleet.timings("wide", workers, MINUTES)),
        ]
        try:
            for job in jobs:
                job.result()
        finally:
            loaded.set()
        for rank in ranks:
            rank.result()
        answers = sum(watcher.result() for watcher in watchers)
    elapsed_s = time.monotonic() - start_s
    pipe.send("stop")
    times_ms = pipe.recv()
    stopwatch.join()

    expected = {
        "sweep": runs * fleet.STEPS_PER_RUN,
        "renamed": runs // 5 * fleet.STEPS_PER_RUN,
        "wide": workers * MINUTES * fleet.TIMINGS_PER_MINUTE,
        "traces": sum(sent_traces),
    }
    with Client(server.address) as client:
        for model, steps in expected.items():
            summary = client.GetSummary(selector={"model": model})
            if summary.steps + summary.timed_steps != steps:
                raise RuntimeError(f"{steps} steps of {model} were sent, but:\n{summary}")
    return [
        f"{median(times_ms):.0f} ms",
        f"{percentile(times_ms, 99):.0f} ms",
        f"{max(times_ms):.0f} ms",
        f"{len(sent_traces)} traces and {answers} dashboard queries in {elapsed_s:.0f} s",
    ]


def cpu_s_of(server: Server, action: Callable[[], object]) -> float:
    def used_s() -> float:
        threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    before_s = used_s()
    action()
    return used_s() - before_s


def summary_cpu_s(bench: Bench, runs: int, own_names: bool) -> tuple[list[float], list[float]]:
    """Of the first GetSummary after a start, and of the same again, for each trial."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        with bench.server(folder) as server, Client(server.address) as client:
            fleet.store_all(client, fleet.short_runs("sweep", runs, OPS, own_names))
            # It folds as it stops.
            server.stop()
        first, again = [], []
        for _ in range(bench.trials):
            with bench.server(folder) as server, Client(server.address) as client:

                def ask(client: Client = client) -> None:
                    steps = client.GetSummary(selector={"model": "sweep"}).steps
                    if steps != runs * fleet.STEPS_PER_RUN:
                        raise RuntimeError(f"the summary of {runs} runs counts {steps} steps")

                # The upkeep that follows a start is no part of a query.
                while cpu_s_of(server, lambda: time.sleep(0.5)) > 0.02:
                    pass
                first.append(cpu_s_of(server, ask))
                again.append(cpu_s_of(server, ask))
    return first, again


def run(bench: Bench) -> None:
    traces = large_traces()
    rows = []
    for limit_mib in (512, 2048):
        with (
            tempfile.TemporaryDirectory(dir=bench.folder) as folder,
            bench.server(folder, "--memory-limit", f"{limit_mib}MiB") as server,
        ):
            figures = all_at_once(bench, server, traces)
            peak_mib = server.peak_resident_bytes() / MIB
            rows.append(
                [f"{limit_mib} MiB", f"{peak_mib:.0f} MiB", f"{peak_mib / limit_mib:.2f}", *figures]
            )
    header = ["Limit", "Peak", "Ratio", "Small query: median", "p99", "slowest", "Meanwhile"]
    print_table(header, rows)

    rows = []
    few = bench.size(500, 20)
    for names, own_names in (("shared", False), ("each run's own", True)):
        medians = []
        for runs in (few, 10 * few):
            first, again = summary_cpu_s(bench, runs, own_names)
            medians.append(median(first))
            ratio = f"{medians[-1] / medians[0]:.1f}"
            rows.append([names, f"{runs:,}", spread(first, " s", 2), ratio, spread(again, " s", 2)])
    print_table(["Op names", "Runs", "CPU of GetSummary", "Ratio", "Of a repeat"], rows)

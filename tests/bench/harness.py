"""Runs the server, the load generator and TensorFlow, and measures them."""

import json
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tests.bench.payloads import CASE, Payloads
from tests.support import pb, testdata
from tests.support.client import TIMEOUT_S, Client
from tests.support.paths import ROOT, built
from tests.support.server import Server

MODEL = "bench"


@dataclass(frozen=True)
class Load:
    """The load generator's flags."""

    payloads: Payloads
    workers: int
    steps: int
    window: int = 128
    rate: float = 0
    gzip: bool = False
    first_step: int = 0
    first_time_s: int = 0
    period_s: int = 1
    first_worker: int = 0
    model: str = MODEL

    @property
    def requests(self) -> int:
        return self.workers * self.steps

    def command(self, server: Server) -> list[str]:
        flags = [f"--{name}={value}" for name, value in vars(self).items() if name != "payloads"]
        port = server.address.rpartition(":")[2]
        program = str(built("tests/bench/load_generator").resolve())
        files = map(str, self.payloads.files)
        return [program, f"--port={port}", *flags, *files]


@dataclass(frozen=True)
class Sent:
    """What the load generator measured."""

    requests: int
    elapsed_s: float
    p50_ms: float
    p99_ms: float
    # Of the tables that were asked for meanwhile.
    table_ms: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    """One server's life under one load."""

    sent: Sent
    records: float
    cpu_s: float
    peak_resident_bytes: int
    # Of the tables that were asked for after the load: the first, and the others.
    first_table_ms: float
    table_ms: list[float]
    # The mean of those just before and just after. A shared machine's speed drifts.
    tensorflow_rate: float = 0

    @property
    def records_per_cpu_s(self) -> float:
        return self.records / self.cpu_s

    @property
    def steps_per_s(self) -> float:
        return self.sent.requests / self.sent.elapsed_s


@dataclass
class Bench:
    folder: Path
    quick: bool
    trials: int
    server_flags: Sequence[str]
    profiler: str
    soak_minutes: float
    gpu_trace: Path | None
    # The peak on disk, once a scenario has measured it.
    peak_trials: list[Trial] = field(default_factory=list)

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def tensorflow_rate(self) -> float:
        """Records per CPU-second of TensorFlow's parser and StatSummarizer, just now."""
        folder = self.folder / "tensorflow"
        folder.mkdir(exist_ok=True)
        for path in testdata.step_files(CASE):
            (folder / path.stem).write_bytes(testdata.read(path))
        row = "parse (heap) + ProcessStepStats"
        command = [str(ROOT / "tests/bench/tensorflow-oracle"), "bench", str(folder), row]
        _show(command)
        output = subprocess.check_output(command, text=True)
        rate = re.search(rf"{re.escape(row)} +(\d+) ", output)
        if not rate:
            raise RuntimeError(f"TensorFlow's rate is missing from:\n{output}")
        return float(rate[1])

    @contextmanager
    def server(
        self, store: str | Path, *flags: str, program: Path | None = None
    ) -> Iterator[Server]:
        # The last fold belongs to the work measured, so it must not be cut short.
        server = Server(
            "--drain-timeout", "55s", *flags, *self.server_flags, store=store, program=program
        )
        _show(server.command)
        profiler = None
        try:
            with server:
                if self.profiler:
                    command = shlex.split(self.profiler.format(pid=server.pid))
                    profiler = subprocess.Popen(command, stdout=sys.stderr)
                try:
                    yield server
                except Exception as error:
                    error.add_note(f"The server's log ends:\n{server.logs[-4000:]}")
                    raise
        finally:
            if profiler:
                profiler.wait(TIMEOUT_S)

    def measure(
        self,
        load: Load,
        *flags: str,
        on_disk: bool = True,
        query_period_s: float | None = None,
        queries_after: int = 0,
        beside_tensorflow: bool = False,
        repeats: int = 1,
    ) -> list[Trial]:
        """Puts `load` on a fresh server for each trial."""
        trials = []
        rates = [self.tensorflow_rate()] if beside_tensorflow else []
        for _ in range(self.trials * repeats):
            with (
                tempfile.TemporaryDirectory(dir=self.folder) as folder,
                self.server(folder if on_disk else "memory", *flags) as server,
            ):
                sent = send(load, server, query_period_s)
                with Client(server.address) as client:
                    # In memory only ingest is measured, and a table is a query's work.
                    first_table_ms = time_table(client) if on_disk else 0
                    if on_disk or query_period_s:
                        check_steps(client, load.requests)
                    elif client.ListModels().models[0].activity.steps != load.requests:
                        raise RuntimeError(f"not all of {load.requests} steps were stored")
                    table_ms = [time_table(client) for _ in range(queries_after)]
                peak_bytes = server.peak_resident_bytes()
                records = load.requests * load.payloads.records_per_step
                cpu_s = stop(server)
                trials.append(Trial(sent, records, cpu_s, peak_bytes, first_table_ms, table_ms))
            if beside_tensorflow:
                rates.append(self.tensorflow_rate())
                trials[-1] = replace(trials[-1], tensorflow_rate=sum(rates[-2:]) / 2)
        return trials


def send(load: Load, server: Server, query_period_s: float | None = None) -> Sent:
    """Runs the load generator, and asks for the model's table each `query_period_s`."""
    command = load.command(server)
    _show([*command[: -len(load.payloads.files)], load.payloads.files[0].with_name("*.pb")])
    table_ms: list[float] = []
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as generator,
        Client(server.address) as client,
    ):
        while True:
            try:
                output, _ = generator.communicate(timeout=query_period_s)
                break
            except subprocess.TimeoutExpired:
                # Until the first commit there is no such model.
                if table_ms or client.ListModels().models:
                    table_ms.append(time_table(client))
    if generator.returncode != 0:
        raise RuntimeError(f"the load generator failed; the server logged:\n{server.logs}")
    return Sent(**json.loads(output), table_ms=table_ms)


def stop(server: Server) -> float:
    """Shuts it down, and returns the CPU seconds of its whole life, user and system."""
    # A child's usage joins these totals when it is waited for.
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    status = server.stop()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if status != 0:
        raise RuntimeError(f"the server exited with {status}:\n{server.logs}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def check_steps(client: Client, sent: int, **selector: Any) -> None:
    counted = client.GetOpTable(selector={"model": MODEL, **selector}, page_size=1).steps
    if counted != sent:
        raise RuntimeError(f"{sent} steps were sent, but the table counts {counted}")


def time_table(client: Client, **selector: Any) -> float:
    """The milliseconds that the RPCs for all rows of a table take, without parsing them."""
    call = client.channel.unary_unary("/stepscope.v1.QueryService/GetOpTable")
    request = pb.GetOpTableRequest(selector={"model": MODEL, **selector})
    elapsed_s = 0.0
    while True:
        request_bytes = request.SerializeToString()
        start_s = time.perf_counter()
        reply = call(request_bytes, timeout=TIMEOUT_S)
        elapsed_s += time.perf_counter() - start_s
        request.page_token = pb.GetOpTableResponse.FromString(reply).next_page_token
        if not request.page_token:
            return 1000 * elapsed_s


def _show(command: Sequence[str | Path]) -> None:
    print("+", *command, file=sys.stderr, flush=True)

"""What heartbeats cost, and how quickly the answers about a thousand ranks come."""

import heapq
import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from tests.bench.diagnosis import REPEATS, TARGET_MS, time_answer
from tests.bench.figures import print_table, spread
from tests.bench.harness import MODEL, Bench
from tests.e2e.harness.raw_grpc import RawConnection
from tests.support import pb
from tests.support.client import Client
from tests.support.process import free_port
from tests.support.server import Server

PERIOD_S = 5
STEPS = 16
COLLECTIVES = 100
STARTED = {"seconds": int(time.time()) - 3600}


def ranks(bench: Bench) -> None:
    workers = bench.size(10_000, 100)
    rows = []
    for size in (workers, 8):
        costs = [_heartbeat_cost(bench, workers, size) for _ in range(bench.trials)]
        cores, periods_s = zip(*costs, strict=True)
        shares = [100 * share for share in cores]
        rows.append([f"{workers // size:,}", spread(shares, "%"), spread(periods_s, " s")])
    print(
        f"The heartbeats of {workers:,} workers, each with a connection of its own, to a server "
        "with a store on disk and --notify. The target is 20%.\n"
    )
    print_table(["Runs", "Of one core", "Period"], rows)

    size = bench.size(1024, 16)
    times_ms = [_answer_times_ms(bench, size) for _ in range(bench.trials)]
    print(
        f"\n{size:,} ranks with {STEPS} traced steps of {COLLECTIVES} collectives. One comes late, "
        f"and then hangs while the others wait. The target is {TARGET_MS} ms.\n"
    )
    print_table(
        ["", "First", "Later"],
        (
            [f"`{name}`", *(spread([trial[name][i] for trial in times_ms], " ms") for i in (0, 1))]
            for name in times_ms[0]
        ),
    )


def _source(rank: int, run: str = "job") -> dict[str, Any]:
    labels = {"host": f"node-{rank // 8}", "rank": str(rank), "world_size": "1024"}
    source = {"model": MODEL, "run": run, "worker": f"rank-{rank}", "start_time": STARTED}
    return {**source, "labels": labels}


def _heartbeat(source: dict[str, Any], beat: int, **fields: Any) -> Any:
    heartbeat = {"uptime_us": beat, "period_us": 1e6 * PERIOD_S, "steps": beat, "step": beat}
    return pb.PushRequest(source=source, timings={"heartbeat": {**heartbeat, **fields}})


def _cpu_s(server: Server) -> float:
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class _Worker:
    """Beats as the hooks do: at the period that the server last asked for."""

    def __init__(self, address: str, source: dict[str, Any]) -> None:
        self.connection = RawConnection(address)
        self._source = source
        self._stream = 0
        self.beats = 0
        self.period_s = PERIOD_S

    def beat(self) -> None:
        if self._stream:
            self.connection.wait_to_be_let_go(self._stream)
            reply = pb.PushResponse.FromString(self.connection.last_data[5:])
            if reply.outcome != pb.OUTCOME_COMMITTED:
                raise RuntimeError(f"a heartbeat was not stored: {reply}")
            self.period_s = reply.heartbeat_period.seconds
        self.beats += 1
        request = _heartbeat(self._source, self.beats, period_us=1e6 * self.period_s)
        self._stream = self.connection.ask("Push", request.SerializeToString())


def _heartbeat_cost(bench: Bench, size: int, run_size: int) -> tuple[float, float]:
    """The share of a core once the period has settled, and the mean period in seconds."""
    warm_s, measured_s = bench.size(30, 5), bench.size(40, 5)
    sources = [_source(i % run_size, f"run-{i // run_size}") for i in range(size)]
    # Workers do not beat in the order of their names.
    random.Random(1).shuffle(sources)
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as store,
        # All is well, so nothing is sent there.
        bench.server(store, "--notify", f"http://127.0.0.1:{free_port()}/") as server,
    ):
        workers = [_Worker(server.address, source) for source in sources]
        start_s = time.monotonic()
        due = [(start_s + PERIOD_S * i / size, i) for i in range(size)]

        def beat_until(end_s: float) -> int:
            beats = 0
            while due[0][0] < end_s:
                due_s, i = due[0]
                time.sleep(max(0, due_s - time.monotonic()))
                workers[i].beat()
                heapq.heapreplace(due, (due_s + workers[i].period_s, i))
                beats += 1
            time.sleep(max(0, end_s - time.monotonic()))
            return beats

        beat_until(start_s + warm_s)
        cpu_s = _cpu_s(server)
        beats = beat_until(start_s + warm_s + measured_s)
        cores = (_cpu_s(server) - cpu_s) / measured_s
        if time.monotonic() > start_s + warm_s + measured_s + 1:
            raise RuntimeError("the heartbeats could not be sent in time")
        with Client(server.address) as client:
            runs = client.ListRuns(selector={"model": MODEL}).runs
        if {run.state for run in runs} != {pb.RUN_STATE_RUNNING}:
            raise RuntimeError("not all runs are running")
        for worker in workers:
            worker.connection.close()
    return cores, size * measured_s / beats


def _step(rank: int, size: int, number: int, late_rank: int, chance: random.Random) -> Any:
    """Each collective ends a millisecond after the one before, give or take 20 us."""
    events: dict[str, Any] = {"op": [], "start_ps": [], "duration_ps": [], "collectives": []}
    for i in range(COLLECTIVES):
        work_us = 900 if rank == late_rank else chance.randrange(550, 650)
        times = {"start_ps": 10**6 * (1000 * i + work_us)}
        times["duration_ps"] = 10**6 * (980 - work_us + chance.randrange(20))
        events["op"] += [0, 1]
        events["start_ps"] += [10**9 * i, times["start_ps"]]
        events["duration_ps"] += [10**6 * work_us, times["duration_ps"]]
        events["collectives"].append(
            {"kind": pb.COLLECTIVE_KIND_ALL_REDUCE, "group_size": size, "bytes": 1 << 20, **times}
        )
    ops = [{"name_string": 1}, {"name_string": 2, "kind": pb.OP_KIND_COMMUNICATION}]
    steps = {"strings": ["", "mm", "all_reduce"], "ops": ops, "steps": [events]}
    return pb.PushRequest(source=_source(rank), step=number, steps=steps)


def _stall(rank: int, is_stuck: bool) -> Any:
    frames = [{"function": f"call_{i}", "file": "module.py", "line": i} for i in range(40)]
    pending = [] if is_stuck else [{"group": "dp", "sequence": 1204, "name": "all_reduce"}]
    stall = {"still_us": 38e6, "limit_us": 10e6, "recorder": {"pending": pending}}
    stall["threads"] = [{"frames": frames[is_stuck:]}, *[{"frames": frames[:5]}] * 3]
    return _heartbeat(_source(rank), STEPS, age_us=38e6, stall=stall, period_us=600e6)


def _answer_times_ms(bench: Bench, size: int) -> dict[str, tuple[float, float]]:
    late_rank, chance = size // 3, random.Random(1)
    selector = {"model": MODEL}
    questions = {
        "status": ("GetRunStatus", pb.GetRunStatusRequest(selector=selector)),
        "collectives": ("GetCollectives", pb.GetCollectivesRequest(selector=selector)),
        "doctor": ("GetFindings", pb.GetFindingsRequest(selector=selector)),
    }
    times_ms, replies = {}, {}
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as store,
        bench.server(store) as server,
        Client(server.address) as client,
    ):
        for number in range(STEPS):
            client.push_all(_step(rank, size, number, late_rank, chance) for rank in range(size))
        client.push_all(_stall(rank, rank == late_rank) for rank in range(size))
        for name, (method, request) in questions.items():
            answers = [time_answer(client, method, request) for _ in range(REPEATS)]
            times_ms[name] = (answers[0][0], median(ms for ms, _ in answers[1:]))
            replies[name] = answers[0][1]
    # A quick answer counts only if it is right.
    named = {finding.worker for finding in replies["doctor"].findings[:2]}
    named |= {replies[name].workers[0].worker for name in ("status", "collectives")}
    if named != {f"rank-{late_rank}"}:
        raise RuntimeError(f"rank-{late_rank} is late and hangs, but these are named: {named}")
    return times_ms

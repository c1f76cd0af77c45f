"""What scopes and shapes add to a day in the store."""

import gzip
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.bench.figures import print_table
from tests.bench.harness import MODEL, Bench, check_steps, stop
from tests.bench.history import DAY_S, stored_bytes
from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.paths import built

RECORDING = testdata.FOLDER / "torch_gpt"
# The most often that a hook traces, once a job has settled.
PERIOD_S = 30


def scopes(bench: Bench) -> None:
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in RECORDING.glob("step-0*")]
    detailed = [_pack(trace) for trace in traces]
    plain = [_pack_plain(trace) for trace in traces]
    period_s = bench.size(PERIOD_S, 3600)
    print(f"The last 24 hours of a GPT-2, with a trace each {period_s} s and no kept steps.\n")
    rows = []
    for workers in (1, bench.size(8, 2)):
        with_bytes, without_bytes = (
            _store_day(bench, steps, workers, period_s) / workers for steps in (detailed, plain)
        )
        ratio = with_bytes / without_bytes
        rows.append([str(workers), f"{with_bytes:,.0f}", f"{without_bytes:,.0f}", f"{ratio:.2f}"])
    print_table(["Workers", "A worker's bytes, with scopes and shapes", "Without", "Ratio"], rows)


def _pack(trace: dict[str, Any]) -> Any:
    command = [str(built("client/cli/stepscope")), "pack", "-"]
    return pb.Steps.FromString(subprocess.check_output(command, input=json.dumps(trace).encode()))


def _pack_plain(trace: dict[str, Any]) -> Any:
    """As if neither modules nor shapes were recorded, and ops had no pass."""
    events = [
        event | {"args": {k: v for k, v in event.get("args", {}).items() if "Input" not in k}}
        for event in trace["traceEvents"]
        if not event["name"].startswith("stepscope.module")
    ]
    steps = _pack(trace | {"traceEvents": events})
    steps.ClearField("calls")
    for step in steps.steps:
        step.ClearField("call")
    return steps


def _requests(steps: list[Any], workers: int, times_s: range) -> Iterator[Any]:
    for number, time_s in enumerate(times_s):
        for worker in range(workers):
            request = pb.PushRequest(
                source={"model": MODEL, "worker": f"rank-{worker}"},
                time={"seconds": time_s},
                steps=steps[(number + worker) % len(steps)],
            )
            request.steps.steps[0].step = number
            yield request


def _store_day(bench: Bench, steps: list[Any], workers: int, period_s: int) -> int:
    now_s = int(time.time())
    times_s = range(now_s - DAY_S, now_s, period_s)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        with bench.server(folder) as server:
            stop(server)
        empty_bytes = stored_bytes(Path(folder))
        with bench.server(folder, "--kept-steps-bytes", "0") as server:
            with Client(server.address) as client:
                client.push_all(_requests(steps, workers, times_s), timeout_s=600)
                check_steps(client, workers * len(times_s))
            stop(server)
        return stored_bytes(Path(folder)) - empty_bytes

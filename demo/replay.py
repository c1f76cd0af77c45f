"""Replays recorded steps as if jobs had been running for the last hours.

Usage: replay.py ADDRESS ROOT, where ROOT holds tests/testdata and proto/stepscope.binpb.
Runs that were slowed on purpose are named `staged-...`, and their label `staged` says how.
It prints the number of the last traced step of the model `gpt`.
"""

import dataclasses
import gzip
import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

MINUTES = 60
STEPS_PER_MINUTE = 20  # The first of them is traced.
# Typical of a 2-core x86-64, not measured where the steps were recorded.
DEVICE = {"type": "CPU", "peak_gflops_per_second": 160, "peak_memory_gb_per_second": 40}
GPT_RUN = "staged-slow-layer"
GPT_BATCH = {"examples": 8, "tokens": 512}


@dataclasses.dataclass(frozen=True)
class Staging:
    """From `minute` on, ops whose name contains `scope` take `factor` times as long."""

    label: str
    minute: int
    factor: float
    scope: str = ""
    worker: int | None = None  # All when None.

    def applies(self, minute: int, worker: int) -> bool:
        return minute >= self.minute and self.worker in (None, worker)


@dataclasses.dataclass(frozen=True)
class Run:
    model: str
    name: str
    workers: int
    ended_minutes_ago: int = 0
    staging: Staging | None = None


RUNS = [
    Run("transformer", "baseline", workers=2, ended_minutes_ago=70),
    Run(
        "transformer",
        "staged-regression",
        workers=2,
        staging=Staging("layer_3/ffn slowed from minute 35", 35, 4, scope="layer_3/ffn/"),
    ),
    Run(
        "convnet",
        "staged-slow-worker",
        workers=16,
        staging=Staging("worker-11 slowed from minute 20", 20, 1.5, worker=11),
    ),
    Run("mlp", "baseline", workers=1, ended_minutes_ago=15),
]


def records(step_stats: Any) -> list[Any]:
    return [record for lane in step_stats.dev_stats for record in lane.node_stats]


def duration_us(step_stats: Any) -> int:
    spans = [(r.all_start_micros, r.all_end_rel_micros) for r in records(step_stats)]
    return int(max(start + length for start, length in spans) - min(spans)[0])


def staged(step_stats: Any, staging: Staging) -> Any:
    """A copy in which the staged ops last longer, and what follows them starts later."""
    copy = type(step_stats)()
    copy.CopyFrom(step_stats)
    delay_us, previous_start_us, slow_until_us = 0.0, 0, 0
    for record in sorted(records(copy), key=lambda record: record.all_start_micros):
        start_us = record.all_start_micros
        slow_us = max(0, min(start_us, slow_until_us) - previous_start_us)
        delay_us += slow_us * (staging.factor - 1)
        previous_start_us = start_us
        if staging.scope in record.node_name:
            slow_until_us = max(slow_until_us, start_us + record.all_end_rel_micros)
            record.all_end_rel_micros = round(record.all_end_rel_micros * staging.factor)
        record.all_start_micros += round(delay_us)
    return copy


def requests(run: Run, testdata: Path, push_request: Any) -> Iterator[Any]:
    folder = testdata / run.model
    recorded = []
    # Step 0 is warm-up.
    for path in sorted(folder.glob("step-*.gz"))[1:]:
        recorded.append(push_request().run_metadata)
        recorded[-1].ParseFromString(gzip.decompress(path.read_bytes()))
    # Each is a list of (step, its duration).
    plain = [(each.step_stats, duration_us(each.step_stats)) for each in recorded]
    slow = [staged(step, run.staging) for step, _ in plain] if run.staging else []
    slow = [(step, duration_us(step)) for step in slow]

    labels = {"source": "replayed recording", "peaks": "assumed"}
    if run.staging:
        labels["staged"] = run.staging.label
    draw = random.Random(run.name)
    start_s = (int(time.time()) // 60 - run.ended_minutes_ago - MINUTES) * 60
    for minute in range(MINUTES):
        for worker in range(run.workers):
            source = {"model": run.model, "run": run.name, "worker": f"worker-{worker:02}"}
            is_slow = run.staging and run.staging.applies(minute, worker)
            steps = draw.choices(slow if is_slow else plain, k=STEPS_PER_MINUTE)
            number, time_s = minute * STEPS_PER_MINUTE, start_s + minute * 60
            trace = push_request(source=source, step=number, time={"seconds": time_s})
            if minute == 0:
                trace.source.labels.update(labels, rack=str(worker // 4))
                trace.graph.ParseFromString(gzip.decompress((folder / "graph.pb.gz").read_bytes()))
                trace.MergeFrom(push_request(device=DEVICE, run_metadata=recorded[0]))
            else:
                trace.step_stats.CopyFrom(steps[0][0])
            yield trace
            timings = [
                {
                    "step": number + index,
                    "duration_us": length_us,
                    "time": {"seconds": time_s + index * 60 // STEPS_PER_MINUTE},
                }
                for index, (_, length_us) in enumerate(steps)
            ]
            yield push_request(source=source, timings={"steps": timings})


class GptRecording:
    """A PyTorch job, one of whose layers really became slower. No time in it is altered."""

    MINUTES, SLOW_MINUTE, TRACE_EVERY_S = 20, 12, 30

    def __init__(self, folder: Path) -> None:
        self.last_traced = 0
        timings = json.loads(gzip.decompress((folder / "timings.json.gz").read_bytes()))
        self._slow_from = timings["slow_from"]
        self._durations_us = {
            worker: dict(rows) for worker, rows in sorted(timings["step_and_duration_us"].items())
        }
        self._traces: dict[int, dict[str, bytes]] = {}
        for path in sorted(folder.glob("step-*.gz")):
            step, worker = path.name.removeprefix("step-").split(".")[:2]
            self._traces.setdefault(int(step), {})[worker] = gzip.decompress(path.read_bytes())

    def requests(self, push_request: Any) -> Iterator[Any]:
        """Steps of both ranks at once, drawn from before the slowdown and then from after it."""
        warm_up, *traced = self._traces
        # Sending a trace slowed the next few, since the job had no core to spare.
        touched = {step + after for step in self._traces for after in range(6)}
        plain = [step for step in self._durations_us["rank-0"] if step > warm_up]
        plain = [step for step in plain if step not in touched]
        draw = random.Random(0)
        start_us = now_us = (int(time.time()) // 60 - self.MINUTES) * 60_000_000
        number = 0
        for part in range(self.MINUTES * 60 // self.TRACE_EVERY_S):
            is_slow = part * self.TRACE_EVERY_S >= self.SLOW_MINUTE * 60
            traces, steps = (
                [step for step in each if (step >= self._slow_from) == is_slow]
                for each in (traced, plain)
            )
            trace = step = traces[part % len(traces)] if part else warm_up
            rows = []
            while now_us < start_us + (part + 1) * self.TRACE_EVERY_S * 1_000_000:
                now_us += self._durations_us["rank-0"][step]
                rows.append((number, step, timestamp(now_us)))
                number, step = number + 1, draw.choice(steps)
            self.last_traced, _, ended = rows[0]
            for worker, durations_us in self._durations_us.items():
                labels = {
                    "source": "replayed recording",
                    "peaks": "assumed",
                    "staged": f"transformer/h/2/mlp does more from minute {self.SLOW_MINUTE}",
                }
                source = {"model": "gpt", "run": GPT_RUN, "worker": worker, "labels": labels}
                data = self._traces[trace][worker].replace(
                    b'"ProfilerStep#%d"' % trace, b'"ProfilerStep#%d"' % self.last_traced
                )
                yield push_request(source=source, time=ended, device=DEVICE, trace={"data": data})
                timings = [
                    {"step": own, "duration_us": durations_us[step], "time": at, **GPT_BATCH}
                    for own, step, at in rows
                ]
                yield push_request(source=source, timings={"steps": timings})


def timestamp(epoch_us: int) -> dict[str, int]:
    return {"seconds": epoch_us // 1_000_000, "nanos": epoch_us % 1_000_000 * 1000}


def main() -> None:
    address, root = sys.argv[1], Path(sys.argv[2])
    descriptors = (root / "proto/stepscope.binpb").read_bytes()
    messages: Any = message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    )
    request, response = messages["stepscope.v1.PushRequest"], messages["stepscope.v1.PushResponse"]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        push = channel.stream_stream(
            "/stepscope.v1.IngestService/PushStream", request.SerializeToString, response.FromString
        )
        testdata = root / "tests/testdata"
        gpt = GptRecording(testdata / "torch_gpt")
        streams = [(run.model, requests(run, testdata, request)) for run in RUNS]
        for model, stream in [*streams, ("gpt", gpt.requests(request))]:
            for acknowledgement in push(stream):
                if acknowledgement.reason:
                    sys.exit(f"a step of {model} was refused: {acknowledgement.reason}")
    print(gpt.last_traced)


if __name__ == "__main__":
    main()

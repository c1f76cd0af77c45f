"""Wrote stepscope.db.gz, a backup in format 2 that every later server must open.

Once a format is released, its fixture never changes: copy this folder for the next one.

    tools/bazel build //:stepscoped //proto:descriptors
    tools/env python -m tests.testdata.store-v2.make_store

Run `v2` of `gpt` has two ranks and two attempts, of steps 0 to 19 and 20 to 39. Every step is
timed, and every fifth is traced, as are 37 and 38 on request. The first attempt hangs and is
killed, and the second fails. `convnet` has TensorFlow's recorded steps, with their graphs, and
then a false start.
"""

import gzip
import signal
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.e2e.harness.heartbeats import Job, Webhook, dump
from tests.e2e.harness.steps import commit
from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.process import wait_until
from tests.support.server import Server

PS_PER_MS = 10**9
STEP = timedelta(milliseconds=100)


def trace(rank):
    """100 ms: 20 forward, 30 backward or 60 on rank 1, and an all-reduce until the end."""
    strings = ["", "mm", "all_reduce", "h/0/mlp", "h/1/attn", "[[8, 16]]", "[[16, 8]]", "dp"]
    strings.append("model.py(41): forward")
    joined_ms = 80 if rank else 50
    collective = {"kind": pb.COLLECTIVE_KIND_ALL_REDUCE, "group_string": 7, "group_id": 1}
    collective |= {"group_size": 2, "bytes": 10**6, "start_ps": joined_ms * PS_PER_MS}
    step = {
        "begin_ps": 0,
        "end_ps": 100 * PS_PER_MS,
        "op": [0, 0, 1],
        "lane": [0, 0, 0],
        "call": [1, 2, 0],
        "start_ps": [ms * PS_PER_MS for ms in (0, 20, joined_ms)],
        "duration_ps": [ms * PS_PER_MS for ms in (20, joined_ms - 20, 100 - joined_ms)],
        "collectives": [{**collective, "duration_ps": (100 - joined_ms) * PS_PER_MS}],
    }
    return pb.Steps(
        strings=strings,
        lanes=[{"side": pb.SIDE_HOST}],
        ops=[
            {"name_string": 1, "type_string": 1, "kind": pb.OP_KIND_COMPUTE, "flops": 10**9},
            {"name_string": 2, "type_string": 2, "kind": pb.OP_KIND_COMMUNICATION},
        ],
        calls={
            "scope_string": [3, 4],
            "input_shapes_string": [5, 6],
            "source_string": [8, 0],
            "pass": [pb.PASS_FORWARD, pb.PASS_BACKWARD],
        },
        steps=[step],
    )


def push(job, **fields):
    """The same from each rank. A function gives a field by rank."""
    for rank in job.ranks:
        source = job.request(rank).source
        source.labels.update({"rank": str(rank), "commit": "abc123"})
        own = {name: value(rank) if callable(value) else value for name, value in fields.items()}
        commit(job.client, [pb.PushRequest(source=source, **own)])


def train(job, numbers, capture_id=0):
    """In real time, since heartbeats go by the server's clock. A phase comes before step 10."""
    for number in numbers:
        phases = [{"name": "eval", "duration_us": 500_000}] if number == 10 else []
        time.sleep(STEP.total_seconds() + 0.5 * len(phases))
        now = datetime.now(UTC)
        step = {"step": number, "duration_us": 100_000, "examples": 16, "tokens": 512}
        step |= {"input_us": 10_000, "between_steps_us": 3000, "garbage_collection_us": 2000}
        step |= {"compilation_us": 1000, "ran_optimizer": True, "location": "log (train.py:9)"}
        loop = {"end_time": now, "has_own_numbers": True, "flops_per_token": 1e8, "peak_tflops": 2}
        timings = {"steps": [step], "phases": phases, "loop": loop}
        push(job, time=now, timings=timings, stream_id="timings", sequence=number)
        if capture_id or number % 5 == 0:
            push(job, time=now, step=number, steps=trace, capture_id=capture_id)


def first_attempt(client, webhook):
    job = Job(client, "gpt", ranks=2, run="v2")
    train(job, range(20))
    job.wait(0)
    job.stall(1, "read_shard data.py 41", recorder_dumps=[dump()])
    wait_until(lambda: webhook.events, "the hang to be told")
    job.each(job.end, "killed", signal=signal.SIGTERM)


def second_attempt(client):
    job = Job(client, "gpt", ranks=2, run="v2")
    train(job, range(20, 37))
    capture_id = client.RequestCapture(model="gpt", steps=2).capture_id
    push(job, timings={"capture": {"id": capture_id, "steps": 2, "first_index": 17}})
    push(job, timings={"plan": {"last_index": 15, "next_index": 20}})
    train(job, [37, 38], capture_id)
    return job


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Webhook() as webhook,
        Server("--fold-after", "1h", "--notify", webhook.url, store=folder) as server,
    ):
        with Client(server.address) as client:
            client.Push(source={"model": "convnet"}, graph=testdata.graph("convnet"))
            for number, step in enumerate(testdata.steps("convnet")):
                client.Push(source={"model": "convnet"}, step=number, run_metadata=step)
            first_attempt(client, webhook)
        # Stopping folds all of that. What follows stays as records.
        assert server.stop() == 0
        time.sleep(5)
        server.start()
        with Client(server.address) as client:
            job = second_attempt(client)
            train(job, [39])
            job.end(1, "failed", "loss train.py 12", exception="ValueError: bad batch")
            job.lose_peer(0)
            wait_until(lambda: len(webhook.events) == 2, "the failure to be told")
            ending = {"state": "RUN_STATE_FAILED", "exception": "ImportError: no tensorflow"}
            client.ReportFalseStart(model="convnet", run="default", uptime_us=1e6, ending=ending)
            backup = b"".join(piece.data for piece in client.Backup())
    Path(__file__).with_name("stepscope.db.gz").write_bytes(gzip.compress(backup, mtime=0))


if __name__ == "__main__":
    main()

"""Wrote stepscope.db.gz, a backup in format 1 that every later server must open.

Once a format is released, its fixture never changes: copy this folder for the next one.

    tools/bazel build //:stepscoped //proto:descriptors
    tools/env python -m tests.testdata.store-v1.make_store
"""

import gzip
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support import pb, testdata
from tests.support.client import Client
from tests.support.server import Server


def convnet_requests(now):
    """Five steps yesterday and five today, each with a timing of 100 ms for 16 examples."""
    source = {"model": "convnet", "run": "v1", "worker": "w0", "labels": {"zone": "east"}}
    device = {"type": "CPU", "peak_gflops_per_second": 64, "peak_memory_gb_per_second": 8}
    yield pb.PushRequest(source=source, graph=testdata.graph("convnet"), device=device)
    for number, step in enumerate(testdata.steps("convnet")):
        when = {"step": number, "time": now - timedelta(days=number < 5)}
        timings = {"steps": [{"duration_us": 100_000, "examples": 16, **when}]}
        yield pb.PushRequest(
            source=source, stream_id="s", sequence=number, run_metadata=step, **when
        )
        yield pb.PushRequest(source=source, timings=timings)


def whole_case(case):
    for number, step in enumerate(testdata.steps(case)):
        yield pb.PushRequest(source={"model": case}, step=number, run_metadata=step)


def gpu_step(worker, model="gpu"):
    return pb.PushRequest(source={"model": model, "worker": worker}, step_stats=testdata.gpu_step())


def push(client, requests):
    for ack in client.push_all(requests):
        assert ack.outcome == pb.OUTCOME_COMMITTED, ack


def main():
    convnet = list(convnet_requests(datetime.now(UTC)))
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("--fold-after", "1h", store=folder) as server,
    ):
        with Client(server.address) as client:
            push(client, [*convnet[:-6], *whole_case("distributed"), gpu_step("folded")])
        # Stopping folds all of that. What follows stays as records.
        assert server.stop() == 0
        server.start()
        with Client(server.address) as client:
            push(client, [*convnet[-6:], gpu_step("unfolded")])
            # So many steps of so many workers are soon folded ahead.
            push(client, [gpu_step(str(i % 32), "ahead") for i in range(640)])
            time.sleep(5)
            backup = b"".join(piece.data for piece in client.Backup())
    Path(__file__).with_name("stepscope.db.gz").write_bytes(gzip.compress(backup, mtime=0))


if __name__ == "__main__":
    main()

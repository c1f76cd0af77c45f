"""What a large team sends: sweeps of short runs, and jobs with many workers."""

import time
from collections.abc import Iterable, Iterator

from tests.support import pb
from tests.support.client import Client

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
STEPS_PER_RUN = 2
TIMING_US = 100_000
TIMINGS_PER_MINUTE = 600


def step(ops: int, prefix: str = "") -> bytes:
    """Part of a request: a step whose op number i lasts for 1 + i % 10 us."""
    records = [
        pb.NodeExecStats(
            node_name=f"{prefix}layer_{op}/MatMul",
            timeline_label=f"{prefix}layer_{op}/MatMul = MatMul()",
            all_start_micros=1_700_000_000_000_000 + 10 * op,
            all_end_rel_micros=1 + op % 10,
        )
        for op in range(ops)
    ]
    stats = {"dev_stats": [{"device": CPU, "node_stats": records}]}
    return bytes(pb.PushRequest(step_stats=stats).SerializeToString())


def request(payload: bytes, model: str, run: str, worker: str, sequence: int) -> bytes:
    """Serialized messages merge when they are joined, so a payload is serialized only once."""
    source = {"model": model, "run": run, "worker": worker}
    head = pb.PushRequest(source=source, stream_id="fleet", sequence=sequence)
    return bytes(head.SerializeToString()) + payload


def short_runs(model: str, runs: int, ops: int, own_names: bool = False) -> Iterator[bytes]:
    """With `own_names`, no two runs have an op's name in common."""
    payload = step(ops, "@@@@@@/" if own_names else "")
    for run in range(runs):
        named = payload.replace(b"@@@@@@", b"%06d" % run)
        for number in range(STEPS_PER_RUN):
            yield request(named, model, f"trial-{run}", "0", number)


def timings(model: str, workers: int, minutes: int) -> Iterator[bytes]:
    """Steps of 100 ms over the last `minutes`, a minute in each request."""
    start_ms = 1000 * (int(time.time()) - 60 * minutes)
    for minute in range(minutes):
        message = pb.PushRequest()
        for number in range(minute * TIMINGS_PER_MINUTE, (minute + 1) * TIMINGS_PER_MINUTE):
            timing = message.timings.steps.add(step=number, duration_us=TIMING_US, examples=32)
            timing.time.FromMilliseconds(start_ms + number * TIMING_US // 1000)
        payload = message.SerializeToString()
        for worker in range(workers):
            yield request(payload, model, "job", f"rank-{worker}", minute)


def store_all(client: Client, requests: Iterable[bytes], batch: int = 200) -> int:
    """Sends each until it is stored, as a real client would. Returns how many there were."""
    count = 0
    unsent = iter(requests)
    while waiting := [message for _, message in zip(range(batch), unsent, strict=False)]:
        count += len(waiting)
        while waiting:
            acks = client.push_all(waiting)
            for ack in acks:
                if ack.outcome == pb.OUTCOME_REJECTED:
                    raise RuntimeError(f"a request was rejected: {ack.reason}")
            pairs = zip(waiting, acks, strict=True)
            waiting = [message for message, ack in pairs if ack.outcome == pb.OUTCOME_RETRY]
            time.sleep(0.1 if waiting else 0)
    return count

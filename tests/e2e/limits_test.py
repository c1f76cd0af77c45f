"""Passing a limit gives an error that names it, its value and its flag, and keeps nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.steps import (
    commit,
    note_counts,
    outcomes,
    push_request,
    refusal,
    served_totals,
    totals,
)
from tests.support import pb, testdata
from tests.support.process import wait_until

COMMITTED, REJECTED = pb.OUTCOME_COMMITTED, pb.OUTCOME_REJECTED
MIB = 1 << 20


def with_ops(count):
    return push_request("m", count, ops={f"op_{number}": 1 for number in range(count)})


def with_labels(count):
    return push_request("m", count, labels={f"key_{number}": "v" for number in range(count)})


def with_size(size):
    """A request of exactly this many bytes, padded with a field that the server skips."""
    request = push_request("m", size)
    names = request.step_stats.dev_stats[0].thread_names
    names[0] = "x" * (size - 1000)
    names[0] += "x" * (size - request.ByteSize())
    assert request.ByteSize() == size
    return request


def with_nested_attributes(depth):
    request = push_request("m", depth)
    attribute = request.graph.node.add(name="n", op="Op").attr["f"]
    for _ in range(depth):
        attribute = attribute.func.attr["f"]
    attribute.i = 1
    return request


# A flag, its value, a request within it and a request beyond it.
LIMITS = [
    ("--max-request-bytes", 50_000, with_size(50_000), with_size(50_001)),
    ("--max-step-events", 20, with_ops(20), with_ops(21)),
    ("--max-nesting", 20, with_nested_attributes(1), with_nested_attributes(20)),
    ("--max-labels", 3, with_labels(3), with_labels(4)),
    ("--max-name-bytes", 12, push_request("m" * 12), push_request("m" * 13)),
    ("--max-name-bytes", 12, push_request("m", run="r" * 12), push_request("m", run="r" * 13)),
    ("--max-name-bytes", 12, push_request("m", worker="é" * 6), push_request("m", worker="é" * 7)),
    ("--max-models", 1, push_request("m"), push_request("other")),
    ("--max-run-workers", 1, push_request("m", worker="a"), push_request("m", worker="b")),
]


@pytest.mark.parametrize(("flag", "value", "within", "beyond"), LIMITS, ids=[r[0] for r in LIMITS])
def test_limit(serve, flag, value, within, beyond):
    _, client = serve(flag, str(value))
    commit(client, [within])

    acks = client.push_all([beyond, within])
    assert outcomes(acks) == [REJECTED, pb.OUTCOME_DUPLICATE]
    assert re.search(rf"limit of {value} \w.*{flag}", acks[0].reason)
    error = refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, client.call, "Push", beyond)
    assert error == acks[0].reason

    models = client.ListModels().models
    assert [(m.name, m.runs, m.workers) for m in models] == [(within.source.model, 1, 1)]
    assert served_totals(client, within.source.model) == totals([within])


def counted_reasons(server):
    counts = Http(server).metrics().by("reason", "stepscope_push_rejections_total")
    return {reason: count for reason, count in counts.items() if count}


def with_events(count):
    request = with_ops(1)
    records = request.step_stats.dev_stats[0].node_stats
    records.extend([records[0]] * (count - 1))
    return request


CAUSES = [
    *((flag, value, [within, beyond]) for flag, value, within, beyond in LIMITS),
    ("--retention", "1d", [push_request("m", time={"seconds": 1_000_000_000})]),
    ("--memory-limit", "64MiB", [with_events(300_000)]),
    ("--max-model-requests-per-second", 1, [with_ops(1)] * 50),
    ("--max-model-bytes-per-second", 100, [with_ops(20)] * 50),
]


@pytest.mark.parametrize(("flag", "value", "requests"), CAUSES, ids=[row[0] for row in CAUSES])
def test_a_refusal_is_counted_under_its_flag(serve, flag, value, requests):
    server, client = serve(flag, str(value))
    refused = sum(bool(ack.reason) for ack in client.push_all(requests))
    assert counted_reasons(server) == {flag.removeprefix("--"): refused}


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compression_bomb_is_not_inflated(serve, compression):
    server, client = serve("--max-request-bytes", "1MiB")
    commit(client, [push_request("m")])
    before = server.peak_resident_bytes()

    acks = client.push_all([bytes(128 * MIB), push_request("m", 1)], compression=compression)
    assert outcomes(acks) == [REJECTED, COMMITTED]
    assert re.search(rf"{MIB} bytes.*--max-request-bytes", acks[0].reason)
    assert server.peak_resident_bytes() - before < 32 * MIB


def test_burst_past_the_memory_limit_is_told_to_retry(serve):
    server, client = serve("--memory-limit", "1MiB")
    # Two of these outweigh the limit.
    request = pb.PushRequest(source={"model": "m"}, run_metadata=testdata.steps("transformer")[0])
    acks = []

    def burst_meets_a_retry():
        with ThreadPoolExecutor(16) as pool:
            acks.extend(ack for (ack,) in pool.map(client.push_all, [[request]] * 16))
        return next((ack for ack in acks if ack.outcome == pb.OUTCOME_RETRY), None)

    retry = wait_until(burst_meets_a_retry, "a retry")
    assert re.search(rf"{MIB} bytes.*--memory-limit", retry.reason)
    assert set(outcomes(acks)) <= {COMMITTED, pb.OUTCOME_RETRY}
    assert counted_reasons(server) == {"memory-limit": outcomes(acks).count(pb.OUTCOME_RETRY)}
    commit(client, [request])
    assert served_totals(client, "m")[0] == outcomes(acks).count(COMMITTED) + 1


def test_ops_past_the_limit_add_to_one_row(serve):
    _, client = serve("--max-run-ops", "10")
    commit(client, [with_ops(25), with_ops(30)])
    table = client.GetOpTable(selector={"model": "m"}, exclude_idle=True)
    assert {row.name: row.self_time_us for row in table.rows} == {
        **{f"op_{number}": 2 for number in range(10)},
        "(other)": 15 + 20,
    }
    assert pb.NOTE_CODE_OP_LIMIT in note_counts(table)


def test_long_op_names_are_cut_and_stay_distinct(serve):
    _, client = serve("--max-op-name-bytes", "64")
    commit(client, [push_request("m", ops={"é" * 100 + "a": 2, "é" * 100 + "b": 1})])
    table = client.GetOpTable(selector={"model": "m"}, exclude_idle=True)
    assert [row.self_time_us for row in table.rows] == [2, 1]
    assert all(r.name.startswith("é" * 10) and len(r.name.encode()) <= 64 for r in table.rows)
    assert pb.NOTE_CODE_NAME_CUT in note_counts(table)


def test_invalid_bytes_in_op_names_are_replaced(client, model):
    request = push_request(model, ops={"a##b": 5}).SerializeToString()
    commit(client, [request.replace(b"a##b", b"a\xff\x00b")])
    table = client.GetOpTable(selector={"model": model}, exclude_idle=True)
    assert [(row.name, row.self_time_us) for row in table.rows] == [("a\ufffd\ufffdb", 5)]
    assert pb.NOTE_CODE_NAME_REPAIRED in note_counts(table)


def test_timings_in_too_many_minutes_are_refused(client, model):
    steps = [{"duration_us": 1, "time": {"seconds": 60 * minute}} for minute in range(50_001)]
    with pytest.raises(grpc.RpcError, match="50001 different minutes; send at most 50000"):
        client.Push(source={"model": model}, timings={"steps": steps})


def test_a_small_request_with_more_ops_than_a_thread_has_room_for_is_stored(serve):
    _, client = serve("--memory-limit", "512MiB")
    records = [{"node_name": f"{op:050}", "all_end_rel_micros": 1} for op in range(100_000)]
    lane = {"device": "/device:CPU:0", "node_stats": records}
    request = pb.PushRequest(source={"model": "m"}, step_stats={"dev_stats": [lane]})
    assert request.ByteSize() < 8 * MIB
    commit(client, [request])
    table = client.GetOpTable(selector={"model": "m"}, exclude_idle=True, page_size=1)
    assert table.total_rows == 100_000


def test_ops_that_share_a_huge_device_name_all_count(client, model):
    # Reading the name once for each op would take minutes.
    request = push_request(model, ops={f"op_{number}": 1 for number in range(20_000)})
    request.step_stats.dev_stats[0].device = "d" * (8 * MIB)
    commit(client, [request])
    table = client.GetOpTable(selector={"model": model}, group_by=pb.GROUP_BY_DEVICE)
    assert table.rows[0].occurrences == 20_000
    assert len(table.rows[0].name) <= 4096

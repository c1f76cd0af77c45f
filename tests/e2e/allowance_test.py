"""Requests that are small on the wire and large once decoded."""

import grpc
import pytest

from tests.e2e.harness.steps import (
    commit,
    note_counts,
    outcomes,
    push_request,
    refusal,
    served_totals,
    totals,
)
from tests.support import pb

MIB = 1 << 20
LEAST_MEMORY = ("--memory-limit", "64MiB")
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED


def repeated_op(events, number=0):
    request = push_request("m", number, ops={"op": 3})
    lane = request.step_stats.dev_stats[0]
    lane.node_stats.extend([lane.node_stats[0]] * (events - 1))
    return request


def sparse_graph(nodes):
    """Each node takes four bytes on the wire, and hundreds once parsed."""
    return pb.PushRequest(source={"model": "m"}, graph={"node": [{"input": [""]}] * nodes})


def one_record(count, **fields):
    """A record that is repeated within itself, which merges its lists."""
    lists = pb.NodeExecStats(**fields).SerializeToString() * count
    request = push_request("m", ops={"op": 3})
    request.step_stats.dev_stats[0].node_stats[0].MergeFromString(lists)
    return request


def many_outputs(count):
    return one_record(count, output=[{}])


def many_dimensions(count):
    return one_record(1, output=[{"tensor_description": {"shape": {"dim": [{}] * count}}}])


def many_allocations(count):
    return one_record(count // 100, memory=[{"allocation_records": [{}] * 100}])


def test_a_request_that_outgrows_its_thread_is_stored_once_and_in_order(serve):
    _, client = serve()
    many_names = push_request("m", 1, ops={str(op): 1 + op % 7 for op in range(90_000)})
    requests = [push_request("m", 0), many_names, repeated_op(140_000, 2), push_request("m", 3)]
    assert all(request.ByteSize() < 8 * MIB for request in requests)
    acks = client.push_all(requests)
    assert [ack.sequence for ack in acks] == [0, 1, 2, 3]
    assert outcomes(acks) == [pb.OUTCOME_COMMITTED] * 4
    assert outcomes(client.push_all(requests)) == [pb.OUTCOME_DUPLICATE] * 4

    steps, expected = totals(requests)
    for name in ("op", "0", "89999"):
        table = client.GetOpTable(
            selector={"model": "m"}, exclude_idle=True, name_filter=f"^{name}$"
        )
        assert (table.steps, [row.occurrences for row in table.rows]) == (
            steps,
            [expected[name][0]],
        )
    table = client.GetOpTable(selector={"model": "m"}, exclude_idle=True, page_size=1)
    assert table.total_rows == len(expected)


def test_a_shared_name_cannot_multiply_into_gigabytes(serve):
    server, client = serve(*LEAST_MEMORY)
    request = push_request("m", ops={str(op): 1 for op in range(100_000)})
    request.step_stats.dev_stats[0].device = "d" * 4096
    before = server.peak_resident_bytes()
    assert "--memory-limit" in refusal(EXHAUSTED, client.call, "Push", request)
    # A copy of the name for each op would be 400 MB.
    assert server.peak_resident_bytes() - before < 100 * MIB
    sent = commit(client, [push_request("m")])
    assert served_totals(client, "m") == totals(sent)


@pytest.mark.parametrize(
    "make", [repeated_op, sparse_graph, many_outputs, many_dimensions, many_allocations]
)
def test_the_memory_limit_says_how_much_one_request_may_hold(serve, make):
    request = make(300_000)
    _, small = serve(*LEAST_MEMORY)
    assert "(--memory-limit)" in refusal(EXHAUSTED, small.call, "Push", request)
    _, large = serve("--memory-limit", "2GiB")
    commit(large, [request])


@pytest.mark.parametrize("make", [many_outputs, many_allocations])
def test_one_records_lists_are_refused_before_they_take_memory(serve, make):
    server, client = serve(*LEAST_MEMORY)
    before = server.peak_resident_bytes()
    assert "(--memory-limit)" in refusal(EXHAUSTED, client.call, "Push", make(3_500_000))
    # Decoded, they would take over 80 MB.
    assert server.peak_resident_bytes() - before < 50 * MIB


def test_a_step_outlives_a_graph_that_is_too_large(serve):
    _, client = serve(*LEAST_MEMORY)
    request = push_request("m")
    request.graph.CopyFrom(sparse_graph(300_000).graph)
    commit(client, [request])
    assert served_totals(client, "m") == totals([request])
    assert (
        note_counts(client.GetSummary(selector={"model": "m"}))[pb.NOTE_CODE_GRAPH_CUT] == 300_000
    )


def test_names_past_a_runs_share_of_memory_count_as_other(serve):
    _, client = serve(*LEAST_MEMORY)
    # 80 MB of names, in 20,000 ops of 1 us.
    for number in range(20):
        ops = {f"{number}/{op}/{'x' * 4000}": 1 for op in range(1000)}
        commit(client, [push_request("m", number, ops=ops)])
    table = client.GetOpTable(selector={"model": "m"}, exclude_idle=True, page_size=1)
    (other,) = table.rows
    assert other.name == "(other)"
    assert other.occurrences == other.self_time_us == 20_000 - (table.total_rows - 1)
    assert note_counts(table)[pb.NOTE_CODE_OP_LIMIT] == other.occurrences

"""What becomes of each request: acknowledgements, duplicates, compression and concurrency."""

import queue
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.harness.steps import (
    HOUR,
    THIS_HOUR,
    commit,
    listed_steps,
    outcomes,
    push_request,
    refusal,
    served_totals,
    table_totals,
    totals,
)
from tests.support import pb, testdata
from tests.support.client import Client

COMMITTED, DUPLICATE, REJECTED = pb.OUTCOME_COMMITTED, pb.OUTCOME_DUPLICATE, pb.OUTCOME_REJECTED


def test_acknowledged_step_is_visible_at_once(client, model):
    outbox, sent = queue.SimpleQueue(), []
    acks = client.call("PushStream", iter(outbox.get, None))
    for number in range(20):
        sent.append(push_request(model, number))
        outbox.put(sent[-1])
        assert next(acks) == pb.PushResponse(outcome=COMMITTED, sequence=number)
        assert served_totals(client, model) == totals(sent)
    outbox.put(None)
    assert list(acks) == []


def test_half_close_brings_every_acknowledgement_in_order(client, model):
    sent = [push_request(model, number) for number in range(500)]
    acks = client.push_all(sent)
    assert [(ack.sequence, ack.outcome) for ack in acks] == [(n, COMMITTED) for n in range(500)]
    assert served_totals(client, model) == totals(sent)
    assert client.push_all([]) == []


def test_each_sequence_counts_once_in_any_order(client, model):
    sent = [push_request(model, number) for number in range(0, 200, 2)]
    shuffled = random.Random(1).sample(sent * 3, len(sent) * 3)
    acks = client.push_all(shuffled)
    assert sorted(ack.sequence for ack in acks if ack.outcome == COMMITTED) == [
        request.sequence for request in sent
    ]
    assert outcomes(acks).count(DUPLICATE) == 2 * len(sent)
    assert client.call("Push", sent[0]).outcome == DUPLICATE

    sent += commit(client, [push_request(model, number) for number in range(1, 200, 2)])
    assert served_totals(client, model) == totals(sent)


def test_streams_are_told_apart_by_run_worker_and_id(client, model):
    variants = [{}, {"run": "other"}, {"worker": "other"}, {"stream_id": "other"}]
    variants += [{"sequence": 2**64 - 1}, {"stream_id": ""}, {"stream_id": ""}]
    sent = commit(client, [push_request(model, **fields) for fields in variants])
    assert served_totals(client, model) == totals(sent)


def test_sequence_older_than_the_kept_ranges_is_rejected(client, model):
    # Each gap starts a range, and a stream keeps its newest 1,024.
    sent = commit(client, [push_request(model, number) for number in range(0, 2200, 2)])
    late = [push_request(model, 1), sent[-1], push_request(model, 2197)]
    assert outcomes(client.push_all(late)) == [REJECTED, DUPLICATE, COMMITTED]
    assert served_totals(client, model) == totals([*sent, late[-1]])


def bad_requests(model):
    """Requests for sequence 1, by a word that their rejection must hold."""

    def bad(**fields):
        return push_request(model, 1, worker="intruder", labels={"k": "v"}, **fields)

    nameless, bad_timing = bad(), bad()
    nameless.source.model = ""
    bad_timing.timings.steps.add(duration_us=float("nan"))
    return {
        "model": nameless,
        "truncated": bad().SerializeToString()[:-3],
        "ahead": bad(time=THIS_HOUR + 3 * HOUR),
        "duration": bad_timing,
        "no step_stats": pb.PushRequest(source={"model": model, "worker": "intruder"}),
    }


@pytest.mark.parametrize("cause", bad_requests("any"))
def test_bad_request_changes_nothing_and_the_stream_goes_on(client, model, cause):
    bad = bad_requests(model)[cause]
    good = [push_request(model, number) for number in range(3)]
    acks = client.push_all([good[0], bad, *good[1:]])
    assert outcomes(acks) == [COMMITTED, REJECTED, COMMITTED, COMMITTED]
    assert cause in acks[1].reason
    assert refusal(grpc.StatusCode.INVALID_ARGUMENT, client.call, "Push", bad) == acks[1].reason

    assert served_totals(client, model) == totals(good)
    assert [w.name for w in client.ListWorkers(selector={"model": model}).workers] == ["default"]


@pytest.mark.parametrize(
    "path", ["/stepscope.v1.QueryService/Push", "/stepscope.v2.IngestService/Push", "/Push"]
)
def test_unknown_method_is_unimplemented(client, model, path):
    request = push_request(model).SerializeToString()
    refusal(grpc.StatusCode.UNIMPLEMENTED, client.channel.unary_unary(path), request, timeout=60)


def test_last_rejection_is_listed(client, model):
    acks = client.push_all([push_request(model), push_request(model, 1, time=THIS_HOUR + 3 * HOUR)])
    (worker,) = client.ListWorkers(selector={"model": model}).workers
    assert worker.activity.last_rejection.reason == acks[1].reason != ""


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests(client, model, compression):
    sent = [
        pb.PushRequest(source={"model": model}, step_stats=step.step_stats)
        for step in testdata.steps("convnet")
    ]
    assert client.call("Push", sent[0], compression=compression).outcome == COMMITTED
    assert outcomes(client.push_all(sent[1:], compression=compression)) == [COMMITTED] * 9

    # Queries may be compressed too. gRPC sends a message plain unless that makes it smaller.
    query = pb.GetOpTableRequest(selector={"model": model}, exclude_idle=True)
    query.name_filter = "." + "|x" * 200
    assert table_totals(client.call("GetOpTable", query, compression=compression)) == totals(sent)


def test_64_streams_beside_queries_give_the_serial_totals(server, client):
    def requests(model, worker):
        return [
            pb.PushRequest(
                source={"model": model, "worker": f"w{worker}"},
                stream_id="stream",
                sequence=number,
                step=number,
                time=THIS_HOUR,
                step_stats=step.step_stats,
            )
            for number, step in enumerate(testdata.steps("convnet"))
        ]

    serial = commit(client, [r for worker in range(64) for r in requests("serial", worker)])
    all_open = threading.Barrier(64 + 1, timeout=60)

    def stream(worker):
        first, *rest = requests("concurrent", worker)
        outbox = queue.SimpleQueue()
        with Client(server.address) as own:
            acks = own.call("PushStream", iter(outbox.get, None))
            outbox.put(first)
            first_ack = next(acks)
            all_open.wait()
            for request in [*rest, None]:
                outbox.put(request)
            return outcomes([first_ack, *acks])

    with ThreadPoolExecutor(64) as pool:
        streams = [pool.submit(stream, worker) for worker in range(64)]
        all_open.wait()
        seen = 64
        while not all(future.done() for future in streams):
            steps, ops = served_totals(client, "concurrent")
            # Every op runs once in every step, so a half-counted step would show.
            assert {occurrences for occurrences, *_ in ops.values()} == {steps}
            assert steps >= seen
            seen = steps
    assert [future.result() for future in streams] == [[COMMITTED] * 10] * 64

    assert served_totals(client, "concurrent") == served_totals(client, "serial") == totals(serial)
    reports = [client.GetReport(selector={"model": m}).text for m in ("concurrent", "serial")]
    assert reports[0] == reports[1]


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_draining_stores_exactly_what_it_acknowledges(serve, tmp_path, model, stop_signal):
    server, client = serve(store=tmp_path)
    sent = [push_request(model, number) for number in range(1000)]
    outbox, acknowledged = queue.SimpleQueue(), []
    for request in sent:
        outbox.put(request)

    def read_acknowledgements():
        for ack in client.call("PushStream", iter(outbox.get, None)):
            if ack.outcome == COMMITTED:
                acknowledged.append(sent[ack.sequence])
            if ack.sequence == 100:
                server.send_signal(stop_signal)

    # The client never closes its side, so the server has to end the stream.
    refusal(grpc.StatusCode.UNAVAILABLE, read_acknowledgements)
    outbox.put(None)
    assert server.wait() == 0

    _, client = serve(store=tmp_path)
    assert served_totals(client, model) == totals(acknowledged)
    assert {row.step for row in listed_steps(client, model)} == {r.step for r in acknowledged}

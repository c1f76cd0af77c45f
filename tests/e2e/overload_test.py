"""Clients that send too much, stall, never read or vanish."""

import gzip
import queue
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.raw_grpc import RawConnection, message
from tests.e2e.harness.steps import commit, outcomes, push_request, refusal, served_totals, totals
from tests.support import pb
from tests.support.client import Client
from tests.support.process import wait_until

MIB = 1 << 20
IMPATIENT = ("--stall-timeout", "1s")


def large_request(model, number=0, ops=4000):
    return push_request(model, number, ops={f"{'layer/' * 10}{op}": 1 for op in range(ops)})


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--max-model-requests-per-second", 5), ("--max-model-bytes-per-second", 2000)],
)
def test_a_model_past_its_rate_retries_and_others_go_on(serve, flag, value):
    _, client = serve(flag, str(value))
    requests = [push_request("runaway", number) for number in range(200)]
    acks = client.push_all(requests)
    commit(client, [push_request("bystander")])

    assert [ack.sequence for ack in acks] == list(range(200))
    assert set(outcomes(acks)) == {pb.OUTCOME_COMMITTED, pb.OUTCOME_RETRY}
    retry = next(ack for ack in acks if ack.outcome == pb.OUTCOME_RETRY)
    assert re.search(rf"limit of {value} \w+ a second \({flag}\)", retry.reason)
    assert 0.4 < retry.retry_delay.ToTimedelta().total_seconds() < 2
    stored = [r for r, ack in zip(requests, acks, strict=True) if not ack.reason]
    assert served_totals(client, "runaway") == totals(stored)
    again = [requests[retry.sequence]]
    wait_until(lambda: outcomes(client.push_all(again)) == [pb.OUTCOME_COMMITTED], "its turn")


def test_stalled_messages_hold_bounded_memory_and_are_let_go(serve):
    server, client = serve("--memory-limit", "64MiB", "--stall-timeout", "400ms")
    sent = commit(client, [large_request("m")])
    before = server.peak_resident_bytes()

    def stall(_):
        with RawConnection(server.address) as connection:
            stream = connection.call("PushStream")
            connection.write(stream, message(bytes(4 * MIB), claimed_bytes=5 * MIB))
            connection.wait_to_be_let_go(stream)

    with ThreadPoolExecutor(16) as pool:
        stalled = pool.map(stall, range(16))
        sent += commit(client, [large_request("m", 1)])
        list(stalled)
    # They sent 64 MiB.
    assert server.peak_resident_bytes() - before < 36 * MIB
    assert served_totals(client, "m") == totals(sent)


def test_a_message_without_end_is_refused_by_name(serve):
    server, client = serve("--max-request-bytes", "1MiB")
    before = server.peak_resident_bytes()
    details = refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, client.call, "Push", bytes(160 * MIB))
    assert "larger than" in details
    assert server.peak_resident_bytes() - before < 80 * MIB
    commit(client, [push_request("m")])


def test_a_request_that_never_comes_is_given_up(serve, start):
    connection = start(RawConnection(serve(*IMPATIENT)[0].address))
    stream = connection.call("GetOpTable")
    connection.write(stream, message(b"", claimed_bytes=10))
    assert b"--stall-timeout" in connection.wait_to_be_let_go(stream)


def test_a_client_that_never_reads_is_let_go(serve, start):
    server, client = serve(*IMPATIENT)
    connection = start(RawConnection(server.address, window=0))
    pushes = connection.call("PushStream")
    requests = [push_request("m", number) for number in range(300)]
    connection.write(pushes, b"".join(message(r.SerializeToString()) for r in requests))
    connection.wait_to_be_let_go(pushes)
    # The acknowledgement that could not leave, and the 64 behind it.
    assert served_totals(client, "m") == totals(requests[:65])

    connection = start(RawConnection(server.address, window=0))
    table = pb.GetOpTableRequest(selector={"model": "m"}).SerializeToString()
    streams = {connection.call("GetOpTable"): table, connection.call("Backup"): b""}
    for stream, request in streams.items():
        connection.write(stream, message(request))
    for stream in streams:
        connection.wait_to_be_let_go(stream)
    assert set(connection.ended) == set(streams)


def test_a_stream_that_is_not_being_read_may_send_little_ahead(serve, start):
    connection = start(RawConnection(serve(*IMPATIENT)[0].address, window=0))
    pushes = connection.call("PushStream")
    # With these unacknowledged, the server reads no more.
    for number in range(65):
        connection.write(pushes, message(push_request("m", number).SerializeToString()))
    assert 0 < connection.write(pushes, message(bytes(8 * MIB))) < MIB


def test_unread_replies_on_many_connections_hold_bounded_memory(serve, start):
    server, client = serve("--memory-limit", "256MiB", "--threads", "4")
    commit(client, [push_request("m", ops={f"{n:04}" + "x" * 4000: 1 for n in range(1000)})])
    before = server.peak_resident_bytes()
    table = pb.GetOpTableRequest(selector={"model": "m"}).SerializeToString()
    connections = [start(RawConnection(server.address, window=0)) for _ in range(80)]
    for connection in connections:
        connection.write(connection.call("GetOpTable"), message(table))
    assert client.ListModels().models
    ends = [connection.wait_to_be_let_go(1) for connection in connections]
    assert any(b"--memory-limit" in end for end in ends)
    # They asked for 320 MiB.
    assert server.peak_resident_bytes() - before < 120 * MIB
    assert client.GetOpTable(selector={"model": "m"}).total_rows == 1001


def test_queries_that_swell_when_parsed_take_turns(serve):
    server, client = serve("--memory-limit", "256MiB", "--threads", "4")
    before = server.peak_resident_bytes()
    request = pb.GetOpTableRequest(selector={"model": "m", "workers": [""] * 2_000_000})

    def ask(_):
        packed = {"compression": grpc.Compression.Gzip}
        refusal(grpc.StatusCode.NOT_FOUND, client.call, "GetOpTable", request, **packed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
    # Each takes some 100 MiB.
    assert server.peak_resident_bytes() - before < 200 * MIB


def test_a_vanished_client_is_let_go_and_an_idle_one_is_not(serve, start):
    server, client = serve(*IMPATIENT)
    outbox = queue.SimpleQueue()
    idle = client.call("PushStream", iter(outbox.get, None))
    outbox.put(large_request("m", 0))
    assert next(idle).outcome == pb.OUTCOME_COMMITTED

    silent = start(socket.create_connection(("127.0.0.1", server.address.split(":")[1]), 60))
    vanished = start(RawConnection(server.address))
    vanished.wait_to_be_let_go(vanished.call("PushStream"), answer_pings=False)
    while silent.recv(4096):
        pass
    time.sleep(2)

    outbox.put(large_request("m", 1))
    outbox.put(None)
    assert outcomes(idle) == [pb.OUTCOME_COMMITTED]


def test_connections_past_the_limit_are_closed(serve, start):
    server, first = serve("--max-connections", "1")
    first.ListModels()
    second = start(Client(server.address))
    refusal(grpc.StatusCode.UNAVAILABLE, second.ListModels)
    assert "--max-connections" in server.logs
    first.channel.close()
    assert not second.call("ListModels", b"", wait_for_ready=True).models


def test_many_streams_on_one_connection_all_arrive(serve):
    _, client = serve("--memory-limit", "64MiB", "--max-request-bytes", "1MiB")
    # Together they outweigh what one connection may hold.
    padding = pb.PushRequest()
    padding.step_stats.dev_stats.add().thread_names[0] = "x" * 900_000
    requests = [push_request("m", worker=f"w{worker}") for worker in range(100)]
    padded = [request.SerializeToString() + padding.SerializeToString() for request in requests]
    while padded:
        streams = [(request, client.call("PushStream", iter([request]))) for request in padded]
        padded = [request for request, acks in streams if outcomes(acks) == [pb.OUTCOME_RETRY]]
    assert served_totals(client, "m") == totals(requests)


def test_a_query_stops_at_the_servers_limit(serve):
    server, client = serve("--query-timeout", "1ns")
    assert "--query-timeout" in refusal(grpc.StatusCode.DEADLINE_EXCEEDED, client.ListModels)
    assert "--query-timeout" in Cli(server.address).run("models").stderr
    assert b"--query-timeout" in Http(server).query("ListModels").body


def test_a_trace_whose_trailer_understates_it_is_stored_once(client, model):
    head = b'{"schemaVersion": 1, "traceEvents": [' + b" " * (9 * MIB)
    tail = b'{"ph": "X", "cat": "cpu_op", "name": "mm", "pid": 1, "tid": 1, "ts": 1, "dur": 6}]}'
    trace = {"data": gzip.compress(head) + gzip.compress(tail), "format": pb.TRACE_FORMAT_KINETO}
    commit(client, [pb.PushRequest(source={"model": model}, trace=trace)])
    assert served_totals(client, model) == (1, {"mm": (1, 6, 6, 6)})


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_health_and_reflection_take_compressed_requests(client, compression):
    def ask(path, request):
        # gRPC compresses only what shrinks. Both messages skip field 100.
        padded = request + b"\xa2\x06\x7f" + bytes(127)
        return next(client.channel.stream_stream(path)(iter([padded]), compression=compression))

    assert ask("/grpc.health.v1.Health/Check", b"") == b"\x08\x01"
    listing = ask("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", b"\x3a\x00")
    assert b"stepscope.v1.QueryService" in listing


def test_control_characters_reach_no_terminal_and_forge_no_log_line(serve):
    server, client = serve("--log-level", "debug")
    name = "m\x1b[2J\x07\u009b\u202e\ntime=0 level=error msg=forged\r"
    sources = {"run": name, "worker": name, "labels": {name: name}}
    commit(client, [push_request(name, ops={name: 5}, **sources)])
    client.push_all([pb.PushRequest(source={"model": name, **sources})])

    cli = Cli(server.address)
    texts = [refusal(grpc.StatusCode.NOT_FOUND, client.GetSummary, selector={"model": "m"})]
    texts += [cli("models"), cli.run("top", "m").stderr, cli("op", name, name)]
    commands = "runs workers top summary tfstats report kernels tensors costs steps doctor"
    texts += [cli(command, name) for command in commands.split()]
    texts += [cli("top", name, "--format", form) for form in ("csv", "json")]
    texts += [cli("delete", name, "--yes"), server.logs]
    for text in texts:
        assert not re.search("[\x1b\x07\u009b\u202e]|^time=0", text, re.MULTILINE), text
    assert "forged" in server.logs

"""More than the server can take: twice its peak rate, and requests made to hurt."""

import gzip
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import grpc

from tests.bench import ledger, payloads
from tests.bench.figures import percentile, print_table
from tests.bench.harness import MODEL, Bench, Load
from tests.support import pb
from tests.support.access import Authority, Tokens
from tests.support.client import Client

MIB = 2**20
LIMIT = ("--memory-limit", "512MiB")
STREAMS = 1000


def overload(bench: Bench) -> None:
    steps = payloads.step_stats(bench.folder)
    peak = Load(steps, workers=64, steps=bench.size(128, 16), window=16)
    rate = 2 * max(trial.steps_per_s for trial in bench.measure(peak))
    duration_s = bench.size(30, 3)
    count = max(1, round(rate * duration_s / STREAMS))
    # No window holds the clients back: what the server does not take queues up in them.
    load = replace(peak, workers=STREAMS, steps=count, rate=rate, window=STREAMS * count)
    print(
        f"{STREAMS:,} streams offer {rate:,.0f} steps a second, twice the peak, for "
        f"{duration_s} s, under {' '.join(LIMIT)}. Meanwhile another model pushes a step, and "
        "the first one's table is asked for. The stored totals equal those acknowledged.\n"
    )
    header = ["", "Peak resident memory", "Committed", "Told to retry", "Committed a second"]
    header += ["The other model's push p50", "p99", "GetOpTable p50", "p99"]
    rows = [
        ["plain", *_flood(bench, load)],
        ["gzip", *_flood(bench, replace(load, gzip=True))],
        ["TLS and a token", *_flood(bench, load, guarded=True)],
    ]
    print_table(header, rows)

    rows = [[name, *_answer(bench, request)] for name, request in _hostile_requests()]
    print_table(["", "Answered in", "Peak resident memory", "Answer"], rows)


def _flood(bench: Bench, load: Load, guarded: bool = False) -> list[str]:
    server_flags, load_flags, token, tls = [*LIMIT], [], None, None
    if guarded:
        authority, tokens = Authority(bench.folder, "authority"), Tokens(bench.folder / "tokens")
        own, token = authority.issue("server"), tokens.add("bench", "push,read", f"other,{MODEL}")
        server_flags += [f"--tls-cert={own.certificate}", f"--tls-key={own.key}"]
        server_flags += [f"--tokens={tokens.path}"]
        load_flags = [f"--tls_ca={authority.certificate}", f"--token={token}"]
        tls = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    book = ledger.Ledger(load.payloads.files)
    other = pb.PushRequest(source={"model": "other"}).SerializeToString()
    other += load.payloads.files[0].read_bytes()
    push_ms, table_ms = [], []
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        bench.server(folder, *server_flags) as server,
        Client(server.address, token, tls) as client,
        ledger.start(load, server, *load_flags) as generator,
    ):
        try:
            client.call("Push", other)
            while generator.poll() is None:
                time.sleep(0.1)
                if len(client.ListModels().models) == 2:
                    start_s = time.perf_counter()
                    client.GetOpTable(selector={"model": MODEL})
                    table_ms.append(1000 * (time.perf_counter() - start_s))
                    push_ms.append(_push_until_stored_ms(client, other))
            elapsed_s = book.add(generator)["elapsed_s"]
        finally:
            generator.kill()
        book.check(client, MODEL)
        peak_bytes = server.peak_resident_bytes()
    committed = book.count(pb.OUTCOME_COMMITTED)
    return [
        f"{peak_bytes / MIB:.0f} MiB",
        f"{committed:,}",
        f"{book.count(pb.OUTCOME_RETRY):,}",
        f"{committed / elapsed_s:,.0f}",
        *(f"{percentile(ms, p):.0f} ms" for ms in (push_ms, table_ms) for p in (50, 99)),
    ]


def _push_until_stored_ms(client: Client, request: bytes) -> float:
    start_s = time.perf_counter()
    while (ack := client.push_all([request])[0]).outcome == pb.OUTCOME_RETRY:
        time.sleep(ack.retry_delay.ToTimedelta().total_seconds())
    return 1000 * (time.perf_counter() - start_s)


def _hostile_requests() -> Iterator[tuple[str, bytes]]:
    def request(**fields: Any) -> bytes:
        return bytes(pb.PushRequest(source={"model": MODEL}, **fields).SerializeToString())

    def ops(count: int, device: str) -> bytes:
        records = [{"node_name": f"op_{op}", "all_end_rel_micros": 1} for op in range(count)]
        return request(step_stats={"dev_stats": [{"device": device, "node_stats": records}]})

    bomb = gzip.compress(bytes(64 * MIB)) * 16
    # The server knows gzip by its first bytes, so the client need not spend time packing it.
    yield "A request that unpacks to 1 GiB", bomb
    yield "A trace that unpacks to 1 GiB", request(trace={"data": bomb})
    nested = b'{"traceEvents": [{"args": ' + b"[" * MIB
    trace = {"data": nested, "format": pb.TRACE_FORMAT_KINETO}
    yield "JSON nested a million deep", request(trace=trace)
    record = {"node_name": "op", "all_end_rel_micros": 1, "output": [{}] * 1000}
    lane = {"device": "/device:CPU:0", "node_stats": [record]}
    # Messages that follow one another merge, which appends their lanes.
    yield "Ten million outputs in one step", request(step_stats={"dev_stats": [lane]}) * 10_000
    yield "500,000 new op names", ops(500_000, "/device:CPU:0")
    yield "The same, on a device with a 4 KiB name", ops(500_000, "d" * 4096)


def _answer(bench: Bench, request: bytes) -> list[str]:
    with bench.server("memory", *LIMIT) as server, Client(server.address) as client:
        start_s = time.perf_counter()
        try:
            client.call("Push", request)
            answer = ""
        except grpc.RpcError as error:
            answer = error.details()
        took_ms = 1000 * (time.perf_counter() - start_s)
        peak_bytes = server.peak_resident_bytes()
        if not answer:
            notes = client.GetOpTable(selector={"model": MODEL}, page_size=1).notes
            limits = [note.message for note in notes if note.code == pb.NOTE_CODE_OP_LIMIT]
            answer = " ".join(["Stored.", *limits])
    return [f"{took_ms:,.0f} ms", f"{peak_bytes / MIB:.0f} MiB", answer]

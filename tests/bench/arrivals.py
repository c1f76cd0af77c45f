"""More messages on their way at once than the share for arriving requests holds."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench import ledger, payloads
from tests.bench.figures import print_table
from tests.bench.harness import Bench, Load
from tests.e2e.harness.raw_grpc import RawConnection, message
from tests.support import pb

MIB = 2**20
LIMIT = ("--memory-limit", "512MiB")
STALL_S = 10


def arrivals(bench: Bench) -> None:
    small = payloads.step_stats(bench.folder)
    # Messages that follow one another merge, which appends their lanes.
    large = payloads.Payloads([bench.folder / "large.pb"], 12 * small.records_per_step)
    large.files[0].write_bytes(12 * small.files[-1].read_bytes())
    streams = bench.size(200, 10)
    rows = [
        _burst(bench, small, workers=5 * streams, steps=4),
        _burst(bench, large, workers=streams, steps=1),
        _stall(bench, streams),
    ]
    print_table([f"Under {' '.join(LIMIT)}", "Peak resident memory", "Outcome"], rows)


def _burst(bench: Bench, sent: payloads.Payloads, workers: int, steps: int) -> list[str]:
    load = Load(sent, workers=workers, steps=steps, window=workers * steps)
    book = ledger.Ledger(sent.files)
    with bench.server("memory", *LIMIT) as server, ledger.start(load, server) as generator:
        try:
            elapsed_s = book.add(generator)["elapsed_s"]
            outcome = f"{book.count(pb.OUTCOME_COMMITTED):,} stored in {elapsed_s:.1f} s"
        except RuntimeError:
            outcome = "A stream was broken off"
        peak = f"{server.peak_resident_bytes() / MIB:.0f} MiB"
    size_mb = sent.files[-1].stat().st_size / 1e6
    return [f"{workers:,} streams send {steps} x {size_mb:.1f} MB at once", peak, outcome]


def _stall(bench: Bench, count: int) -> list[str]:
    part = message(bytes(4 * MIB), claimed_bytes=5 * MIB)

    def stall(address: str) -> None:
        with RawConnection(address) as connection:
            stream = connection.call("PushStream")
            connection.write(stream, part)
            connection.wait_to_be_let_go(stream)

    # The server's end lets go of those that are left.
    with ThreadPoolExecutor(count) as pool, bench.server("memory", *LIMIT) as server:
        streams = [pool.submit(stall, server.address) for _ in range(count)]
        time.sleep(STALL_S)
        let_go = sum(stream.done() for stream in streams)
        peak = f"{server.peak_resident_bytes() / MIB:.0f} MiB"
    name = f"{count} streams stop after 4 MiB of a message"
    return [name, peak, f"{let_go} let go within {STALL_S} s"]

"""What a page of ListSteps or a series costs, and that pages fit together while a run is live."""

import itertools
from datetime import timedelta

import grpc
import pytest

from tests.e2e.harness.folding import KINDS, open_store
from tests.e2e.harness.steps import (
    HOUR,
    MINUTE,
    THIS_HOUR,
    commit,
    push_request,
    refusal,
    time_of,
)
from tests.support import pb

START = THIS_HOUR - 2 * HOUR
SECOND = timedelta(seconds=1)
MIB = 1 << 20


@pytest.fixture(params=KINDS)
def store(request, start, tmp_path):
    return start(open_store(request.param, tmp_path))


def timings(numbers, period=SECOND, **source):
    steps = [{"step": n, "duration_us": 100_000, "time": START + n * period} for n in numbers]
    return pb.PushRequest(source={"model": "m", **source}, timings={"steps": steps})


def for_workers(request, count):
    for worker in range(count):
        copy = pb.PushRequest()
        copy.CopyFrom(request)
        copy.source.worker = f"w{worker:04}"
        yield copy


def trace(number, worker, delay):
    time = START + number * SECOND + delay
    return push_request("m", number, ops={"op": 900}, worker=worker, time=time)


def pages(client, selector=None, **options):
    token = ""
    while True:
        page = client.ListSteps(
            selector={"model": "m", **(selector or {})}, page_token=token, **options
        )
        yield page.steps
        if not (token := page.next_page_token):
            return


def test_a_page_of_a_thousand_workers_takes_little_memory(serve, store):
    flags = ["--memory-limit", "1GiB", "--fold-after", "1h"]
    server, client = serve(*flags, store=store.location)
    workers, steps = 1000, 1200
    commit(client, for_workers(timings(range(steps), SECOND / 10), workers))
    commit(client, [trace(0, "w0003", SECOND)])
    first = [(0, f"w{worker:04}") for worker in range(40)]
    last = [(steps - 1, f"w{workers - 1 - worker:04}") for worker in range(40)]

    for folded in (False, True):
        server.kill()
        if folded:
            store.fold()
        server.start()
        before = server.peak_resident_bytes()
        for newest_first, expected in ((False, first), (True, last)):
            listing = pages(client, page_size=20, newest_first=newest_first)
            rows = [*next(listing), *next(listing)]
            assert [(row.step, row.worker) for row in rows] == expected
            traced = [row.worker for row in rows if row.HasField("breakdown")]
            assert traced == ([] if newest_first else ["w0003"])
        rows = next(pages(client, {"workers": ["w0500"]}, page_size=20))
        assert [row.step for row in rows] == list(range(20))
        # All rows would take 150 MiB. This leaves room for the store's cache.
        assert server.peak_resident_bytes() - before < 48 * MIB


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_list_what_there_was_at_the_first(serve, store, newest_first):
    _, client = serve("--fold-after", "1ms", "--fold-steps", "1", store=store.location)
    numbers = range(0, 120, 10)
    # Their timings come later, and would move their rows to either side.
    delays = {"early": -25 * SECOND, "late": 25 * SECOND}
    commit(client, [trace(n, worker, delays[worker]) for worker in delays for n in numbers])
    commit(client, [timings(numbers, worker=worker) for worker in ("m1", "m2", "m3")])
    expected = sorted(
        (START + n * SECOND + delays.get(worker, 0 * SECOND), worker, n)
        for worker in (*delays, "m1", "m2", "m3")
        for n in numbers
    )

    rows = []
    for count, page in enumerate(pages(client, page_size=2, newest_first=newest_first)):
        rows += [(time_of(row), row.worker, row.step) for row in page]
        if count == 10:
            commit(client, [timings(numbers, worker=worker) for worker in delays])
        if count < 20:
            commit(client, [timings(numbers, worker=f"{first}{count}") for first in "az"])
            commit(client, [timings(numbers, run=f"run {count}")])
    assert rows == sorted(expected, reverse=newest_first)


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_go_on_after_a_fold_among_steps_that_look_alike(serve, store, newest_first):
    server, client = serve(store=store.location)
    for first in (0, 10):
        steps = [{"duration_us": 5, "examples": first + n} for n in range(10)]
        request = pb.PushRequest(source={"model": "m"}, time=START, timings={"steps": steps})
        commit(client, [request])
    listing = pages(client, page_size=7, newest_first=newest_first)
    rows = list(next(listing))
    assert server.stop() == 0
    store.fold()
    server.start()
    rows += itertools.chain(*listing)
    assert sorted(row.examples for row in rows) == list(range(20))


def test_a_page_is_full_behind_many_traces_that_have_timings(serve, store):
    _, client = serve(store=store.location)
    commit(client, for_workers(timings([0]), 100))
    commit(client, for_workers(trace(0, "", -MINUTE), 100))
    listing = list(pages(client, page_size=3))
    assert [len(page) for page in listing] == [3] * 33 + [1]
    rows = [(r.worker, time_of(r), r.breakdown.compute_us) for r in itertools.chain(*listing)]
    assert rows == [(f"w{worker:04}", START, 900) for worker in range(100)]


def test_a_token_that_it_did_not_give_is_refused(client):
    commit(client, [timings(range(3))])
    token = client.ListSteps(selector={"model": "m"}, page_size=1).next_page_token
    for bad in (token[:-2], "1.2", "?"):
        assert "page_token" in refusal(
            grpc.StatusCode.INVALID_ARGUMENT,
            client.ListSteps,
            selector={"model": "m"},
            page_token=bad,
        )


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_series_of_many_workers_keep_only_their_points(serve, store):
    server, client = serve(store=store.location)
    workers, minutes = 500, 120
    request = timings(range(minutes), MINUTE)
    for timing in request.timings.steps:
        timing.examples = 32
    commit(client, for_workers(request, workers))
    assert server.stop() == 0
    store.fold()
    server.start()
    before = server.peak_resident_bytes()
    reply = client.GetTimeSeries(
        selector={"model": "m"}, metric=pb.METRIC_THROUGHPUT, per_worker=True
    )
    values = [point.value for series in reply.series for point in series.points]
    assert values == pytest.approx([320] * workers * minutes)
    # A summary for each point would take 60 MiB.
    assert server.peak_resident_bytes() - before < 48 * MIB

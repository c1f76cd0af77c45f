"""No query of many runs takes the server past its memory limit."""

import gzip

import grpc
import pytest

from tests.e2e.harness.steps import refusal
from tests.support import big_trace, fleet, pb
from tests.support.database import Postgres

MIB = 1 << 20
LIMIT_MIB = 256
LIMIT = ("--memory-limit", f"{LIMIT_MIB}MiB")
RUNS = 300
OPS = 2000


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, start, tmp_path):
    if request.param == "sqlite":
        return tmp_path
    return start(Postgres(tmp_path / "database", "-c", "fsync=off")).url


@pytest.mark.parametrize("own_names", [False, True])
def test_queries_of_many_runs_that_wait_to_be_folded(serve, store, own_names):
    server, client = serve(*LIMIT, "--fold-after", "1h", store=store)
    fleet.store_all(client, fleet.short_runs("m", RUNS, OPS, own_names))
    selector = {"model": "m"}
    summary = client.GetSummary(selector=selector)
    assert summary.steps == RUNS * fleet.STEPS_PER_RUN
    # Each ten ops last for 1 + 2 + ... + 10 us.
    assert summary.host_time_per_step_us == OPS // 10 * 55
    client.GetOpTable(selector=selector, group_by=pb.GROUP_BY_WORKER, page_size=10)
    client.GetFindings(selector=selector)
    name = "000007/layer_9/MatMul" if own_names else "layer_9/MatMul"
    client.GetTimeSeries(selector=selector, metric=pb.METRIC_OP_TIME, ops=[name])
    assert server.peak_resident_bytes() < 1.25 * LIMIT_MIB * MIB
    # The last fold is of no interest.
    server.kill()


def test_a_trace_that_cannot_fit_is_refused_before_it_is_unpacked(serve):
    server, client = serve(*LIMIT)

    def push(mib):
        text = b"".join(big_trace.pieces(big_trace.copies_for(mib * MIB)))
        trace = {"data": gzip.compress(text, compresslevel=1)}
        return client.Push(source={"model": "m"}, trace=trace)

    assert "(--memory-limit)" in refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, push, 200)
    assert push(30).outcome == pb.OUTCOME_COMMITTED
    assert server.peak_resident_bytes() < LIMIT_MIB * MIB

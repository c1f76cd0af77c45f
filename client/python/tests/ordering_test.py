"""What the order of a pusher's requests, and their times, must survive."""

import gzip
import time
import types
from datetime import datetime, timezone

import pytest

import stepscope
from harness import ROOT, steps
from stepscope import _protos, _pusher, _relay, _sender

YEAR_S = 365 * 86_400


@pytest.fixture
def clock(monkeypatch):
    """The sender's wall clock is off by `clock.error_s`."""
    clock = types.SimpleNamespace(error_s=0, monotonic=time.monotonic)
    clock.time_ns = lambda: time.time_ns() + clock.error_s * 10**9
    for module in (_pusher, _sender):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize("bad_step", [0, 2])
@pytest.mark.parametrize("error_s", [1800, YEAR_S])
@pytest.mark.parametrize("kind", ["trace", "timing"])
def test_a_bad_reading_touches_only_its_own_step(
    make_pusher, client, model, clock, kind, error_s, bad_step
):
    pusher = make_pusher()
    for step in range(6):
        clock.error_s = error_s if step == bad_step else 0
        if kind == "trace":
            pusher.push_steps(steps(a=1), step)
        else:
            pusher.push_timing(step, 0.1)
    assert pusher.flush(60)
    now = datetime.now(timezone.utc)
    stored = [row.step for row in client.steps(model).steps if row.time <= now]
    assert stored == [step for step in range(6) if step != bad_step]


def test_steps_keep_their_order_when_the_clock_is_set_back(make_pusher, client, model, clock):
    pusher = make_pusher()
    for index, step in enumerate([3, 2, 1]):
        clock.error_s = -10 * index
        pusher.push_steps(steps(a=1), step)
    assert pusher.flush(60)
    assert [row.step for row in client.steps(model).steps] == [3, 2, 1]


def matmul():
    """A step whose FLOPs need the graph, that graph, and those FLOPs."""
    shapes = {"a": (4, 8), "b": (8, 16), "product": (4, 16)}
    records = [
        {
            "node_name": name,
            "all_start_micros": 10**15 + 10 * index,
            "all_end_rel_micros": 10,
            "output": [
                {"tensor_description": {"dtype": 1, "shape": {"dim": [{"size": n} for n in dims]}}}
            ],
        }
        for index, (name, dims) in enumerate(shapes.items())
    ]
    stats = _protos.message("StepStats")(dev_stats=[{"device": "/cpu:0", "node_stats": records}])
    nodes = [{"name": name, "op": "Placeholder"} for name in "ab"]
    nodes.append({"name": "product", "op": "MatMul", "input": ["a", "b"]})
    return stats, _protos.message("GraphDef")(node=nodes), 2 * 4 * 8 * 16


def flops(client, model):
    return sum(row.flops or 0 for row in client.op_table(model).rows)


@pytest.mark.parametrize("way", ["graph", "partition_graphs", "function_graphs"])
def test_no_step_overtakes_a_graph(make_pusher, client, model, monkeypatch, way):
    stats, graph, step_flops = matmul()
    call, turned_back = _relay.Relay.call, []

    def turn_back_the_graph_twice(relay, calls):
        if b"MatMul" in calls[0][1] and len(turned_back) < 2:
            turned_back.append(calls[0])
            return [_relay.Reply("UNAVAILABLE", b"retry"), *call(relay, calls[1:])]
        return call(relay, calls)

    monkeypatch.setattr(_relay.Relay, "call", turn_back_the_graph_twice)
    pusher = make_pusher()
    if way == "graph":
        pusher.set_graph(graph)
        pusher.push(stats)
    else:
        graphs = [graph] if way == "partition_graphs" else [{"partition_graphs": [graph]}]
        pusher.push(_protos.message("RunMetadata")(step_stats=stats, **{way: graphs}))
    for _ in range(9):
        pusher.push(stats)
    assert pusher.flush(60)
    assert (len(turned_back), flops(client, model)) == (2, 10 * step_flops)


def test_a_full_queue_still_takes_a_graph_and_a_device(own_server, model):
    graph = gzip.decompress((ROOT / "tests/testdata/mlp/graph.pb.gz").read_bytes())
    own_server.kill()
    with stepscope.Pusher(model, server=own_server.address, max_queued_bytes=1) as pusher:
        assert [pusher.push_steps(steps(a=1)) for _ in range(2)] == [True, False]
        assert [pusher.set_graph(graph) for _ in range(2)] == [True, False]
        assert pusher.set_device(type="CPU")
        own_server.start()
        assert pusher.flush(60)
    with stepscope.Client(own_server.address) as client:
        nodes = _protos.message("GraphDef").FromString(graph).node
        assert client.summary(model).ops_defined == len(nodes)

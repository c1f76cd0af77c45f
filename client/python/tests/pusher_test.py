import gc
import gzip
import pickle
import threading

import pytest

import stepscope
from harness import ROOT, kineto, steps, wait_until
from stepscope import _protos, _relay, _sender


def recorded(name):
    return gzip.decompress((ROOT / "tests/testdata/mlp" / name).read_bytes())


def test_run_metadata_goes_as_bytes_or_as_a_message(make_pusher, client, model):
    data = recorded("step-001.run_metadata.pb.gz")
    message = _protos.message("RunMetadata").FromString(data)
    graph = recorded("graph.pb.gz")
    pusher = make_pusher()
    assert pusher.set_graph(graph)
    for step, payload in enumerate((data, message, message.step_stats)):
        assert pusher.push(payload, step)
    assert pusher.flush(60)

    assert pusher.stats == stepscope.Stats(committed=4)
    records = sum(len(device.node_stats) for device in message.step_stats.dev_stats)
    assert sum(row.occurrences for row in client.op_table(model).rows) == 3 * records
    nodes = len(_protos.message("GraphDef").FromString(graph).node)
    assert client.summary(model).ops_defined == nodes
    assert [row.step for row in client.steps(model).steps] == [0, 1, 2]


def test_timings_labels_and_the_device_arrive(make_pusher, client, model):
    pusher = make_pusher(run="r", worker="w", labels={"batch": 32})
    pusher.set_device(type="CPU", peak_gflops_per_second=50)
    for step in range(5000):
        pusher.push_timing(step, 0.002, examples=32)
    assert pusher.flush(60)

    summary = client.summary(model)
    assert (summary.timed_steps, summary.step_time.avg_us) == (5000, 2000)
    assert summary.examples_per_second == pytest.approx(16_000)
    [worker] = client.workers(model)
    assert (worker.run, worker.name, worker.labels["batch"]) == ("r", "w", "32")
    assert worker.device.peak_gflops_per_second == 50


def test_timings_leave_without_a_flush(make_pusher, monkeypatch):
    monkeypatch.setattr(_sender, "_TIMINGS_DELAY_S", 0.05)
    pusher = make_pusher()
    for step in range(2):
        pusher.push_timing(step, 0.1)
        wait_until(lambda step=step: pusher.stats.committed == step + 1, "the timing")


def test_timings_do_not_wait_behind_a_trace(make_pusher, monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(_relay.Relay, "shrink", lambda *_: go_on.wait(60) and None)
    pusher = make_pusher()
    pusher.push_trace(kineto(3) + b" " * 2_000_000)
    pusher.push_timing(3, 0.1)
    wait_until(lambda: pusher.stats == stepscope.Stats(pending=1, committed=1), "the timing")
    go_on.set()


def test_a_trace_larger_than_a_request_is_compressed_to_fit(own_server, model):
    with stepscope.Pusher(model, server=own_server.address) as pusher:
        pusher.push_trace(kineto(3) + b" " * 5_000_000, input_wait_s=0.001)
        assert pusher.flush(60)
    assert pusher.stats == stepscope.Stats(committed=1)
    with stepscope.Client(own_server.address) as client:
        [step] = client.steps(model).steps
    assert (step.step, step.duration_us, step.breakdown.input_us) == (3, 1100, 1000)


def test_threads_share_a_pusher(make_pusher, client, model):
    pusher = make_pusher()

    def push():
        for step in range(50):
            pusher.push_steps(steps(a=1))
            pusher.push_timing(step, 0.1)

    threads = [threading.Thread(target=push) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pusher.flush(60)
    summary = client.summary(model)
    assert (summary.steps, summary.timed_steps, pusher.stats.committed) == (200, 200, 400)


def test_a_lost_acknowledgement_counts_once(make_pusher, client, model, monkeypatch):
    call = _relay.Relay.call
    sent = set()

    def lose_first_replies(relay, calls):
        lost = _relay.Reply("UNAVAILABLE", b"lost")
        replies = [r if c in sent else lost for c, r in zip(calls, call(relay, calls), strict=True)]
        sent.update(calls)
        return replies

    monkeypatch.setattr(_relay.Relay, "call", lose_first_replies)
    pusher = make_pusher()
    for step in range(20):
        pusher.push_steps(steps(a=1))
        pusher.push_timing(step, 0.1)
    assert pusher.flush(60)
    summary = client.summary(model)
    assert (summary.steps, summary.timed_steps) == (20, 20)


def test_steps_count_once_through_crashes(own_server, model):
    with stepscope.Pusher(model, server=own_server.address) as pusher:
        for crash in range(3):
            for _ in range(200):
                pusher.push_steps(steps(a=1))
            wait_until(lambda crash=crash: pusher.stats.committed > 200 * crash, "progress")
            if crash == 1:
                pusher._sender.relay.process.kill()
            else:
                own_server.kill()
                own_server.start()
        assert pusher.flush(60)
    with stepscope.Client(own_server.address) as client:
        assert client.summary(model).steps == pusher.stats.committed == 600


def test_a_dead_server_costs_one_warning_and_a_count(own_server, model, warnings):
    own_server.kill()
    with stepscope.Pusher(model, server=own_server.address, max_queued_bytes=1000) as pusher:
        assert pusher.push_trace(b"x" * 400)
        wait_until(warnings, "the warning")
        assert [pusher.push_trace(b"x" * 400) for _ in range(3)] == [True, False, False]
        assert not pusher.flush(0.3)
        assert (pusher.stats.pending, pusher.stats.dropped) == (2, 2)
    assert (pusher.stats.pending, pusher.stats.dropped) == (0, 4)
    [warning] = warnings()
    assert own_server.address in warning


def test_a_frozen_server_fills_the_queues_and_then_gets_them(own_server, model, monkeypatch):
    monkeypatch.setattr(_sender, "MAX_QUEUED_REQUESTS", 10)
    monkeypatch.setattr(_sender, "MAX_QUEUED_TIMINGS", 100)
    with stepscope.Pusher(model, server=own_server.address) as pusher:
        pusher.push_steps(steps(a=1))
        assert pusher.flush(60)
        own_server.freeze()
        assert sum(pusher.push_steps(steps(a=1)) for _ in range(30)) == 10
        timings = sum(pusher.push_timing(step, 0.1) for step in range(1000))
        assert 100 <= timings <= 200
        own_server.thaw()
        assert pusher.flush(60)
    assert pusher.stats.committed == 11 + timings
    assert pusher.stats.dropped == 20 + 1000 - timings


@pytest.mark.parametrize("size", [10, 1_500_000, 9_000_000])
def test_a_rejected_push_holds_up_no_other(own_server, model, warnings, size):
    with stepscope.Pusher(model, server=own_server.address) as pusher:
        for _ in range(2):
            pusher.push(b"\xff" * size)
            pusher.push_steps(steps(a=1))
        assert pusher.flush(60)
    assert (pusher.stats.rejected, pusher.stats.committed) == (2, 2)
    [warning] = warnings()
    assert "rejected" in warning


def test_malformed_pushes_are_counted_and_never_raise(make_pusher, client, model, warnings):
    pusher = make_pusher()
    results = [
        pusher.push("trace.pb"),
        pusher.push(None),
        pusher.push(b"", step=2**70),
        pusher.push_trace(b"", input_wait_s="long"),
        pusher.push_steps({"colour": 1}),
        pusher.set_device(colour=1),
        pusher.push_timing(None, 1),
        pusher.push_timing(1, float("nan")),
        pusher.push_timing(1, -1),
        pusher.push_timing(1, 1, examples=-1),
    ]
    assert not any(results)
    assert pusher.push_timing(1, 1)
    assert pusher.flush(60)
    assert (pusher.stats.rejected, client.summary(model).timed_steps) == (len(results), 1)
    assert warnings() == [
        "stepscope: a push is malformed: expected bytes or a protobuf message, not str"
    ]


@pytest.mark.parametrize(
    "options", [{"model": ""}, {"model": 3}, {"model": "m", "flush_timeout_s": -1}]
)
def test_bad_options_are_refused_before_the_loop(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        stepscope.Pusher(**options)


def test_a_closed_pusher_leaves_nothing_running(make_pusher):
    pusher = make_pusher()
    pusher.push_timing(0, 0.1)
    assert pusher.flush(60)
    threads, relay = pusher._sender.threads, pusher._sender.relay.process
    pusher.close()
    wait_until(
        lambda: not any(each.is_alive() for each in threads) and relay.returncode is not None,
        "the end",
    )
    assert not pusher.push_timing(1, 0.1)
    assert (pusher.stats.committed, pusher.stats.dropped) == (1, 1)


def test_a_forgotten_pusher_delivers_and_ends(server, client, model):
    pusher = stepscope.Pusher(model, server=server.address, flush_timeout_s=60)
    pusher.push_timing(0, 0.1)
    threads = pusher._sender.threads
    del pusher
    gc.collect()
    wait_until(lambda: not any(each.is_alive() for each in threads), "the end")
    assert client.summary(model).timed_steps == 1


def test_a_pickled_pusher_has_a_stream_of_its_own(make_pusher, client, model):
    pusher = make_pusher()
    pusher.push_steps(steps(a=1))
    with pickle.loads(pickle.dumps(pusher)) as copy:
        copy.push_steps(steps(a=1))
        assert copy.flush(60) and pusher.flush(60)
    assert client.summary(model).steps == 2

import contextlib
import json
import random
from datetime import datetime, timedelta, timezone

import pytest

import stepscope
from harness import kineto, steps
from stepscope import _client, replies


@pytest.fixture
def pushed(make_pusher, model):
    """Two workers, each with two steps of three ops."""
    for worker in ("a", "b"):
        pusher = make_pusher(run="r", worker=worker, labels={"name": worker})
        for step in range(2):
            pusher.push_steps(steps(mul=300, add=200, neg=100), step)
        assert pusher.flush(60)
    return model


def test_rows_are_typed(client, pushed):
    table = client.op_table(pushed, side="host", exclude_idle=True)
    assert table.steps == 4
    assert [(row.name, row.self_time_us) for row in table.rows] == [
        ("mul", 1200),
        ("add", 800),
        ("neg", 400),
    ]
    row = table.rows[0]
    assert isinstance(row, replies.OpRow)
    assert (row.side, row.kind, row.occurrences, row.flops) == ("host", "compute", 4, None)
    assert row.self_time_fraction == pytest.approx(0.5)


def test_pages_are_followed_up_to_the_limit(client, pushed, monkeypatch):
    whole = client.op_table(pushed, sort_by="name")
    monkeypatch.setattr(_client, "_MAX_PAGE_ROWS", 2)
    assert client.op_table(pushed, sort_by="name") == whole
    assert client.op_table(pushed, sort_by="name", limit=3).rows == whole.rows[:3]
    assert len(client.steps(pushed).steps) == 4


def test_a_table_is_read_again_if_the_server_loses_it_between_pages(own_server, monkeypatch):
    def push(**durations_us):
        with stepscope.Pusher("m", server=own_server.address) as pusher:
            pusher.push_steps(steps(**durations_us))
            assert pusher.flush(60)

    push(a=30, b=20, c=10)
    monkeypatch.setattr(_client, "_MAX_PAGE_ROWS", 2)
    with stepscope.Client(own_server.address) as client:
        call, tokens = client.call, []

        def restart_before_the_second_page(rpc, **fields):
            tokens.append(fields["page_token"])
            if len(tokens) == 2:
                own_server.kill()
                own_server.start()
                push(c=100)
                # Its channel may learn only by a call that the old connection is gone.
                with contextlib.suppress(stepscope.QueryError):
                    call("ListModels")
            return call(rpc, **fields)

        monkeypatch.setattr(client, "call", restart_before_the_second_page)
        rows = client.op_table("m", exclude_idle=True).rows
    assert [row.name for row in rows] == ["c", "a", "b"]


def test_selections(client, pushed):
    assert client.summary(pushed, workers=["a"]).steps == 2
    assert client.summary(pushed, labels={"name": "b"}, skip_warmup=True).steps == 1
    first = client.steps(pushed, limit=1).steps[0].time
    assert abs(datetime.now(timezone.utc) - first) < timedelta(minutes=10)
    later = first + timedelta(microseconds=1)
    assert len(client.steps(pushed, start_time=later).steps) == 3
    assert len(client.steps(pushed, end_time=later.astimezone().replace(tzinfo=None)).steps) == 1


def test_the_other_views(client, pushed):
    assert pushed in [info.name for info in client.models()]
    assert [(run.name, run.workers) for run in client.runs(pushed)] == [("r", 2)]
    assert [worker.worker for worker in client.op(pushed, "add").sides[0].workers] == ["a", "b"]
    assert client.kernel_table(pushed).steps == client.tensor_sizes(pushed).steps == 4
    assert isinstance(client.outputs(pushed), replies.ListOutputsResponse)
    [series] = client.time_series(pushed, ops=["add"], resolution="day").series
    assert series.points[0].value == 200
    assert client.tf_stats(pushed).without_idle.tf_stats_record[0].op_name == "mul"
    assert "mul" in client.report(pushed).text
    assert client.call("DeleteRun", model=pushed, run="r").steps == 4


def push_run(pusher, lengths):
    """A step for each of `lengths`, the time of its op `mul`, with 1% of noise."""
    noise = random.Random(0)
    for step, mul_us in enumerate(lengths):
        ops = {"mul": mul_us * noise.gauss(1, 0.01), "add": 1000 * noise.gauss(1, 0.01)}
        pusher.push_steps(steps(**ops), step)
    assert pusher.flush(60)


def test_compare(make_pusher, client, model):
    push_run(make_pusher(run="old"), [1000] * 40)
    push_run(make_pusher(run="new"), [1500] * 40)
    reply = client.compare(model, "old", run="new", fail_above=0.05)
    assert (reply.rows[0].name, reply.rows[0].self_time.verdict) == ("mul", "increased")
    assert reply.step_time.relative_change == pytest.approx(0.25, abs=0.01)
    assert reply.gate.result == "failed"
    assert client.compare(model, {"run": "old"}, run="new", fail_above=0.05) == reply
    with pytest.raises(TypeError, match="needs run"):
        client.compare(model, "old")


def test_the_base_takes_the_run_and_workers_that_it_does_not_name(make_pusher, client, model):
    for run, worker, count in (("old", "a", 3), ("old", "b", 5), ("new", "a", 9), ("new", "b", 17)):
        push_run(make_pusher(run=run, worker=worker), [1000] * count)

    def base_steps(base=None, **more):
        return client.compare(model, base, run="new", workers=["a"], **more).base_steps.steps

    # Each worker's first step is warm-up.
    assert base_steps("old") == 2
    assert base_steps({"workers": ["b"]}) == 16
    assert base_steps(base_model=model) == 2 + 8
    with pytest.raises(TypeError, match="needs a base"):
        base_steps()


@pytest.mark.parametrize("address", ["localhost", "localhost:70000", "http://localhost:7420"])
def test_the_server_is_a_host_and_a_port(address):
    with pytest.raises(ValueError, match="should be HOST:PORT"):
        stepscope.Client(address)


def test_stragglers_and_findings(make_pusher, client, model):
    for worker, mul_us in (("a", 1000), ("b", 2000), ("c", 1000)):
        push_run(make_pusher(worker=worker), [mul_us] * 40)
    [straggler] = client.stragglers(model).stragglers
    assert (straggler.worker, straggler.slowdown) == ("b", pytest.approx(0.5, abs=0.02))
    assert client.stragglers(model, min_slowdown=0.9).stragglers == []
    assert ("straggler", "b") in [(f.kind, f.worker) for f in client.findings(model).findings]


def test_shifts(make_pusher, client, model):
    push_run(make_pusher(), [1000] * 100 + [2000] * 100)
    assert [shift.step for shift in client.shifts(model).shifts] == [100]


def test_errors_name_their_cause(client, pushed, own_server):
    with pytest.raises(stepscope.QueryError, match="nonesuch") as raised:
        client.summary("nonesuch")
    assert raised.value.code == "NOT_FOUND"
    with pytest.raises(ValueError, match=r"side must be one of \['host', 'device'\]"):
        client.op_table(pushed, side="gpu")
    with pytest.raises(TypeError, match="workers cannot be a string"):
        client.summary(pushed, workers="a")
    with pytest.raises(TypeError, match="'worker'"):
        client.summary(pushed, worker="a")
    own_server.kill()
    with (
        stepscope.Client(own_server.address) as dead,
        pytest.raises(stepscope.QueryError) as raised,
    ):
        dead.models()
    assert raised.value.code == "UNAVAILABLE"


def test_status_tells_attempts_apart(server, client, model):
    options = {"server": server.address, "run": "r", "overhead": 0, "flush_timeout_s": 60}
    with contextlib.suppress(ValueError), stepscope.Profiler(model, **options) as profiler:
        for step in range(3):
            with profiler.step():
                int("bad" if step == 2 else "1")
    with stepscope.Profiler(model, **options) as profiler, profiler.step():
        pass
    newest, first = client.status(model), client.status(model, run="r", attempt=1)
    assert (newest.run, newest.attempt, newest.state) == ("r", 2, "finished")
    [worker] = first.workers
    assert (first.state, worker.state, worker.step) == ("failed", "failed", 2)
    assert worker.exception.startswith("ValueError: invalid literal")
    assert [incident.kind for incident in first.incidents] == ["stopped_worker"]
    assert first.stacks[0].threads[0].frames[0].file == "client_test.py"


def test_collectives_name_the_worker_that_comes_last(make_pusher, client, model):
    pushers = [make_pusher(run="r", worker=f"rank-{rank}") for rank in range(3)]
    for step in range(4):
        for rank, duration_us in enumerate((700, 700, 100)):
            trace = json.loads(kineto(step))
            marker, op = trace["traceEvents"]
            marker["dur"] = 1000
            op.update(cat="user_annotation", name="gloo:all_reduce", tid=2)
            op.update(ts=1e9 + 900 - duration_us, dur=duration_us)
            op["args"] = {"Input Dims": [[1000]], "Input type": ["float"]}
            trace["distributedInfo"] = {"backend": "gloo", "rank": rank, "world_size": 3}
            pushers[rank].push_trace(json.dumps(trace).encode())
    assert all(pusher.flush(60) for pusher in pushers)
    [row] = client.collectives(model, run="r").rows
    assert (row.kind, row.bytes, row.last_worker) == ("all_reduce", 4000, "rank-2")
    assert (row.transfer_us, row.waiting_us) == pytest.approx((100, 400))

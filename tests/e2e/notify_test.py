"""`--notify`, against a webhook on loopback."""

import signal
import time

import pytest

from tests.e2e.harness.heartbeats import Job, Webhook, dump
from tests.e2e.harness.programs import start_up_error
from tests.e2e.harness.steps import commit
from tests.support import pb
from tests.support.database import Postgres
from tests.support.process import wait_until


@pytest.fixture
def webhook(start):
    return start(Webhook())


def hang(job):
    job.each(job.wait, but=[2])
    job.stall(2, "read_shard data.py 41", recorder_dumps=[dump()])


def told(webhook, client):
    """All that was sent before an event that comes now."""
    marker = Job(client, f"marker-{len(webhook.events)}", ranks=1)
    marker.end(0, "failed", ago_s=1)
    wait_until(lambda: any(e["model"] == marker.model for e in webhook.events), "the marker")
    events = [event for event in webhook.events if not event["model"].startswith("marker")]
    return sorted((event["run"], event["event"], event.get("worker")) for event in events)


def timings(model, run, durations_s):
    """Steps that end now."""
    end_s = time.time() - sum(durations_s)
    steps = []
    for number, duration_s in enumerate(durations_s):
        end_s += duration_s
        end = {"seconds": int(end_s), "nanos": int(end_s % 1 * 1e9)}
        steps.append({"step": number, "duration_us": 1e6 * duration_s, "time": end})
    return pb.PushRequest(source={"model": model, "run": run}, timings={"steps": steps})


def test_each_event_is_told_once_by_two_replicas_and_after_restarts(serve, webhook, tmp_path):
    with Postgres(tmp_path) as database:
        flags = ("--notify", webhook.url)
        (one, first), (two, second) = (serve(*flags, store=database.url) for _ in "12")
        hung, failed, lessened, finished, stopped = (
            Job([first, second][i % 2], "m", run=run)
            for i, run in enumerate(["hung", "failed", "less", "done", "stopped"])
        )
        hang(hung)
        failed.end(1, "failed", exception="ValueError: <!channel> & co", ago_s=5)
        failed.each(failed.lose_peer, but=[1])
        lessened.each(lessened.beat, but=[3], steps=200)
        lessened.end(3, "killed", ago_s=30)
        finished.each(finished.end, "finished")
        stopped.each(stopped.end, "killed", signal=signal.SIGINT, ago_s=5)
        commit(first, [timings("m", "slower", [0.2] * 300 + [0.3] * 100)])
        commit(first, [timings("m", "eased", [0.2] * 300 + [0.4] * 50 + [0.36] * 20)])
        # Its second slowdown is 9 s old, and a notice now would leave that one untold.
        commit(first, [timings("m", "sliding", [0.2] * 300 + [0.3] * 100 + [0.45] * 20)])
        commit(first, [timings("m", "steady", [0.2] * 300 + [0.1] * 20 + [0.2] * 300)])
        expected = [
            ("eased", "slowdown", None),
            ("failed", "failure", "rank-1"),
            ("hung", "hang", "rank-2"),
            ("less", "lost_worker", "rank-3"),
            ("slower", "slowdown", None),
        ]
        wait_until(lambda: len(webhook.events) >= len(expected), "the events")
        assert told(webhook, first) == expected
        texts = {event["run"]: event["text"] for event in webhook.events}
        assert "m, run hung: The run is hung. rank-2 has been in `read_shard`" in texts["hung"]
        assert "ValueError: &lt;!channel&gt; &amp; co" in texts["failed"]

        # The end of a job that hung is no further event.
        hung.each(hung.end, "killed", signal=signal.SIGKILL, ago_s=5)
        assert (one.stop(), two.stop()) == (0, 0)
        _, client = serve(*flags, store=database.url)
        assert told(webhook, client) == expected


def test_a_webhook_that_stalls_holds_nothing_up_and_loses_nothing(serve, webhook, tmp_path):
    webhook.may_answer.clear()
    webhook.status = 503
    server, client = serve("--notify", webhook.url, store=tmp_path / "data")
    job = Job(client, "m")
    hang(job)
    wait_until(lambda: webhook.tries, "the first try")
    job.each(job.beat, steps=101)
    assert job.status().state == pb.RUN_STATE_RUNNING
    webhook.may_answer.set()
    wait_until(lambda: "will be sent again" in server.logs, "the failure to be logged")
    assert server.stop() == 0
    assert "secret" not in server.logs

    webhook.status = 200
    _, client = serve("--notify", webhook.url, store=tmp_path / "data")
    wait_until(lambda: webhook.events, "the next try")
    assert told(webhook, client) == [("job", "hang", "rank-2")]


def test_the_url_must_be_one():
    assert "an http or https URL" in start_up_error("--notify", "ftp://127.0.0.1/x")

"""The server's part in a capture, with workers that follow ingest.proto by hand."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import START
from tests.e2e.harness.programs import error_line
from tests.e2e.harness.steps import commit, push_request, refusal
from tests.support import pb
from tests.support.access import Tokens
from tests.support.client import Client
from tests.support.database import Postgres
from tests.support.process import wait_until


class Worker:
    def __init__(self, client, model, name):
        self.client = client
        self.source = {"model": model, "run": "job", "worker": name, "start_time": START}
        self.time()
        self.trace(0)

    def time(self, **answer):
        """Sends a timing, and gives the command that comes back, if any."""
        timings = {"steps": [{"duration_us": 1000}], "capture": answer or None}
        ack = self.client.Push(source=self.source, timings=timings)
        return ack.capture if ack.HasField("capture") else None

    def trace(self, number, capture_id=0):
        stats = push_request("", ops={"a": 1000}).step_stats
        self.client.Push(source=self.source, step=number, step_stats=stats, capture_id=capture_id)


def test_any_replica_takes_passes_on_and_reports_a_capture(serve, model, tmp_path):
    with Postgres(tmp_path) as database:
        (one, first), (two, second) = (serve("--fold-steps", "1", store=database.url) for _ in "12")
        workers = [Worker(first, model, "rank-0"), Worker(second, model, "rank-1")]
        assert workers[0].time() is None
        asked = second.RequestCapture(model=model, steps=2, stack=True)
        assert (asked.run, asked.done) == ("job", False)
        assert first.RequestCapture(model=model, steps=2, stack=True).capture_id == asked.capture_id
        assert "under way" in refusal(
            grpc.StatusCode.FAILED_PRECONDITION, first.RequestCapture, model=model
        )

        command = workers[0].time()
        assert (command.steps, command.stack, command.HasField("first_index")) == (2, True, False)
        assert workers[1].time(id=command.id, steps=2, first_index=40).first_index == 40
        assert workers[0].time(id=command.id, steps=2, first_index=38).first_index == 40
        for worker in workers:
            assert not first.RequestCapture(model=model, capture_id=command.id).done
            for number in (40, 41):
                worker.trace(number, command.id)
            assert worker.time() is None
        reply = first.RequestCapture(model=model, capture_id=command.id)
        assert (reply.done, reply.steps) == (True, [40, 41])

        for number in range(42, 80):
            workers[number % 2].trace(number)
        wait_until(lambda: database.sql("SELECT COUNT(*) FROM backlogs").strip() == "0", "a fold")
        steps = second.ListKeptSteps(selector={"model": model}).steps
        captured = [(s.step, len(s.workers)) for s in steps if pb.KEPT_REASON_CAPTURED in s.reasons]
        assert captured == [(40, 2), (41, 2)]
        one.stop()
        two.stop()


def test_the_command_waits_and_tells_of_a_refusal(client, cli, model):
    willing, unwilling = Worker(client, model, "rank-0"), Worker(client, model, "rank-1")
    with ThreadPoolExecutor() as pool:
        for granted, status, words in [
            (1, 0, "Stored step 7 of run job, from 1 of 2"),
            (0, 1, "No step"),
        ]:
            result = pool.submit(cli.run, "capture", model)
            wait_until(willing.time, "the command")
            capture_id = willing.time().id
            assert unwilling.time(id=capture_id, steps=0, reason="captures are off") is None
            assert not result.done()
            willing.time(id=capture_id, steps=granted, first_index=7)
            if granted:
                willing.trace(7, capture_id)
            assert result.result().returncode == status
            assert words in result.result().stdout
            assert "Worker rank-1: captures are off." in result.result().stdout


def test_only_a_running_job_can_be_captured(client, cli, model):
    commit(client, [push_request(model)])
    assert "needs a job that is training" in error_line(cli.run("capture", model))
    assert "at most 32" in error_line(cli.run("capture", model, "--steps", 33))


def test_a_capture_needs_its_scope_its_model_and_a_post(serve, start, tmp_path):
    tokens = Tokens(tmp_path / "tokens")
    others, capture = tokens.add("others", "push,read,admin"), tokens.add("ops", "capture", "mine")
    server, _ = serve("--tokens", tokens.path)
    pusher = start(Client(server.address, others))
    worker = Worker(pusher, "mine", "rank-0")
    Worker(pusher, "theirs", "rank-0")
    denied = grpc.StatusCode.PERMISSION_DENIED
    assert "capture" in refusal(denied, pusher.RequestCapture, model="mine")
    refusal(denied, start(Client(server.address, capture)).RequestCapture, model="theirs")
    http = Http(server, capture)
    assert "POST" in http.get("/api/v1/RequestCapture?model=mine").error(400, "INVALID_ARGUMENT")
    http.query("GetSummary", "mine").error(403, "PERMISSION_DENIED")
    assert worker.time() is None

    assert http.post("RequestCapture", {"model": "mine"}).json()["run"] == "job"
    assert worker.time().steps == 1

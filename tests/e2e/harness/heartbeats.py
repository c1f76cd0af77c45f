"""Workers that follow heartbeat.proto by hand, and a webhook that keeps what it is sent."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import pb

LIMIT_S = 10
_UPTIMES = itertools.count(1)


def frames(*places):
    """Each is `function file line`, the innermost first. A library's file starts with `_`."""
    return [
        {"function": function, "file": file, "line": int(line), "is_library": file[0] == "_"}
        for function, file, line in map(str.split, places)
    ]


IN_BACKWARD = ("_engine_run _graph.py 9", "main train.py 30")


def dump(*entries, members=()):
    """A Flight Recorder's JSON. Each entry is a name, a sequence, and perhaps a group and sizes."""

    def entry(name, sequence, group="dp", sizes=(8,)):
        return {
            "process_group": [f"id-{group}", group],
            "collective_seq_id": sequence,
            "profiling_name": f"gloo:{name}",
            "input_sizes": [sizes],
            "input_dtypes": ["Float"],
            "state": "scheduled",
            "retired": False,
        }

    finished = {**entry("broadcast", 1), "retired": True}
    groups = {"id-dp": {"ranks": str(list(members))}}
    listed = [finished, *(entry(*each) for each in entries)]
    return json.dumps({"pg_config": groups, "entries": listed}).encode()


class Job:
    """One launch. Its ranks have ended 100 steps, 38 s ago."""

    def __init__(self, client, model, ranks=4, run="job", period_s=60):
        self.client, self.model, self.run, self.period_s = client, model, run, period_s
        self.ranks = range(ranks)
        self.start_ns = time.time_ns()
        self.each(self.beat, age_s=38)

    def each(self, act, *arguments, but=(), **options):
        for rank in self.ranks:
            if rank not in but:
                act(rank, *arguments, **options)

    def request(self, rank, steps=100, age_s=0, **fields):
        source = {"model": self.model, "run": self.run, "worker": f"rank-{rank}"}
        source["start_time"] = {"seconds": self.start_ns // 10**9, "nanos": self.start_ns % 10**9}
        heartbeat = {"uptime_us": next(_UPTIMES), "period_us": 1e6 * self.period_s, "steps": steps}
        heartbeat |= {"step": steps, "age_us": 1e6 * age_s, **fields}
        return pb.PushRequest(source=source, timings={"heartbeat": heartbeat})

    def beat(self, rank, **fields):
        self.client.call("Push", self.request(rank, **fields))

    def stall(self, rank, *places, still_s=38, limit_s=LIMIT_S, phase="", steps=100, **stall):
        stall |= {"still_us": 1e6 * still_s, "limit_us": 1e6 * limit_s}
        stall["threads"] = [{"name": "MainThread", "frames": frames(*places)}]
        self.beat(rank, steps=steps, age_s=38, phase=phase, stall=stall)

    def wait(self, rank, *entries, **options):
        dumps = [dump(*entries or [("all_reduce", 1204)])]
        self.stall(rank, *IN_BACKWARD, recorder_dumps=dumps, **options)

    def end(self, rank, state, *places, ago_s=0, steps=100, **ending):
        ending |= {"state": f"RUN_STATE_{state.upper()}", "age_us": 1e6 * ago_s}
        self.beat(rank, steps=steps, age_s=38, ending={**ending, "frames": frames(*places)})

    def lose_peer(self, rank, **options):
        error = "RuntimeError: Connection closed by peer"
        self.end(rank, "failed", exception=error, peer_fault=pb.PEER_FAULT_LOST, **options)

    def status(self, **fields):
        return self.client.GetRunStatus(selector={"model": self.model, "run": self.run}, **fields)

    def findings(self):
        return self.client.GetFindings(selector={"model": self.model, "run": self.run})


class Webhook(ThreadingHTTPServer):
    """Answers with `status`, once `may_answer` is set. `events` has what it took."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/secret"
        self.events = []
        self.tries = 0
        self.status = 200
        self.may_answer = threading.Event()
        self.may_answer.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert (self.path, self.headers["Content-Type"]) == ("/hooks/secret", "application/json")
        self.server.tries += 1
        self.server.may_answer.wait()
        status = self.server.status
        if status == 200:
            self.server.events.append(event)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass

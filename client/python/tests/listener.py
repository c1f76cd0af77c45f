"""A server that only keeps heartbeats, and jobs that run side by side against it."""

import collections
import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from harness import wait_until
from stepscope import _protos

_PRELUDE = """
import ctypes, multiprocessing, os, signal, socket, sys, threading, time, stepscope
signal.signal(signal.SIGINT, signal.default_int_handler)
profiler = stepscope.Profiler(os.environ["MODEL"], overhead=0, flush_timeout_s=60)

def train(last=bool, profiler=profiler):
    for step in range(6):
        with profiler.step():
            if step == 5:
                last()

def hold_gil(seconds=600):
    return ctypes.PyDLL(None).sleep(seconds)
"""


class Listener:
    def __init__(self, folder):
        self.is_away = False
        # By model.
        self.asked_periods_s = {}
        # By model. A request has the time of its arrival.
        self.requests = collections.defaultdict(list)
        self._heard_models = set()
        self._folder = folder
        self._jobs = []
        self._server = grpc.server(ThreadPoolExecutor(4))
        methods = {"Push": grpc.unary_unary_rpc_method_handler(self._push)}
        service = grpc.method_handlers_generic_handler("stepscope.v1.IngestService", methods)
        self._server.add_generic_rpc_handlers([service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        for job in self._jobs:
            job.process.kill()
            job.process.wait()
        self._server.stop(None).wait()

    def start(self, name, source):
        """Returns once the job's relay runs. Dozens that start at once would miss short stalls."""
        path = self._folder / f"{name}.py"
        path.write_text(_PRELUDE + textwrap.dedent(source))
        self._jobs.append(Job(self, name, path))
        wait_until(lambda: name in self._heard_models, f"the first word of {name}")
        return self._jobs[-1]

    def _push(self, data, context):
        if self.is_away:
            context.abort(grpc.StatusCode.UNAVAILABLE, "away")
        request = _protos.message("PushRequest").FromString(data)
        self._heard_models.add(request.source.model)
        if request.timings.HasField("heartbeat"):
            request.time.FromNanoseconds(time.time_ns())
            self.requests[request.source.model].append(request)
        period = {"seconds": self.asked_periods_s.get(request.source.model, 0)}
        return _protos.message("PushResponse")(heartbeat_period=period).SerializeToString()


class Job:
    def __init__(self, listener, name, path):
        self.requests = listener.requests[name]
        self._path = path
        env = {**os.environ, "STEPSCOPE_SERVER": listener.address, "MODEL": name}
        with open(path.with_suffix(".log"), "wb") as log:
            self.process = subprocess.Popen([sys.executable, path], env=env, stdout=log, stderr=log)

    @property
    def beats(self):
        return [request.timings.heartbeat for request in self.requests]

    @property
    def output(self):
        """Without the job's folder, whose name may hold any word."""
        return self._path.with_suffix(".log").read_text().replace(str(self._path.parent), "")

    def beat(self, is_wanted):
        """Waits for the first such heartbeat."""
        return wait_until(lambda: [each for each in self.beats if is_wanted(each)], "a heartbeat")[
            0
        ]

    def stall(self, age_s=0):
        return self.beat(lambda each: each.HasField("stall") and each.age_us > age_s * 1e6).stall

    def ending(self):
        self.process.wait(60)
        self.beat(lambda each: each.HasField("ending"))
        return max(self.beats, key=lambda each: each.uptime_us).ending

    def line(self, text):
        lines = self._path.read_text().splitlines()
        [number] = [index + 1 for index, line in enumerate(lines) if text in line]
        return number


def word(message, field):
    """Such as "FINISHED" for an enum."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    return enum.values_by_number[getattr(message, field)].name.split("_", 2)[2]


def own_place(frames):
    """The innermost function and line of the job's own."""
    return next((frame.function, frame.line) for frame in frames if not frame.is_library)

"""Records examples/torch_gpt.py under the hook, on two ranks, into this folder or another.

    PYTHONPATH=client/python/src:. tools/env --file tests/frameworks/environment.yml \\
        python tests/testdata/torch_gpt/record.py [--stack] [FOLDER]

It stands in for the server, and saves what the hook sends.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from stepscope import _protos
from tests.support.paths import ROOT
from tests.support.process import free_port

STEPS, SLOW_FROM, TRACE_EVERY = 330, 180, 30


class Recorder:
    def __init__(self, folder, asks_for_stack):
        self.timings = {}
        self._folder = folder
        self._capture = {"id": 1, "steps": 1, "stack": True} if asks_for_stack else None

    def push(self, data, _):
        request = _protos.message("PushRequest").FromString(data)
        rows = self.timings.setdefault(request.source.worker, [])
        rows += [[row.step, round(row.duration_us)] for row in request.timings.steps]
        if request.HasField("trace"):
            self._save(request)
        if self._capture and request.timings.capture.HasField("first_index"):
            self._capture.setdefault("first_index", request.timings.capture.first_index)
        return _protos.message("PushResponse")(capture=self._capture).SerializeToString()

    def _save(self, request):
        data = request.trace.data
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
        trace = json.loads(re.sub(f"{re.escape(str(ROOT))}/", "", text))
        # They are this machine's.
        for key in ("host_name", "traceName"):
            trace.pop(key, None)
        name = f"step-{request.step:03}.{request.source.worker}.pt.trace.json.gz"
        save(self._folder / name, trace)


def save(path, value):
    path.write_bytes(gzip.compress(json.dumps(value, separators=(",", ":")).encode(), mtime=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--stack", action="store_true", help="adds a step with Python frames")
    arguments = parser.parse_args()
    recorder = Recorder(arguments.folder, arguments.stack)
    push = {"Push": grpc.unary_unary_rpc_method_handler(recorder.push)}
    handler = grpc.method_handlers_generic_handler("stepscope.v1.IngestService", push)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--master-addr", "127.0.0.1", "--master-port", free_port()),
        *(ROOT / "examples/torch_gpt.py", "--steps", STEPS),
        *("--slow-from", SLOW_FROM, "--trace-every", TRACE_EVERY),
    ]
    variables = {
        "STEPSCOPE_SERVER": f"127.0.0.1:{port}",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        # With `stepscope` on it, traces would come packed.
        "PATH": "",
    }
    subprocess.run(list(map(str, command)), env={**os.environ, **variables}, check=True)
    server.stop(None)
    timings = {"slow_from": SLOW_FROM, "step_and_duration_us": recorder.timings}
    save(arguments.folder / "timings.json.gz", timings)


if __name__ == "__main__":
    main()

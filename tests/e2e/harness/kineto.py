"""Makes PyTorch traces whose right figures follow from how they are built. Times are in us."""

import itertools
import json
import os
from pathlib import Path

import pytest

from tests.support import testdata

FAULTS = testdata.FOLDER / "faults"
PUBLIC_JOBS = Path(os.environ.get("STEPSCOPE_PUBLIC_JOBS", ""))
needs_public_jobs = pytest.mark.skipif(
    Path() == PUBLIC_JOBS, reason="STEPSCOPE_PUBLIC_JOBS is not set"
)

H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "numSms": 132}
MI300X = {"id": 0, "name": "AMD Instinct MI300X", "computeMajor": 9, "warpSize": 64}


class KinetoTrace:
    """One process. `header` holds further members of the file, such as `distributedInfo`."""

    def __init__(self, device=H100, *, call="cudaLaunchKernel", pid=4000, device_id=0, **header):
        self.header = {"schemaVersion": 1, "deviceProperties": [device] if device else [], **header}
        self.call_name = call
        self.pid = pid
        self.device_id = device_id
        self.events = []
        self._ids = itertools.count(1000)

    def add(self, category, name, start, duration, args=None, **place):
        event = {"ph": "X", "cat": category, "name": name, "pid": self.pid, "tid": self.pid}
        event |= {"ts": 5_000_000 + start, "dur": duration, "args": args or {}, **place}
        self.events.append(event)
        return event

    def range(self, name, start, duration, **place):
        return self.add("user_annotation", name, start, duration, **place)

    def step(self, number, start, duration):
        return self.range(f"ProfilerStep#{number}", start, duration)

    def op(self, name, start, duration=8, args=None, **place):
        args = {"External id": next(self._ids), **(args or {})}
        return self.add("cpu_op", name, start, duration, args, **place)

    def module(self, path, start, duration, **place):
        """A hook's range around a module."""
        return self.op(f"stepscope.module: {path}", start, duration, **place)

    def frame(self, name, start, duration, **place):
        return self.add("python_function", name, start, duration, **place)

    def forward(self, name, start, duration, sequence, dims=None, **place):
        args = {"Sequence number": sequence, "Fwd thread id": 0}
        if dims:
            args |= {"Input Dims": dims, "Input type": ["float"] * len(dims)}
        return self.op(name, start, duration, args, **place)

    def backward(self, name, start, duration, sequence=None, thread=1, **place):
        """The engine's event for one node, without the node's own."""
        args = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": thread}
        name = f"autograd::engine::evaluate_function: {name}"
        return self.op(name, start, duration, args, **place)

    def call(self, start, duration=4, name=None, category="cuda_runtime", **place):
        """Gives its correlation."""
        args = {"correlation": next(self._ids)}
        self.add(category, name or self.call_name, start, duration, args, **place)
        return args["correlation"]

    def kernel(self, name, start, duration, correlation, args=None, stream=7, category="kernel"):
        args = {"device": self.device_id, "stream": stream, **(args or {})}
        args["correlation"] = correlation
        return self.add(category, name, start, duration, args, pid=self.device_id, tid=stream)

    def launch(self, op, at, kernel, start, duration, op_args=None, **kernel_options):
        """An op of 8 us at `at`, its call, and the kernel that it launches."""
        self.op(op, at, args=op_args)
        return self.kernel(kernel, start, duration, self.call(at + 2), **kernel_options)

    def text(self):
        return json.dumps({**self.header, "traceEvents": self.events})

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text())
        return path

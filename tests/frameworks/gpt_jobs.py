"""Jobs of examples/torch_gpt.py's model under the hook: python -m tests.frameworks.gpt_jobs JOB...

Each prints what the framework or a stopwatch saw, as JSON.
"""

import collections
import contextlib
import gc
import json
import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.checkpoint import checkpoint

import stepscope
from examples.torch_gpt import Gpt, train_step
from stepscope import _tracers


def profiler(**options):
    return stepscope.Profiler(os.environ["MODEL"], **options)


def train(model, hook, steps, before_step=bool):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(steps):
        before_step(step)
        with hook.step(step):
            train_step(model, optimizer)


@contextlib.contextmanager
def each_profile(look):
    """Shows `look` the very profiles that the hook sends."""
    export = _tracers.export_kineto

    def spy(profile):
        data = export(profile)
        look(profile)
        return data

    _tracers.export_kineto = spy
    yield
    _tracers.export_kineto = export


class Call(torch.autograd.Function):
    """Calls one function as a tensor passes, and another as its gradient comes back."""

    @staticmethod
    def forward(context, tensor, forward, backward):
        context.call = backward
        forward()
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context, gradient):
        context.call()
        return gradient, None, None


def ranges():
    """Puts ranges around each block's two passes."""
    model = Gpt()
    opened = []

    def begin(name):
        opened.append(torch.profiler.record_function(name))
        opened[-1].__enter__()

    def end(*_):
        opened.pop().__exit__(None, None, None)

    def wrap(number, forward):
        def wrapped(x):
            x.register_hook(end)
            with torch.profiler.record_function(f"forward-{number}"):
                y = forward(x)
            # A tensor's hooks run in order, and this one is the next block's input.
            y = y.view_as(y)
            y.grad_fn.register_hook(lambda *_: begin(f"backward-{number}"))
            return y

        return wrapped

    for number, block in enumerate(model.transformer.h):
        block.forward = wrap(number, block.forward)
    times_us, shapes = collections.defaultdict(list), collections.defaultdict(lambda: [0, 0.0])

    def look(profile):
        for row in profile.key_averages(group_by_input_shape=True):
            if row.key.startswith(("forward-", "backward-")):
                times_us[row.key].append(row.cpu_time_total)
            elif row.key == "aten::mm":
                shapes[str(row.input_shapes)][0] += row.count
                shapes[str(row.input_shapes)][1] += row.self_cpu_time_total

    with each_profile(look):
        train(model, profiler(warmup_steps=2, trace_every=2), 15)
    return {"times_us": times_us, "shapes": shapes}


def slowed(direction):
    """From step 48, h/3/mlp waits in one pass for as long as a step took."""
    model, delays_s = Gpt(), {"forward": 0.0, "backward": 0.0}
    mlp, began = model.transformer.h[3].mlp, []
    forward = mlp.forward
    waits = [lambda name=name: time.sleep(delays_s[name]) for name in delays_s]
    mlp.forward = lambda x: Call.apply(forward(x), *waits)

    def before_step(step):
        began.append(time.perf_counter())
        if step == 48:
            delays_s[direction] = (began[48] - began[10]) / 38

    train(model, profiler(trace_every=8), 96, before_step)
    return {"delay_s": delays_s[direction]}


def checkpointed(is_reentrant):
    model = Gpt()
    mlp = model.transformer.h[1].mlp
    forward = mlp.forward
    mlp.forward = lambda x: checkpoint(forward, x, use_reentrant=is_reentrant == "True")
    train(model, profiler(warmup_steps=1, trace_every=2), 4)


@contextlib.contextmanager
def process_group():
    torch.distributed.init_process_group("gloo")
    yield
    torch.distributed.barrier()
    gc.collect()
    torch.distributed.destroy_process_group()


def compiled_ddp():
    """Two of the blocks are compiled. Counts compilations without the hook, and then with it."""
    counts = []
    with process_group():
        for options in ({"overhead": 0, "run": "plain"}, {"warmup_steps": 0, "trace_every": 2}):
            torch._dynamo.reset()
            torch._dynamo.utils.counters.clear()
            model = Gpt()
            blocks = model.transformer.h
            blocks[1] = torch.compile(blocks[1], backend="aot_eager")
            blocks[2].compile(backend="aot_eager")
            train(torch.nn.parallel.DistributedDataParallel(model), profiler(**options), 5)
            counters = torch._dynamo.utils.counters
            counts.append([counters["frames"]["total"], counters["stats"]["unique_graphs"]])
    return counts


def until_told(stop_file, *servers):
    """Each rank pushes to a server of its own."""
    with process_group():
        model = torch.nn.parallel.DistributedDataParallel(Gpt())
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        hook = profiler(server=servers[torch.distributed.get_rank()], capture_steps=2)
        stop, deadline = torch.zeros(1), time.monotonic() + 120
        while not stop:
            with hook.step():
                train_step(model, optimizer)
            stop[0] = Path(stop_file).exists() or time.monotonic() > deadline
            torch.distributed.all_reduce(stop)
        del model


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result))

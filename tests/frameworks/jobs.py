"""Real jobs, healthy and not, under the hooks' defaults: python jobs.py JOB [NUMBER...]

Each prints what its own stopwatch saw, as JSON: seconds by name, their `total`, and the single
`laps`. Like `doctor`, the stopwatch leaves out the first step.
"""

import collections
import contextlib
import gc
import itertools
import json
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time

import stepscope

seconds = collections.Counter()
laps_s = collections.defaultdict(list)


@contextlib.contextmanager
def stopwatch(name):
    began = time.perf_counter()
    try:
        yield
    finally:
        laps_s[name].append(time.perf_counter() - began)
        seconds[name] += laps_s[name][-1]


def timed(batches):
    """Gives each with its number, and times the waits for them."""
    batches = iter(batches)
    for number in range(sys.maxsize):
        with stopwatch("input"):
            batch = next(batches, None)
        if batch is None:
            return
        yield number, batch
        if number == 0:
            seconds.clear()
        else:
            seconds["steps"] += 1


def profiler(**options):
    return stepscope.Profiler(os.environ["MODEL"], **options)


def network(width=512, layers=3):
    import torch

    pairs = [(torch.nn.Linear(width, width), torch.nn.Tanh()) for _ in range(layers)]
    return torch.nn.Sequential(*(layer for pair in pairs for layer in pair))


def trainer(model, rows=256, width=512):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    features = torch.randn(rows, width)

    def train():
        with stopwatch("train"):
            optimizer.zero_grad()
            model(features).square().mean().backward()
            optimizer.step()

    return train


class Batches:
    """A dataset of whole batches, of which every so many take long to load."""

    def __init__(self, count, delay_s, every=1):
        self._count, self._delay_s, self._every = count, delay_s, every

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        if index % self._every == self._every - 1:
            time.sleep(self._delay_s)
        return index


def data_loader(batches, workers=0):
    import torch

    context = "fork" if workers else None
    return torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=workers, multiprocessing_context=context
    )


def train_on(batches, train):
    hook = profiler()
    for _ in timed(batches):
        with hook.step(examples=256):
            train()


def healthy(steps=300):
    train_on(data_loader(Batches(steps, 0)), trainer(network()))


def slow_loader(workers):
    # Together they give a batch every 100 ms, for which a slow machine must wait too.
    batches = Batches(40, 0.1 * max(workers, 1))
    train_on(data_loader(batches, workers), trainer(network(), 256))


def blocking_loader():
    train_on(data_loader(Batches(210, 2, every=100)), trainer(network(), 192))


def slow_generator():
    def batches():
        for number in range(80):
            time.sleep(0.02)
            yield number

    hook, train = profiler(), trainer(network())
    for _ in timed(batches()):
        with hook.step():
            train()


def handler_with_slow_loader():
    import torch

    train = trainer(network(), 256)
    handler = stepscope.torch.TraceHandler(os.environ["MODEL"])
    with torch.profiler.profile(schedule=handler.schedule, on_trace_ready=handler) as profile:
        for _ in timed(data_loader(Batches(40, 0.1), workers=2)):
            train()
            profile.step()


def keras_with_slow_loader():
    import keras
    import numpy

    class Data(keras.utils.PyDataset):
        def __len__(self):
            return 60

        def __getitem__(self, index):
            time.sleep(0.05)
            return (numpy.ones((64, 8), "float32"),) * 2

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8)])
    model.compile("sgd", "mse")
    model.fit(Data(), callbacks=[stepscope.keras.Callback(os.environ["MODEL"])], verbose=0)


def save_checkpoint(model):
    pickle.dumps(model.state_dict())
    time.sleep(0.4)


def validate(model):
    import torch

    with torch.no_grad():
        for _ in data_loader(Batches(40, 0.005)):
            model(torch.ones(256, 512))


def log_metrics():
    time.sleep(0.01)


def checkpoints():
    hook, model = profiler(), network()
    train = trainer(model, 192)
    for step, _ in timed(range(260)):
        with hook.step(step):
            train()
            if step % 50 == 49:
                with stopwatch("stall"):
                    save_checkpoint(model)


def validation(is_named=0):
    hook, model = profiler(), network()
    train = trainer(model, 192)
    for step, _ in timed(data_loader(Batches(250 + 10 * (not is_named), 0))):
        with hook.step(step):
            train()
        if step % 50 == 49:
            with stopwatch("stall"), hook.phase("eval") if is_named else contextlib.nullcontext():
                validate(model)


def recompiles():
    import torch

    torch._dynamo.config.recompile_limit = 64
    hook, model = profiler(), torch.compile(network(layers=8), backend="aot_eager", dynamic=False)
    for step, _ in timed(range(260)):
        is_new_shape = step % 50 == 49
        features = torch.ones(32 + step * is_new_shape // 49, 512)
        with hook.step(step), stopwatch("stall" if is_new_shape else "train"):
            model(features).sum().backward()


def garbage():
    hook, train = profiler(), trainer(network(), 128)
    kept = [[] for _ in range(1_000_000)]
    for step, _ in timed(range(200)):
        with hook.step(step):
            train()
            if step % 40 == 39:
                with stopwatch("stall"):
                    gc.collect()
    del kept


def logging_between_blocks():
    hook, train = profiler(), trainer(network(), 384)
    for _ in timed(data_loader(Batches(100, 0))):
        with hook.step():
            train()
        with stopwatch("stall"):
            log_metrics()


def accumulation(cycle):
    import torch

    # Layers of several shapes, so that the optimizer's ops have several costs.
    layers = torch.nn.Linear(1024, 700), torch.nn.Linear(700, 300)
    hook, model = profiler(), torch.nn.Sequential(network(1024), *layers)
    optimizer = torch.optim.Adam(model.parameters())
    features = torch.randn(16, 1024)
    for step, _ in timed(range(10 * cycle)):
        with hook.step(), stopwatch("train"):
            model(features).square().mean().backward()
            if step % cycle == cycle - 1:
                optimizer.step()
                optimizer.zero_grad()


def ddp(steps=150):
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(network(256))
    train, cpu_s = trainer(model, 2048, 256), []

    def metered():
        began = time.thread_time()
        train()
        cpu_s.append(time.thread_time() - began)

    train_on(range(steps), metered)
    every_cpu_s = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(every_cpu_s, cpu_s)
    laps_s.update({f"rank-{rank}": each for rank, each in enumerate(every_cpu_s)})
    rank = torch.distributed.get_rank()
    del model
    gc.collect()
    torch.distributed.destroy_process_group()
    if rank:
        sys.exit()


def jax_ahead(read_every, pause_every, load_ms=0):
    """The host queues steps, and waits only when it reads the loss or evaluates."""
    import jax

    train = jax.jit(lambda w: (jax.numpy.tanh(w @ w), w.mean()), donate_argnums=0)
    weights, _ = jax.block_until_ready(train(jax.numpy.ones((1000, 1000))))

    def batches():
        for number in range(200):
            time.sleep(load_ms / 1e3)
            yield number

    # The loop cannot time a step without waiting for it, so another thread does.
    losses, ends = queue.SimpleQueue(), [time.perf_counter()]

    def watch():
        for _ in range(200):
            losses.get().block_until_ready()
            ends.append(time.perf_counter())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    hook, began = profiler(), time.perf_counter()
    for step in batches():
        with hook.step(step):
            weights, loss = train(weights)
            losses.put(loss)
            if read_every and step % read_every == read_every - 1:
                float(loss)
        if pause_every and step % pause_every == pause_every - 1:
            with hook.pause():
                float(loss)
                with stopwatch("pause"):
                    time.sleep(0.05)
    float(loss)
    seconds["loop"], seconds["steps"] = time.perf_counter() - began, 200
    watcher.join()
    laps_s["train"] = [after - before for before, after in itertools.pairwise(ends)]


def steady(first, steps, step_ms, examples, first_step_ms=0, dies=0):
    """It needs no framework."""
    hook = profiler(overhead=0, worker=os.environ.get("WORKER"))
    for step in range(first, first + steps):
        with hook.step(step, examples=examples), stopwatch("train"):
            time.sleep((step_ms + first_step_ms * (step == first)) / 1e3)
    if dies:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)


def killed(number):
    """Prints how many steps ended over half a second before the signal."""
    hook, ends = profiler(), []
    for _ in range(random.randrange(150, 200)):
        with hook.step():
            time.sleep(0.01)
        ends.append(time.monotonic())
    print(sum(end < ends[-1] - 0.5 for end in ends), flush=True)
    os.kill(os.getpid(), number)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
    total = sum(seconds[name] for name in ("input", "train", "stall"))
    print(json.dumps({**seconds, "total": total, "laps": laps_s}))

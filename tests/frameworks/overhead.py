"""Measures what each hook costs at its defaults: tools/test-frameworks --overhead

Two runs of one job differ by more than 1%, so the cost is added up from its parts, in one run:
the time inside the hook's calls, by a stopwatch; how much longer the work of each traced step and
of the two after it takes than that of their neighbours; and the CPU time of the hook's threads and
helper process, as if the job had no core to spare. The opening traces are included.

STEPSCOPE_TEST_BATCH=1024 makes the steps four times as long.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import stepscope
from tests.bench.figures import print_table
from tests.support.server import Server

WARMUP_STEPS = 30
NEIGHBOURS = 10
# A network of dense layers.
WIDTH, LAYERS = 512, 4
BATCH = int(os.getenv("STEPSCOPE_TEST_BATCH", "256"))

SHORT_JOB = """
import torch
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(20):
    model(torch.ones(256, 256)).sum().backward()
    optimizer.step()
"""


class Clock:
    """Tells the time inside a hook's calls from that of each step's work."""

    def __init__(self, seconds):
        self.hook_s = 0.0
        self.work_s = []
        self._seconds = seconds
        self._deadline = self._left_at = None

    def connect(self, hook):
        """Starts the hook's background work, whose cost is reported apart."""
        self.pusher = hook.pusher
        self.pusher.set_device(type="CPU")
        assert self.pusher.flush(60)
        self.start_up_s = background_cpu_s(self.pusher)
        return hook

    def goes_on(self):
        self._deadline = self._deadline or time.perf_counter() + self._seconds
        return time.perf_counter() < self._deadline

    def wrap(self, call, ends_work):
        def timed(*arguments, **keywords):
            began = time.perf_counter()
            if ends_work and self._left_at:
                self.work_s.append(began - self._left_at)
            result = call(*arguments, **keywords)
            self._left_at = time.perf_counter()
            self.hook_s += self._left_at - began
            return result

        return timed


def with_profiler(clock, model, step):
    profiler = clock.connect(stepscope.Profiler(model))

    def begin():
        block = profiler.step(examples=BATCH)
        block.__enter__()
        return block

    begin = clock.wrap(begin, ends_work=False)
    end = clock.wrap(lambda block: block.__exit__(None, None, None), ends_work=True)
    for _ in range(WARMUP_STEPS):
        step()
    while clock.goes_on():
        block = begin()
        step()
        end(block)


def torch_step():
    import torch

    torch.set_num_threads(1)
    layers = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(LAYERS)]
    network = torch.nn.Sequential(*(layer for pair in layers for layer in pair))
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
    features = torch.randn(BATCH, WIDTH)

    def step():
        optimizer.zero_grad()
        (network(features) - features).square().mean().backward()
        optimizer.step()

    step.optimizer = optimizer
    return step


def torch_loop(clock, model):
    with_profiler(clock, model, torch_step())


def torch_unchanged(clock, model):
    """The same loop, as `stepscope run` follows it."""
    from stepscope import _first_call, _plain_loop

    step = torch_step()
    for _ in range(WARMUP_STEPS):
        step()
    first_call, search = _first_call.FirstCall, _plain_loop._Search
    first_call._fire = clock.wrap(first_call._fire, ends_work=False)
    search.leave = clock.wrap(search.leave, ends_work=True)
    _plain_loop.follow(model, step.optimizer)
    step()
    clock.connect(_plain_loop._search._driver.hook)
    clock.hook_s = 0.0  # So far it is start-up, which `launch_s` has.
    while clock.goes_on():
        step()


def torch_gpt(clock, model):
    """Some fifty modules, each of which a traced step records."""
    import torch

    from examples.torch_gpt import Gpt, train_step

    torch.set_num_threads(1)
    network = Gpt()
    optimizer = torch.optim.AdamW(network.parameters())
    with_profiler(clock, model, lambda: train_step(network, optimizer))


def torch_handler(clock, model):
    import torch

    step = torch_step()
    handler = clock.connect(stepscope.torch.TraceHandler(model, batch_size=BATCH))
    for _ in range(WARMUP_STEPS):
        step()
    with torch.profiler.profile(
        schedule=handler.schedule, on_trace_ready=handler, record_shapes=True
    ) as profile:
        next_step = clock.wrap(profile.step, ends_work=True)
        clock.wrap(bool, ends_work=False)()
        while clock.goes_on():
            step()
            next_step()


def tensorflow_gradients(tf, weights, features):
    with tf.GradientTape() as tape:
        outputs = features
        for each in weights:
            outputs = tf.tanh(outputs @ each)
        loss = tf.reduce_mean(tf.square(outputs - features))
    gradients = tape.gradient(loss, weights)
    return tf.group([w.assign_sub(1e-3 * g) for w, g in zip(weights, gradients, strict=True)])


def tensorflow_network(tf):
    weights = [tf.Variable(tf.random.normal((WIDTH, WIDTH)) / 24) for _ in range(LAYERS)]
    return weights, tf.Variable(tf.random.normal((BATCH, WIDTH)))


def tensorflow_loop(clock, model):
    import tensorflow as tf

    weights, features = tensorflow_network(tf)

    def step():
        tensorflow_gradients(tf, weights, features)

    with_profiler(clock, model, tf.function(step, autograph=False))


def tensorflow_session(clock, model):
    import tensorflow.compat.v1 as tf
    from tensorflow.python.training.monitored_session import _HookedSession

    tf.disable_eager_execution()
    train = tensorflow_gradients(tf, *tensorflow_network(tf))
    hook = clock.connect(stepscope.tensorflow.SessionRunHook(model, batch_size=BATCH))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        hook.after_create_session(session, None)
        for _ in range(WARMUP_STEPS):
            session.run(train)
        hook.before_run = clock.wrap(hook.before_run, ends_work=False)
        hook.after_run = clock.wrap(hook.after_run, ends_work=True)
        # What a MonitoredSession runs.
        hooked = _HookedSession(session, [hook])
        while clock.goes_on():
            hooked.run(train)


def jax_loop(clock, model):
    import jax

    features = jax.random.normal(jax.random.key(0), (BATCH, WIDTH))
    weights = list(jax.random.normal(jax.random.key(1), (LAYERS, WIDTH, WIDTH)) / 24)

    def loss(weights, features):
        outputs = features
        for each in weights:
            outputs = jax.numpy.tanh(outputs @ each)
        return ((outputs - features) ** 2).mean()

    @jax.jit
    def train(weights, features):
        return jax.tree.map(lambda w, g: w - 1e-3 * g, weights, jax.grad(loss)(weights, features))

    def step():
        # Or the hook's wait for the device before a trace would pass for its cost.
        weights[:] = jax.block_until_ready(train(weights, features))

    with_profiler(clock, model, step)


def keras_fit(clock, model):
    import keras
    import tensorflow as tf

    hook = clock.connect(stepscope.keras.Callback(model, batch_size=BATCH))

    hook.on_train_batch_begin = clock.wrap(hook.on_train_batch_begin, ends_work=True)

    class Stop(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.model.stop_training = not clock.goes_on()

    layers = [keras.layers.Dense(WIDTH, activation="tanh") for _ in range(LAYERS)]
    network = keras.Sequential([keras.Input((WIDTH,)), *layers])
    network.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensors((tf.random.normal((BATCH, WIDTH)),) * 2).repeat()
    network.fit(data, steps_per_epoch=WARMUP_STEPS, verbose=0)
    network.fit(data, steps_per_epoch=10**9, callbacks=[hook, Stop()], verbose=0)


CASES = {
    case.__name__: case
    for case in (
        keras_fit,
        tensorflow_loop,
        tensorflow_session,
        torch_loop,
        torch_unchanged,
        torch_gpt,
        torch_handler,
        jax_loop,
    )
}


def background_cpu_s(pusher):
    """Of the hook's threads and of its relay."""
    tasks = Path(f"/proc/{pusher._sender.relay.process.pid}/task").glob("*/schedstat")
    relay_s = sum(int(task.read_text().split()[0]) for task in tasks) / 1e9
    threads = [each for each in threading.enumerate() if each.name.startswith("stepscope")]
    return relay_s + sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in threads)


def slowdowns_s(work_s, traced):
    """Of each step that a trace may have touched, and how much untouched ones vary."""
    touched = {step + after for step in traced for after in range(3)}
    plain = [step for step in range(len(work_s)) if step not in touched]

    def excess_s(step):
        near = sorted(plain, key=lambda other: abs(other - step))[: 2 * NEIGHBOURS]
        return work_s[step] - statistics.mean(work_s[other] for other in near if other != step)

    noise_s = statistics.stdev(map(excess_s, plain[:: max(len(plain) // 300, 1)]))
    return [excess_s(step) for step in touched if step < len(work_s)], noise_s


def measure(name, seconds):
    """One row of the table. Runs in a process of its own."""
    clock = Clock(seconds)
    CASES[name](clock, name)
    pusher = clock.pusher
    assert pusher.flush(60) and not pusher.stats.rejected and not pusher.stats.dropped
    background_s = background_cpu_s(pusher) - clock.start_up_s
    with stepscope.Client() as client:
        traced = [row.step for row in client.steps(name).steps if row.breakdown]
    assert len(traced) >= 2, "nothing was traced"
    slower_s, noise_s = slowdowns_s(clock.work_s, traced)
    total_s = sum(clock.work_s) - sum(slower_s)
    parts_s = clock.hook_s, sum(slower_s), background_s
    error_s = 1.96 * noise_s * math.sqrt(len(slower_s))
    return [
        name,
        f"{total_s / len(clock.work_s) * 1e3:.1f} ms",
        f"{len(traced)} of {len(clock.work_s):,}",
        *(f"{part_s / total_s:.2%}" for part_s in parts_s),
        f"{sum(parts_s) / total_s:.2%} ± {error_s / total_s:.2%}",
        f"{clock.start_up_s:.2f} s",
    ]


def untraced_step_us(server):
    """The CPU time of an empty step: of the loop's thread, and of the whole process."""
    steps = 50_000
    with stepscope.Profiler("empty", server=server.address, warmup_steps=10**9) as profiler:
        began = time.thread_time(), time.process_time()
        for _ in range(steps):
            with profiler.step(examples=BATCH):
                pass
        own_s = time.thread_time() - began[0]
        assert profiler.pusher.flush(60) and profiler.pusher.stats.committed == steps
        return own_s / steps * 1e6, (time.process_time() - began[1]) / steps * 1e6


def launch_s(stepscope_program, trials=9):
    """The median times of a job of 20 steps, by itself and under `stepscope run`."""
    job = [sys.executable, "-c", SHORT_JOB]
    env = {name: value for name, value in os.environ.items() if name != "STEPSCOPE_SERVER"}
    times_s = [], []
    for _ in range(trials):
        for prefix, own_s in zip(([], [stepscope_program, "run"]), times_s, strict=True):
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                result = subprocess.run([*prefix, *job], cwd=folder, env=env, capture_output=True)
                own_s.append(time.perf_counter() - began)
                assert not prefix or b"20 steps, finished" in result.stderr, result.stderr
    return map(statistics.median, times_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default, all")
    parser.add_argument("--seconds", type=float, default=45, help="of training, for each case")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(*arguments.cases, arguments.seconds)))
        return

    def row(name):
        command = [sys.executable, "-m", __spec__.name, name, "--child"]
        env = {**os.environ, "STEPSCOPE_SERVER": server.address, "KERAS_BACKEND": "tensorflow"}
        result = subprocess.run(
            [*command, f"--seconds={arguments.seconds}"], env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    with Server() as server:
        print_table(
            [
                "Case",
                "Step",
                "Traced",
                "In the hook",
                "Slower work",
                "Background",
                "Total (95%)",
                "Start-up CPU",
            ],
            [row(name) for name in arguments.cases or CASES],
        )
        own_us, all_us = untraced_step_us(server)
        print(f"An untraced step: {own_us:.1f} us in the loop, {all_us:.1f} us with its sending.")
    bare_s, run_s = launch_s(Path(sys.executable).with_name("stepscope"))
    print(f"A short job: {bare_s:.2f} s, and {run_s:.2f} s under `stepscope run`.")


if __name__ == "__main__":
    main()

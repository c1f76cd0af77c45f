"""Jobs of four gloo ranks that hang, die, lag or only look so: `ranks_jobs.py LAUNCHER JOB...`.

Each job is a model of its own. It leaves notes in $FOLDER, and begins once it has the note `go`.
LAUNCHER is `fork`, `spawn`, `torchrun`, or `fork-again` for a short second attempt without a fault.
"""

import ctypes
import datetime
import gc
import os
import signal
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import stepscope

RANKS = 4
CULPRIT = 2
FAULT_STEP = 50
STEP_S = 0.1
TIMED_JOBS = ["healthy", "slowed", "turns_slow"]
# Theirs are long, so that sharing cores changes them little.
TIMED_STEP_S = 0.3
TIMED_STEPS = 80
SLOWDOWN_S = 0.15
SLOW_FROM_STEP = 45
# By then their relays have started, which keeps a small machine busy.
WARMUP_STEPS = 15
WIDTH = 256


def note(name, value):
    draft = Path(os.environ["FOLDER"], f"draft-{os.getpid()}")
    draft.write_text(str(value))
    draft.rename(draft.with_name(f"{os.environ['MODEL']}.{name}"))


def wait_for_go():
    """Starting the other jobs keeps the machine too busy for a stopwatch."""
    dist.barrier()
    note("ready", "")
    while not Path(os.environ["FOLDER"], f"{os.environ['MODEL']}.go").exists():
        time.sleep(0.1)


def is_due(step):
    if step == FAULT_STEP and dist.get_rank() == CULPRIT:
        note("fault", time.time())
        return True
    return False


def train(profiler, steps=10_000, *, step_s=STEP_S, inside=None, between=None, batches=None):
    """Gives the stopwatch's time for each step."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH))
    times_s, began = [], time.perf_counter()
    for step, batch in enumerate(batches or [torch.ones(8, WIDTH)] * steps):
        with profiler.step(step):
            time.sleep(step_s)
            if inside:
                inside(step)
            model(batch).sum().backward()
        times_s.append(time.perf_counter() - began)
        if between:
            between(step)
        began = time.perf_counter()
    return times_s


def sleeps(profiler):
    def read_shard(step):
        if is_due(step):
            time.sleep(3600)  # The fault of sleeps.

    train(profiler, inside=read_shard)


def holds_gil(profiler):
    def tokenize(step):
        if is_due(step):
            ctypes.PyDLL(None).sleep(3600)  # The fault of holds_gil.

    train(profiler, inside=tokenize)


class Shards(torch.utils.data.Dataset):
    def __init__(self):
        self._is_faulty = dist.get_rank() == CULPRIT

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        return self.read_shard(index)

    def read_shard(self, index):
        if self._is_faulty and index == FAULT_STEP + 1:
            # The loop goes on with the batches that were made before.
            note("fault", time.time())
            time.sleep(3600)  # The fault of stuck_loader.
        return torch.ones(WIDTH)


def stuck_loader(profiler):
    loader = torch.utils.data.DataLoader(Shards(), num_workers=2, multiprocessing_context="fork")
    train(profiler, batches=loader)


def mismatch(profiler):
    def share_loss(step):
        if is_due(step):
            dist.broadcast(torch.ones(1), src=0)  # The fault of mismatch.
        else:
            dist.all_reduce(torch.ones(1))

    train(profiler, inside=share_loss)


def raises(profiler):
    def check_batch(step):
        if is_due(step):
            raise ValueError("bad batch")  # The fault of raises.

    try:
        train(profiler, inside=check_batch)
    finally:
        dist.destroy_process_group()


def killed(profiler):
    train(profiler, inside=lambda step: is_due(step) and os.kill(os.getpid(), signal.SIGKILL))


def times_out(profiler):
    group = dist.new_group(timeout=datetime.timedelta(seconds=20))

    def read_shard(step):
        if is_due(step):
            time.sleep(3600)  # The fault of times_out.
        dist.barrier(group)

    train(profiler, inside=read_shard)


def patient(profiler):
    def compile_model(step):
        time.sleep(60 if step == 0 else 0)

    def save(step):
        if step == FAULT_STEP and dist.get_rank() == 0:
            with profiler.phase("checkpoint"):
                time.sleep(30)

    train(profiler, FAULT_STEP + 10, inside=compile_model, between=save)


def evaluates(profiler):
    def evaluate(step):
        if step == FAULT_STEP and dist.get_rank() == 0:
            for _ in torch.utils.data.DataLoader(range(50)):
                time.sleep(0.5)

    train(profiler, FAULT_STEP + 10, between=evaluate)


def healthy(profiler):
    times_s = train(profiler, TIMED_STEPS, step_s=TIMED_STEP_S)
    # Without the first step and the four traced ones, which the profiler prolongs.
    note("step_s", statistics.mean(sorted(times_s)[:-5]))


def slowed(profiler):
    turns_slow(profiler, first_step=0)


def turns_slow(profiler, first_step=SLOW_FROM_STEP):
    def lag(step):
        time.sleep(SLOWDOWN_S * (dist.get_rank() == CULPRIT and step >= first_step))

    train(profiler, TIMED_STEPS, step_s=TIMED_STEP_S, inside=lag)


def run_rank(rank, job, launcher):
    os.environ["MODEL"] = model = job if launcher.startswith("fork") else f"{job}-{launcher}"
    if launcher == "torchrun":
        dist.init_process_group("gloo")
    else:
        store = dist.FileStore(f"{os.environ['FOLDER']}/{model}.store", RANKS)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    wait_for_go()
    profiler = stepscope.Profiler(model, warmup_steps=WARMUP_STEPS if job in TIMED_JOBS else 5)
    if launcher == "fork-again":
        train(profiler, 3)
    else:
        globals()[job](profiler)
    # A gloo thread that still holds a tensor when Python ends aborts the process.
    dist.barrier()
    gc.collect()
    dist.destroy_process_group()


def fork_all(jobs, launcher):
    """As a launcher that leaves the other ranks alone when one dies. PyTorch is imported once."""
    import torch._dynamo  # noqa: F401

    gc.freeze()  # Or each rank would copy and walk all that.
    for job in jobs:
        for rank in range(RANKS):
            if os.fork() == 0:
                return run_rank(rank, job, launcher)
    for _ in range(RANKS * len(jobs)):
        os.wait()


if __name__ == "__main__":
    launcher, *jobs = sys.argv[1:]
    if launcher.startswith("fork"):
        fork_all(jobs, launcher)
    elif launcher == "spawn":
        torch.multiprocessing.spawn(run_rank, (*jobs, launcher), RANKS)
    else:
        run_rank(int(os.environ["RANK"]), *jobs, launcher)

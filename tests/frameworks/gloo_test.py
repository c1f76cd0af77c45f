"""Stops traces while gloo still waits for a peer, under an allocator that unmaps their events.

For a long run: STEPSCOPE_TEST_GLOO_TRACES=2000 tools/test-frameworks -k gloo_test
"""

import contextlib
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import stepscope.torch
from stepscope import _gloo
from stepscope.torch import _calling_profile

# For each rank, hook and spacing.
TRACES = int(os.getenv("STEPSCOPE_TEST_GLOO_TRACES", "12"))
# With 2 an operation ends while nothing is traced, and with 1 during the next trace.
SPACINGS = (2, 1)
# Events come in blocks of 76 KiB. glibc then unmaps one when it is freed, so a write faults.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TOP_PAD_": "0", "MALLOC_PERTURB_": "165"}


def profiler_steps(count, **options):
    profiler = stepscope.Profiler("gloo", **options)
    for number in range(count):
        with profiler.step():
            yield number


def handler_steps(count, **options):
    handler = stepscope.torch.TraceHandler("gloo", **options)
    with torch.profiler.profile(schedule=handler.schedule, on_trace_ready=handler) as profile:
        for number in range(count):
            yield number
            profile.step()


HOOKS = {"profiler": profiler_steps, "handler": handler_steps}


def begin_operation(number, group):
    """This rank's half of one collective, of more than gloo has threads, or of a transfer."""
    if number % 3 == 2:
        peer = 1 - dist.get_rank()
        return [(dist.irecv if peer else dist.isend)(torch.ones(4), peer, group)]
    count = 4 if number % 3 else 1
    return [dist.all_reduce(torch.ones(4), group=group, async_op=True) for _ in range(count)]


def train(steps, group):
    """Rank 1 joins each of rank 0's operations only after rank 0 has ended that step."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    works = []

    def finish(number):
        dist.barrier()
        for work in begin_operation(number, group) if dist.get_rank() else works:
            work.wait()

    for number in steps:
        if number:
            finish(number - 1)
        model(torch.ones(4)).sum().backward()
        if dist.get_rank() == 0:
            works = begin_operation(number, group)
    finish(number)


def main(hook, rank, store):
    timeout = timedelta(seconds=20)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=int(rank))
    group = dist.new_group(timeout=timeout)
    for every in SPACINGS:
        options = {"run": f"{hook}-{every}", "warmup_steps": 0, "trace_every": every}
        train(HOOKS[hook](TRACES * every, **options), group)
    # A gloo thread that still holds a tensor when Python ends aborts the process.
    dist.barrier()
    del group
    gc.collect()
    dist.destroy_process_group()


@pytest.mark.parametrize("hook", HOOKS)
def test_an_operation_may_outlast_its_trace(run, client, tmp_path, hook):
    def start(rank):
        command = (sys.executable, __file__, hook, rank, tmp_path / "store")
        run(*command, GLOO_SOCKET_IFNAME="lo", **ALLOCATOR)

    with ThreadPoolExecutor() as pool:
        list(pool.map(start, range(2)))
    for every in SPACINGS:
        table = client.op_table("gloo", group_by="type", run=f"{hook}-{every}")
        assert table.steps == 2 * TRACES
        assert "gloo:all_reduce" in [row.name for row in table.rows]


@contextlib.contextmanager
def alone_in(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def test_a_job_without_gloo_is_left_alone():
    # It registers a backend that needs no GPU.
    import torch.testing._internal.distributed.fake_pg

    for job in (contextlib.nullcontext(), alone_in("fake")):
        with job, torch.profiler.profile() as profile:
            _gloo.protect(profile)
        assert profile.experimental_config is None


def test_the_options_of_a_profile_are_kept(monkeypatch):
    def schedule(_):
        _gloo.protect(_calling_profile())
        return torch.profiler.ProfilerAction.RECORD

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    config = torch.profiler._ExperimentalConfig
    options = {"verbose": True, "capture_overload_names": True, "trace_only": True}
    own = config(**options)
    with (
        alone_in("gloo"),
        torch.profiler.profile(schedule=schedule, experimental_config=own) as profile,
    ):
        used = profile.profiler.experimental_config
    assert used.__getstate__() == config(profile_all_threads=True, **options).__getstate__()
    assert own.__getstate__() == config(**options).__getstate__()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Stops traces while gloo still waits for a peer, under an allocator that unmaps their events.

They also run with a PyTorch from before 2.14, which needs another protection.
For a long run: STEPSCOPE_TEST_GLOO_TRACES=2000 tools/test-frameworks -k gloo_test
"""

import contextlib
import gc
import hashlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import stepscope.torch
from stepscope import _gloo
from stepscope.torch import _calling_profile

# For each rank, hook and spacing.
TRACES = int(os.getenv("STEPSCOPE_TEST_GLOO_TRACES", "12"))
# With 2 an operation ends while nothing is traced, and with 1 during the next trace.
SPACINGS = (2, 1)
LATE_S = 0.1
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
    kind = number % 5
    if kind == 2:
        peer = 1 - dist.get_rank()
        return [(dist.irecv if peer else dist.isend)(torch.ones(4), peer, group)]
    if kind == 3:
        return [functional.all_reduce(torch.ones(4), "sum", group)]
    if kind == 4:
        return [group.allreduce([torch.ones(4)])]
    count = 4 if kind else 1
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


def outlast(hook, group):
    for every in SPACINGS:
        options = {"run": f"{hook}-{every}", "warmup_steps": 0, "trace_every": every}
        train(HOOKS[hook](TRACES * every, **options), group)


def come_late(hook, group):
    """Rank 0 waits for rank 1 three times in each step, each time in another way."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    model.register_comm_hook(None, allreduce_hook)
    owners = (dist.ProcessGroup, dist.Work, torch.ops._c10d_functional.all_reduce)
    functional.all_reduce(torch.ones(4), "sum", group).wait()
    before = [dict(vars(owner)) for owner in owners]
    for _ in HOOKS[hook](6, run=f"{hook}-late", warmup_steps=2, trace_every=1):
        for wait in (
            lambda: model(torch.ones(4)).sum().backward(),
            lambda: dist.all_reduce(torch.ones(4)),
            lambda: dist.all_reduce(torch.ones(4), async_op=True).wait(),
        ):
            time.sleep(LATE_S * dist.get_rank())
            wait()
    assert [dict(vars(owner)) for owner in owners] == before


def end_late(hook, group):
    """Rank 0's gloo thread stays runnable after it has woken DDP, like one that has no core."""
    ended_on = []

    def compute(_):
        thread = threading.current_thread()
        # Without the GIL, for far longer than it takes to stop a trace.
        hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
        ended_on.append(thread)

    def reduce(_, bucket):
        if dist.get_rank():
            dist.barrier(group)
        future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        result = future.then(lambda done: done.value()[0])
        if dist.get_rank() == 0:
            # Rank 1 has not joined yet, so the callback is left to gloo's thread.
            future.add_done_callback(compute)
            dist.barrier(group)
        return result

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    model.register_comm_hook(None, reduce)
    for number in HOOKS[hook](TRACES, run=f"{hook}-ends-late", warmup_steps=0, trace_every=1):
        # A write into freed memory does not always fault.
        assert dist.get_rank() or len(ended_on) == number, "a trace stopped before gloo's thread"
        model(torch.ones(4)).sum().backward()
    assert threading.main_thread() not in ended_on


def main(job, hook, rank, store):
    timeout = timedelta(seconds=20)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=int(rank))
    group = dist.new_group(timeout=timeout)
    globals()[job](hook, group)
    # A gloo thread that still holds a tensor when Python ends aborts the process.
    dist.barrier()
    del group
    gc.collect()
    dist.destroy_process_group()


@pytest.fixture
def run_ranks(run, tmp_path):
    def run_ranks(job, hook, **variables):
        def start(rank):
            command = (sys.executable, __file__, job.__name__, hook, rank, tmp_path / "store")
            run(*command, GLOO_SOCKET_IFNAME="lo", **variables)

        with ThreadPoolExecutor() as pool:
            list(pool.map(start, range(2)))

    return run_ranks


@pytest.mark.parametrize("hook", HOOKS)
def test_an_operation_may_outlast_its_trace(run_ranks, client, hook):
    run_ranks(outlast, hook, **ALLOCATOR)
    for every in SPACINGS:
        table = client.op_table("gloo", group_by="type", run=f"{hook}-{every}")
        assert table.steps == 2 * TRACES
        assert "gloo:all_reduce" in [row.name for row in table.rows]


@pytest.mark.parametrize("hook", HOOKS)
def test_a_trace_waits_for_a_thread_that_has_woken_ddp(run_ranks, client, hook):
    run_ranks(end_late, hook, **ALLOCATOR)
    table = client.op_table("gloo", group_by="type", run=f"{hook}-ends-late", workers=["rank-0"])
    assert table.steps == TRACES
    assert "gloo:all_reduce" in [row.name for row in table.rows]


@pytest.mark.parametrize("hook", HOOKS)
def test_every_wait_is_communication(run_ranks, client, hook):
    run_ranks(come_late, hook)
    summary = client.summary("gloo", run=f"{hook}-late", workers=["rank-0"])
    assert summary.breakdown.communication_us == pytest.approx(3 * LATE_S * 1e6, rel=0.2)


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
        wait = dist.Work.wait
        with job, torch.profiler.profile() as profile, contextlib.ExitStack() as undo:
            _gloo.protect(profile, undo)
            assert dist.Work.wait is wait
        assert profile.experimental_config is None


def test_a_busy_python_thread_is_not_waited_for(monkeypatch):
    has_returned = threading.Event()

    def spin():
        deadline = time.monotonic() + 60
        while not has_returned.is_set() and time.monotonic() < deadline:
            pass
        return has_returned.is_set()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(_gloo, "_MOST_WAIT_S", 120)
    with alone_in("gloo"), ThreadPoolExecutor() as pool:
        was_still_busy = pool.submit(spin)
        _gloo.wait_for_threads()
        has_returned.set()
    assert was_still_busy.result()


def test_compiled_code_is_not_compiled_again(monkeypatch, server):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
    def step(x):
        x = functional.all_reduce(x + 1, "sum", dist.group.WORLD) * 2
        dist.all_reduce(x, async_op=True).wait()
        return x + 3

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    options = {"server": server.address, "run": "compiled", "warmup_steps": 2, "trace_every": 1}
    with alone_in("gloo"), stepscope.Profiler("gloo", **options) as profiler:
        results = []
        for _ in range(4):
            with profiler.step():
                results.append((step(torch.ones(1)).item(), len(graphs)))
    assert results == [(7, 2)] * 4


@pytest.mark.skipif(not _gloo._drops_late_ends(), reason="its options are left alone")
def test_the_options_of_a_profile_are_kept(monkeypatch):
    def schedule(_):
        _gloo.protect(_calling_profile(), contextlib.ExitStack())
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

"""What samples of the stack make of real loops, which need no framework."""

import asyncio
import subprocess
import time

import pytest

import stepscope
from stepscope import _probes

STEPS = 40


def load():
    time.sleep(0.03)


def batches(count=STEPS):
    for number in range(count):
        load()
        yield number


def train():
    time.sleep(0.01)


class Loader:
    """Known to a probe, as a DataLoader is."""

    def __next__(self):
        return load()


_probes._time_fetches(Loader, "__next__")


def iterates(profiler):
    for _ in batches():
        with profiler.step():
            train()


def calls_next_in_the_block(profiler):
    source = batches()
    for _ in range(STEPS):
        with profiler.step():
            next(source)
            train()


def reads_a_loader_in_chunks(profiler):
    def shuffled(loader):
        for _ in range(STEPS // 10):
            yield from [next(loader) for _ in range(10)]

    for _ in shuffled(Loader()):
        with profiler.step():
            train()


def sums_before_the_block(profiler):
    for _ in range(STEPS):
        sum(load() or 0 for _ in range(1))
        with profiler.step():
            train()


def validates_before_the_block(profiler):
    for _ in range(STEPS):
        for _ in batches(1):
            pass
        with profiler.step():
            train()


def runs_a_program(profiler):
    for _ in range(STEPS):
        with profiler.step():
            train()
        subprocess.run(["sleep", "0.03"], capture_output=True)


def awaits(profiler):
    async def loop():
        for _ in range(STEPS):
            await asyncio.sleep(0.03)
            with profiler.step():
                train()

    asyncio.run(loop())


def generates_in_the_block(profiler):
    for _ in range(STEPS):
        with profiler.step():
            for _ in batches(1):
                pass


@pytest.mark.parametrize(
    ("loop", "kind"),
    [
        (iterates, "input_bound"),
        (calls_next_in_the_block, "input_bound"),
        (reads_a_loader_in_chunks, "input_bound"),
        (sums_before_the_block, "work_between_steps"),
        (validates_before_the_block, "work_between_steps"),
        (runs_a_program, "work_between_steps"),
        (awaits, "work_between_steps"),
        (generates_in_the_block, None),
    ],
)
def test_a_wait_for_data_is_told_from_other_work(server, client, model, loop, kind):
    with stepscope.Profiler(model, server=server.address, overhead=0) as profiler:
        loop(profiler)
    kinds = {finding.kind for finding in client.findings(model).findings}
    # A busy machine makes slow steps of its own.
    assert kinds & {"input_bound", "work_between_steps"} == ({kind} if kind else set())
    assert client.summary(model).wall_time.phases == []


def test_ctrl_c_inside_the_hook_leaves_no_step_open(server, client, model):
    class Interrupts:
        def __int__(self):
            raise KeyboardInterrupt

    with stepscope.Profiler(model, server=server.address, overhead=0) as profiler:
        with pytest.raises(KeyboardInterrupt), profiler.step(tokens=Interrupts()):
            pass
        with profiler.step():
            pass
    assert client.summary(model).timed_steps == 1

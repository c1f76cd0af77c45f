"""One Profiler under threads and asyncio, on the real clock."""

import asyncio
import threading
import time

import pytest

import stepscope


@pytest.fixture
def profiler(server, model):
    with stepscope.Profiler(model, server=server.address, overhead=0) as profiler:
        yield profiler


def check_wall_time(client, model, steps, elapsed_s):
    summary = client.summary(model)
    wall = summary.wall_time
    assert (summary.timed_steps, wall.input_us) == (steps, 0)
    assert wall.total_us - wall.start_up_us <= elapsed_s * 1e6 * 1.05
    assert "input_bound" not in [finding.kind for finding in client.findings(model).findings]
    return summary, {phase.name: phase.time_us for phase in wall.phases}


def test_the_steps_of_threads_are_all_timed(profiler, client, model):
    together = threading.Barrier(4)

    def serve():
        for _ in range(10):
            with profiler.step(examples=1):
                together.wait()
                time.sleep(0.02)

    threads = [threading.Thread(target=serve) for _ in range(4)]
    began = time.perf_counter()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    elapsed_s = time.perf_counter() - began
    summary, _ = check_wall_time(client, model, 40, elapsed_s)
    assert summary.step_time.min_us >= 20_000
    assert summary.examples_per_second >= 40 / elapsed_s


@pytest.mark.parametrize("at_once", [1, 5])
def test_a_servers_idle_time_is_no_steps(profiler, client, model, at_once):
    latencies_s = []

    async def handle():
        began = time.perf_counter()
        with profiler.step():
            await asyncio.sleep(0.01)
        latencies_s.append(time.perf_counter() - began)

    async def serve():
        for _ in range(24):
            await asyncio.gather(*(handle() for _ in range(at_once)))
            await asyncio.sleep(0.02)

    began = time.perf_counter()
    asyncio.run(serve())
    summary, phases_us = check_wall_time(client, model, 24 * at_once, time.perf_counter() - began)
    assert 10_000 <= summary.step_time.min_us <= summary.step_time.max_us <= max(latencies_s) * 1e6
    assert phases_us["(idle)"] >= 23 * 20_000
    assert not client.findings(model).healthy


def test_a_phase_on_another_thread_takes_nothing_from_the_loop(profiler, client, model):
    def save():
        with profiler.phase("save"):
            time.sleep(0.02)

    for _ in range(2):
        with profiler.step():
            thread = threading.Thread(target=save)
            thread.start()
            thread.join()
    summary = client.summary(model)
    assert (summary.wall_time.phases, summary.step_time.min_us >= 20_000) == ([], True)

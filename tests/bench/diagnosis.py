"""How quickly each diagnosis answers for a run of a thousand workers."""

import tempfile
import time
from dataclasses import replace
from statistics import median
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from tests.bench import payloads
from tests.bench.figures import print_table, spread
from tests.bench.harness import MODEL, Bench, Load, send, stop
from tests.support import pb
from tests.support.client import TIMEOUT_S, Client
from tests.support.server import Server

TARGET_MS = 250
WORKERS = 1024
PERIOD_S = 15
SLOWDOWN = 1.5
BASE_MODEL = "base"
REPEATS = 9
# Before the shift, and after it. Times the workers, it is the most that may wait to be folded.
HALF_STEPS = 16
STEADY_STEPS = 2


def diagnosis(bench: Bench) -> None:
    workers = bench.size(WORKERS, 16)
    shift_s = (int(time.time()) // 60 - 5) * 60
    shift = {"seconds": shift_s}
    run = {"model": MODEL}
    questions = {
        "`diff`, two runs": (
            "Compare",
            pb.CompareRequest(selector=run, base={"model": BASE_MODEL}, fail_above=0.05),
        ),
        "`diff`, two time ranges": (
            "Compare",
            pb.CompareRequest(selector={**run, "start_time": shift}, base={"end_time": shift}),
        ),
        "`stragglers`": ("FindStragglers", pb.FindStragglersRequest(selector=run)),
        "`shifts`": ("FindShifts", pb.FindShiftsRequest(selector=run)),
        "`doctor`": ("GetFindings", pb.GetFindingsRequest(selector=run)),
    }
    columns: dict[str, dict[str, list[float]]] = {}

    def ask_all(server: Server, state: str) -> None:
        with Client(server.address) as client:
            for name, (method, request) in questions.items():
                first_ms, *later_ms = (
                    time_answer(client, method, request)[0] for _ in range(REPEATS)
                )
                columns.setdefault(f"{state}: first", {}).setdefault(name, []).append(first_ms)
                columns.setdefault(f"{state}: later", {}).setdefault(name, []).append(
                    median(later_ms)
                )
            _check(client, workers)

    before, after = _loads(bench, workers, shift_s)
    steady = [
        replace(
            load,
            steps=STEADY_STEPS,
            first_step=2 * HALF_STEPS,
            first_time_s=shift_s + HALF_STEPS * PERIOD_S,
        )
        for load in after
    ]
    for _ in range(bench.trials):
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            for loads, state in ((before, ""), (after, "Burst"), (steady, "Steady")):
                with bench.server(folder) as server:
                    for load in loads:
                        send(load, server)
                    if state:
                        ask_all(server, state)
                    stop(server)

    print(
        f"{workers:,} workers with {2 * HALF_STEPS} traced steps each. The second half is "
        f"{SLOWDOWN - 1:.0%} slower, and one worker is slower throughout. After a burst, all of "
        f"that half still waits to be folded; when steady, {STEADY_STEPS} more steps of each "
        "worker do. Each state starts with a new server, so the very "
        f"first answer also loads the run. The target is {TARGET_MS} ms.\n"
    )
    print_table(
        ["", *columns],
        ([name, *(spread(ms[name], " ms") for ms in columns.values())] for name in questions),
    )


def _loads(bench: Bench, workers: int, shift_s: int) -> tuple[list[Load], list[Load]]:
    """What is sent before the shift, another run to compare with included, and after it."""
    usual, slow, slowest = (
        payloads.paced(bench.folder, HALF_STEPS, SLOWDOWN**power) for power in range(3)
    )
    first_s = shift_s - HALF_STEPS * PERIOD_S
    before = Load(usual, workers - 1, HALF_STEPS, first_time_s=first_s, period_s=PERIOD_S)
    after = replace(before, payloads=slow, first_step=HALF_STEPS, first_time_s=shift_s)
    base = replace(before, model=BASE_MODEL, workers=workers, steps=4)
    return (
        [base, before, replace(before, payloads=slow, workers=1, first_worker=workers - 1)],
        [after, replace(after, payloads=slowest, workers=1, first_worker=workers - 1)],
    )


def time_answer(client: Client, method: str, request: Any) -> tuple[float, Any]:
    """The milliseconds that the RPC takes, without parsing, and its reply."""
    call = client.channel.unary_unary(f"/stepscope.v1.QueryService/{method}")
    request_bytes = request.SerializeToString()
    start_s = time.perf_counter()
    reply = call(request_bytes, timeout=TIMEOUT_S)
    elapsed_ms = 1000 * (time.perf_counter() - start_s)
    return elapsed_ms, GetMessageClass(pb.METHODS[method].output_type).FromString(reply)


def _check(client: Client, workers: int) -> None:
    """A quick answer counts only if it is right."""
    selector = {"model": MODEL}
    stragglers = [found.worker for found in client.FindStragglers(selector=selector).stragglers]
    shifts = [shift.step for shift in client.FindShifts(selector=selector).shifts]
    if len(stragglers) != 1 or not stragglers[0].endswith(str(workers - 1)):
        raise RuntimeError(f"the last worker is slow, but these are accused: {stragglers}")
    if len(shifts) != 1 or abs(shifts[0] - HALF_STEPS) > 2:
        raise RuntimeError(f"step {HALF_STEPS} is the first slow one, not {shifts}")

"""A made-up PyTorch job with repeated layers, as a hook would trace it. Times are in us."""

import random
from datetime import timedelta

from tests.e2e.harness.jobs import START
from tests.e2e.harness.kineto import KinetoTrace
from tests.support import pb

PARTS = [f"transformer/h/{i}/{part}" for i in range(4) for part in ("attn", "mlp")]
FORWARD_US = 1000
BACKWARD_US = 2000


def layered_step(number, factor=lambda path, is_backward: 1, tokens=8):
    """Each part runs one multiply in each pass, which `factor` stretches."""
    trace, now = KinetoTrace(None), 0
    for sequence, path in enumerate(PARTS):
        duration = round(FORWARD_US * factor(path, False))
        trace.module(path, now, duration + 2)
        trace.forward("aten::mm", now + 1, duration, sequence, [[tokens, 16], [16, 32]])
        now += duration + 2
    for sequence, path in reversed(list(enumerate(PARTS))):
        duration = round(BACKWARD_US * factor(path, True))
        trace.backward("MmBackward0", now, duration + 2, sequence)
        trace.op("aten::mm", now + 1, duration)
        now += duration + 2
    trace.range("Optimizer.step#SGD.step", now, 1500)
    trace.step(number, 0, now + 1500)
    return trace


def layered_job(model, steps, slowed=lambda number, path, is_backward: 1, **source):
    """Its requests, a second apart, with 2% of noise in each op."""
    dice = random.Random(f"{model}/{source}")
    for number in range(steps):
        trace = layered_step(
            number, lambda *op, number=number: slowed(number, *op) * dice.lognormvariate(0, 0.02)
        )
        yield pb.PushRequest(
            source={"model": model, **source},
            time=START + timedelta(seconds=number),
            trace={"data": trace.text().encode()},
        )

"""Pushing while a database comes back."""

from tests.e2e.harness.steps import push_request
from tests.support import pb
from tests.support.process import wait_until


def new_op_steps(model, name, count, first=0, **fields):
    """Steps of the stream `name`. Each brings an op, and so a chunk of the run's catalog."""
    return [
        push_request(model, n, ops={f"{name}_{n}": 100 * len(name) + n}, stream_id=name, **fields)
        for n in range(first, first + count)
    ]


def deliver(client, requests):
    """Pushes new requests one by one, each until it gets no RETRY, and returns them."""

    def answer(request):
        (ack,) = client.push_all([request])
        return ack.outcome != pb.OUTCOME_RETRY and ack

    for request in requests:
        ack = wait_until(lambda request=request: answer(request), "an outcome", 20)
        assert ack.outcome == pb.OUTCOME_COMMITTED, ack
    return list(requests)

"""A queue of requests, and which of them may be sent together."""

import collections
import dataclasses
import enum
import functools
import itertools
import time
from dataclasses import dataclass

from stepscope import _protos
from stepscope._capture import Claim

_IN_FLIGHT = 16
# The server holds only so much of one connection's unfinished requests.
_IN_FLIGHT_BYTES = 24 << 20
_MIN_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 5.0


class GraphShare(enum.IntEnum):
    """How much of the run's graph a request brings.

    The server counts FLOPs as a step arrives, so no request may overtake one that brings more.
    """

    NONE = 0
    OF_ITS_STEP = 1
    WHOLE = 2


@dataclass(eq=False)
class Request:
    field: str  # Of PushRequest.
    payload: bytes  # That field's message; for a trace, only its data.
    step: int | None = None
    input_wait_us: float = 0.0
    pushes: int = 1
    time_ns: int = 0
    # Given when it is first sent, so that drops leave no gaps.
    sequence: int = 0
    doubts: int = 0
    is_shrunk: bool = False
    # If it was traced for a capture.
    claim: Claim | None = None

    @functools.cached_property
    def graph_share(self) -> GraphShare:
        if self.field == "graph":
            return GraphShare.WHOLE
        if self.field == "run_metadata" and _protos.has_any(
            "RunMetadata", ("partition_graphs", "function_graphs"), self.payload
        ):
            return GraphShare.OF_ITS_STEP
        return GraphShare.NONE


@dataclass(eq=False)
class Lane:
    """Timings have one to themselves, so that they never wait behind a large trace."""

    queue: collections.deque[Request] = dataclasses.field(default_factory=collections.deque)
    paused_until: float = 0.0
    backoff_s: float = _MIN_BACKOFF_S
    is_refused: bool = False
    failing_since: float | None = None

    def pace(self, failed: bool) -> None:
        if failed:
            now = time.monotonic()
            self.failing_since = self.failing_since or now
            self.paused_until = now + self.backoff_s
            self.backoff_s = min(2 * self.backoff_s, _MAX_BACKOFF_S)
        else:
            self.failing_since = None
            self.backoff_s = _MIN_BACKOFF_S

    def batch(self) -> list[Request]:
        # One request is enough to learn whether a token is still refused.
        batch = list(itertools.islice(self.queue, 1 if self.is_refused else _IN_FLIGHT))
        # The calls of a batch run at once, and any of them may have to be made again.
        for index in range(1, len(batch)):
            if batch[index].graph_share < batch[index - 1].graph_share:
                del batch[index:]
                break
        sizes = itertools.accumulate(len(request.payload) for request in batch)
        return batch[: max(1, sum(size <= _IN_FLIGHT_BYTES for size in sizes))]

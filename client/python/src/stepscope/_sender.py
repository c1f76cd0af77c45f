"""One process's stream to the server: bounded queues, and the threads that empty them."""

import collections
import itertools
import math
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepscope import _protos, _pulse, _shrink, _timing
from stepscope._capture import Captures, Command
from stepscope._channel import Target
from stepscope._lane import Lane, Request
from stepscope._launcher import Place
from stepscope._log import Warnings, logger
from stepscope._relay import Relay, Reply
from stepscope._schedule import Plan
from stepscope._timing import LoopFacts, Timing

MAX_QUEUED_REQUESTS = 1024
MAX_QUEUED_TIMINGS = 100_000
_TIMINGS_PER_REQUEST = 2000
# Timings wait to share a request. This is about the most that a killed job loses.
_TIMINGS_DELAY_S = 0.44
# Names beyond these add up under one.
_MAX_PHASES = 31
_OTHER_PHASES = "(other phases)"
_TRANSIENT = {"UNAVAILABLE", "DEADLINE_EXCEEDED"}
# No fault of the request, which waits for a better token.
_REFUSED = {"UNAUTHENTICATED", "PERMISSION_DENIED"}
# A dying connection can give these, but so can a request that will never pass.
_DOUBTFUL = {"ABORTED", "CANCELLED", "INTERNAL", "UNKNOWN"}
_MAX_DOUBTS = 5
# Readings of the wall clock that differ by more may lie either side of a leap.
_CLOCK_LEAP_NS = 60 * 10**9


@dataclass(frozen=True)
class Stats:
    """Each profile, graph, device or timing that this process pushed is in exactly one count."""

    pending: int = 0
    """Not yet acknowledged."""
    committed: int = 0
    rejected: int = 0
    """Refused for good, by the server or as malformed."""
    dropped: int = 0
    """Met a full queue, or was still unacknowledged at the close."""
    last_error: str | None = None


class Sender:
    """Only `wait` and `close` block."""

    def __init__(
        self,
        target: Target,
        source: dict[str, Any],
        place: Place,
        max_queued_bytes: int,
        flush_timeout_s: float,
        warnings: Warnings,
    ) -> None:
        self.place = place
        self.server = target.server
        self.relay = Relay(target)
        self.facts = LoopFacts()
        self.has_timings = self.has_hook = False
        # Lets a hook add what it has held back. A flush tells it how long it may wait.
        self.before_packing: Callable[[float | None], object] = bool
        # Lets a hook tell how it ends, with the exception that is passing through.
        self.on_close: Callable[[BaseException | None], object] = bool
        # The newest plan of rank 0's that was seen.
        self.heard_plan: Plan | None = None
        # The CPU time of shrinking each trace, until the loop takes it for its budget.
        self.shrinking_s: collections.deque[float] = collections.deque(maxlen=MAX_QUEUED_REQUESTS)
        self.source = _protos.message("PushRequest")(source=source).SerializeToString()
        self.start_ns: int = source["start_time"]["seconds"] * 10**9 + source["start_time"]["nanos"]
        self.identity = self.server, source["model"], source["run"], source["worker"], self.start_ns
        self._max_queued_bytes = max_queued_bytes
        self.flush_timeout_s = flush_timeout_s
        self._warnings = warnings
        self._stream_id = uuid.uuid4().hex
        self._sequences = itertools.count(1)
        # Appending takes no lock.
        self._timings: collections.deque[Timing] = collections.deque()

        # Guards all below.
        self._lock = threading.RLock()
        self.captures = Captures(self._lock)
        self._changed = threading.Condition(self._lock)
        self._profile_lane, self._timing_lane = self._lanes = Lane(), Lane()
        # Each lane's thread sleeps through what concerns only the other.
        self._wakers = {lane: threading.Condition(self._lock) for lane in self._lanes}
        self._phases_s: dict[str, float] = {}
        self._phase_names: set[str] = set()
        self._plan: Plan | None = None
        self._queued_bytes = 0
        self._counts: collections.Counter[str] = collections.Counter()
        self._last_error: str | None = None
        self._last_time_ns = self._last_step_ns = 0
        self._timings_due = 0.0
        self._reached = False
        self._close_at: float | None = None
        self._closed = self._has_last_steps = self._awaits_ending = False
        self.threads = [
            threading.Thread(target=self._run, args=[lane], name="stepscope-sender", daemon=True)
            for lane in self._lanes
        ]

    @property
    def is_closing(self) -> bool:
        return self._closed or self._close_at is not None

    def await_ending(self, is_awaited: bool) -> None:
        """Keeps the relay, within the usual timeout, until it has sent the last heartbeat."""
        with self._lock:
            self._awaits_ending = is_awaited
            self._wake_all()

    def add_timing(self, timing: Timing) -> bool:
        if self._closed or len(self._timings) >= MAX_QUEUED_TIMINGS:
            return self._drop()
        self._timings.append(timing)
        return True

    def add_phase(self, name: str, duration_s: float) -> None:
        with self._lock:
            if len(self._phase_names) < _MAX_PHASES:
                self._phase_names.add(name)
            name = name if name in self._phase_names else _OTHER_PHASES
            self._phases_s[name] = self._phases_s.get(name, 0.0) + duration_s

    def add(self, request: Request) -> bool:
        with self._lock:
            queue = self._profile_lane.queue
            full = (
                len(queue) >= MAX_QUEUED_REQUESTS
                or self._queued_bytes + len(request.payload) > self._max_queued_bytes
            )
            # An empty queue takes any size, which may shrink to fit the server's limit.
            if not self._closed and (not full or not queue or self._is_exempt(request)):
                self._enqueue(request, time.time_ns(), self._profile_lane)
                self._wakers[self._profile_lane].notify()
                return True
        return self._drop()

    def refuse(self, reason: str) -> bool:
        """Counts a push that is too malformed to send."""
        with self._lock:
            self._counts["rejected"] += 1
            self._last_error = reason
        self._warnings.once("malformed", reason)
        return False

    def announce_plan(self, plan: Plan) -> None:
        """It leaves with the next timings."""
        with self._lock:
            self._plan = plan

    def stats(self) -> Stats:
        with self._lock:
            queued = sum(request.pushes for lane in self._lanes for request in lane.queue)
            pending = len(self._timings) + queued
            return Stats(pending=pending, last_error=self._last_error, **self._counts)

    def wait(self, timeout_s: float | None = None) -> bool:
        """Waits until nothing is pending, and says whether that came to pass.

        Without a timeout it has the usual one, but does not wait for a server that was never
        reached, or has been away for longer than that.
        """
        self.before_packing(self.flush_timeout_s if timeout_s is None else timeout_s)
        began = time.monotonic()

        def hopeless() -> bool:
            since = [lane.failing_since for lane in self._lanes if lane.failing_since is not None]
            return bool(since) and (not self._reached or began - min(since) > self.flush_timeout_s)

        with self._lock:
            for lane in self._lanes:
                lane.paused_until = 0.0
            self._hurry()
            if timeout_s is None:
                deadline = self._close_at or began + self.flush_timeout_s
                self._changed.wait_for(lambda: self._is_empty() or hopeless(), deadline - began)
            else:
                self._changed.wait_for(self._is_empty, timeout_s)
            return self._is_empty()

    def close_soon(self, *, is_here: bool = False) -> None:
        """Lets the threads end by themselves, once they have delivered all or had time to.

        With `is_here`, this thread takes the hook's last steps. Only the loop's can ask its device.
        """
        self.on_close(sys.exc_info()[1] if is_here else None)
        if is_here:
            self.before_packing(self.flush_timeout_s)
        self.captures.forbid("the job ended")
        with self._lock:
            self._close_at = self._close_at or time.monotonic() + self.flush_timeout_s
            self._hurry()

    def close(self) -> None:
        try:
            self.close_soon(is_here=True)
            if any(thread.is_alive() for thread in self.threads):
                self.wait()
        finally:
            self._abandon()
            self.relay.interrupt()
        for thread in self.threads:
            if thread.is_alive():
                thread.join(timeout=1)

    def _has_unpacked(self) -> bool:
        # A phase goes by the time of a step.
        return bool(
            self._timings or self.captures.answers or (self._phases_s and self._last_step_ns)
        )

    def _is_empty(self) -> bool:
        is_queued = self._has_unpacked() or any(lane.queue for lane in self._lanes)
        return not is_queued and not self._awaits_ending

    def _hurry(self) -> None:
        self._timings_due = 0.0
        self._wake_all()

    def _wake_all(self) -> None:
        for condition in (self._changed, *self._wakers.values()):
            condition.notify_all()

    def _is_exempt(self, request: Request) -> bool:
        """More steps will come, but a description is given only once: a full queue takes one.

        It takes captured steps too, which someone waits for and the job's limits keep few.
        """
        if request.claim:
            return True
        return request.field in ("graph", "device") and all(
            queued.field != request.field for queued in self._profile_lane.queue
        )

    def _enqueue(self, request: Request, time_ns: int, lane: Lane) -> None:
        # Steps and labels keep their order even if the clock stands still or is set back a
        # little. After a leap back, it is the last stamp that was wrong.
        if self._last_time_ns - time_ns <= _CLOCK_LEAP_NS:
            time_ns = max(time_ns, self._last_time_ns + 1000)
        request.time_ns = self._last_time_ns = time_ns
        lane.queue.append(request)
        self._queued_bytes += len(request.payload)

    def _drop(self) -> bool:
        with self._lock:
            self._counts["dropped"] += 1
        cause = "the pusher is closed" if self._closed else f"{self.server} is not keeping up"
        self._warnings.once("delivery", f"{cause}, so steps are being dropped")
        return False

    def _abandon(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self.before_packing = self.on_close = bool
            self._awaits_ending = False
            self._counts["dropped"] += self.stats().pending
            self._timings.clear()
            self._phases_s.clear()
            self.captures.answers.clear()
            for lane in self._lanes:
                lane.queue.clear()
            self._wake_all()
            dropped = self._counts["dropped"]
        if dropped:
            text = f"{dropped} profiles and timings were not delivered to {self.server}"
            if self._warnings.given("delivery"):
                logger.info("stepscope: %s", text)
            else:
                self._warnings.once("delivery", text)

    def _run(self, lane: Lane) -> None:
        try:
            path = _protos.rpc_path("Push")
            while (batch := self._next_batch(lane)) is not None:
                _pulse.count_turn()
                for request in batch:
                    self._shrink(request)
                if batch:
                    replies = self.relay.call([(path, self._encode(each)) for each in batch])
                    self._settle(lane, batch, replies)
        except Exception as error:
            self._warnings.once("delivery", f"no more steps will be sent, because of {error!r}")
        finally:
            self._abandon()
            self.relay.interrupt()
            self.relay.reset()

    def _next_batch(self, lane: Lane) -> list[Request] | None:
        """Waits for work, or for a while. None means that the thread should end."""
        is_timing = lane is self._timing_lane
        # Not under the lock, which the hook takes under its own.
        if is_timing and time.monotonic() >= self._timings_due:
            is_closing = self._close_at is not None
            self.before_packing(self.flush_timeout_s if is_closing else None)
            self._has_last_steps = is_closing
        with self._lock:
            now = time.monotonic()
            is_done = self._has_last_steps and self._is_empty()
            if self._closed or is_done or now > (self._close_at or math.inf):
                return None
            if is_timing and self._close_at and not self._has_last_steps:
                self._timings_due = 0.0
                return []
            if now >= lane.paused_until:
                if is_timing and now >= self._timings_due and lane.failing_since is None:
                    self._pack_timings(now)
                if lane.queue:
                    return lane.batch()
                wake_at = self._timings_due if is_timing else math.inf
            else:
                wake_at = lane.paused_until
            wake_at = min(wake_at, self._close_at or math.inf)
            self._wakers[lane].wait(None if wake_at == math.inf else wake_at - now)
        return []

    def _pack_timings(self, now: float) -> None:
        if self._has_unpacked():
            timings = _protos.message("Timings")()
            time_ns = self._timings[0].time_ns if self._timings else self._last_step_ns
            # The server would reject all the timings that travel with a bad time.
            while (
                self._timings
                and len(timings.steps) < _TIMINGS_PER_REQUEST
                and abs(self._timings[0].time_ns - time_ns) <= _CLOCK_LEAP_NS
            ):
                timing = self._timings.popleft()
                timing.add_to(timings)
                time_ns = self._last_step_ns = timing.time_ns
            if not self._timings:
                self._pack_rest(timings, time_ns)
            request = Request("timings", timings.SerializeToString(), pushes=len(timings.steps))
            self._enqueue(request, time_ns, self._timing_lane)
            self.has_timings = True
        if not self._timings and not self.captures.answers:
            self._timings_due = now + _TIMINGS_DELAY_S

    def _pack_rest(self, timings: Any, time_ns: int) -> None:
        for name, duration_s in self._phases_s.items():
            _timing.add_phase(timings, name, duration_s, time_ns)
        self._phases_s.clear()
        self.facts.add_to(timings)
        if self._plan:
            timings.plan.last_index, timings.plan.next_index = self._plan
            self._plan = None
        if self.captures.answers:
            answer = self.captures.answers.popleft()
            timings.capture.CopyFrom(_protos.message("CaptureAnswer")(**answer._asdict()))

    def _shrink(self, request: Request) -> None:
        is_large = request.field == "trace" and len(request.payload) > _shrink.LEAST_BYTES
        if request.is_shrunk or not is_large:
            return
        if not (shrunk := self.relay.shrink(request.payload, request.input_wait_us)):
            return
        (self.captures.charge if request.claim else self.shrinking_s.append)(shrunk.cpu_s)
        with self._lock:
            self._queued_bytes += len(shrunk.payload) - len(request.payload)
            request.field, request.payload, request.is_shrunk = shrunk.field, shrunk.payload, True

    def _encode(self, request: Request) -> bytes:
        request.sequence = request.sequence or next(self._sequences)
        payload = request.payload
        if request.field == "trace":
            trace = _protos.message("Trace")(data=payload, input_wait_us=request.input_wait_us)
            payload = trace.SerializeToString()
        header = _protos.message("PushRequest")(
            stream_id=self._stream_id, sequence=request.sequence, step=request.step
        )
        if request.claim:
            header.capture_id = request.claim.capture.id
        header.time.seconds, header.time.nanos = divmod(request.time_ns, 1_000_000_000)
        embedded = _protos.embed("PushRequest", request.field, payload)
        return b"".join((self.source, header.SerializeToString(), embedded))

    def _settle(self, lane: Lane, batch: list[Request], replies: list[Reply]) -> None:
        obstacle = refusal = rejection = None
        with self._lock:
            if self._closed:
                return
            for request, reply in zip(batch, replies, strict=True):
                request.doubts += reply.code in _DOUBTFUL
                if reply.code in _REFUSED:
                    refusal = self._last_error = reply.details
                    continue
                if reply.code in _TRANSIENT or (
                    reply.code in _DOUBTFUL and request.doubts < _MAX_DOUBTS
                ):
                    obstacle = self._last_error = reply.details
                    continue
                self._reached = True
                lane.queue.remove(request)
                self._queued_bytes -= len(request.payload)
                self._counts["committed" if reply.code == "OK" else "rejected"] += request.pushes
                if reply.code != "OK":
                    rejection = self._last_error = reply.details
                    if request.claim:
                        self.captures.lose(request.claim, f"a trace was rejected: {rejection}")
                elif request.field == "timings":
                    self._hear(reply.body)
            lane.is_refused = refusal is not None
            lane.pace(failed=lane.is_refused or obstacle is not None)
        # Logging may block, so it waits until the lock is free.
        if rejection is not None:
            self._warnings.once("rejected", f"{self.server} rejected a push: {rejection}")
        if refusal is not None:
            self._warnings.once(
                "access",
                f"no access to {self.server}: {refusal}. Training goes on, and steps wait in a "
                "bounded queue for a token that is accepted.",
            )
        if obstacle is not None:
            self._warnings.once(
                "delivery",
                f"cannot deliver to {self.server}. Training goes on, and steps wait in a bounded "
                f"queue; those that never arrive count in `stats.dropped`. Cause: {obstacle}",
            )
        with self._lock:
            self._changed.notify_all()
        if any(reply.code == "DEADLINE_EXCEEDED" for reply in replies):
            self.relay.reset()

    def _hear(self, acknowledgement: bytes) -> None:
        reply = _protos.message("PushResponse").FromString(acknowledgement)
        if reply.HasField("plan") and self.place.rank > 0:
            self.heard_plan = Plan(reply.plan.last_index, reply.plan.next_index)
        if reply.HasField("capture"):
            asked = reply.capture
            first_index = asked.first_index if asked.HasField("first_index") else None
            self.captures.hear(Command(asked.id, asked.steps, asked.stack, first_index))
            if self.captures.answers:
                self._timings_due = 0.0

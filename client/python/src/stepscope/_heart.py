"""Sends a job's heartbeats from its relay, which needs neither the job's GIL nor its life."""

import contextlib
import importlib
import math
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from stepscope import _board, _dumps, _endings, _judge, _link, _loader_workers, _places, _protos
from stepscope._beat import PERIOD_S, Beat
from stepscope._board import Board
from stepscope._endings import Ending
from stepscope._judge import Judge, Verdict
from stepscope._link import Look, Setup
from stepscope._process import Handovers, Process, is_blocked
from stepscope._timing import clean

# For how long an ending is tried: after a death, and while the job waits for it.
LAST_TRIES_S = 10.0
_AWAITED_TRIES_S = 3.0
_TICK_S = 0.25
_CALM_TICK_S = 1.0
_LOOK_EVERY_S = 1.0
_CALL_TIMEOUT_S = 4.0
_RETRY_S = 0.5
# A thread that takes longer to answer cannot get the GIL.
_SILENT_S = 2.0
# After an exception, the stacks are those of cleaning up. The stall before it says more.
_UNWINDING_S = 10.0
# An exception that long before a death was not its cause.
_SIGN_LASTS_S = 60.0
# Peers that have waited for this worker must be heard to go on before it stops excusing them.
_PEERS_FIRST_S = 1.0
_MOST_THREADS = 16

# Takes a PushRequest and a timeout. Gives the PushResponse, which is empty after a refusal, or None
# if it is worth trying again.
Push = Callable[[bytes, float], bytes | None]


def run(link: socket.socket, push: Push) -> None:
    """Returns once the job has ended. A job without a hook never says a word."""
    reader = _link.Reader(link)
    with contextlib.suppress(EOFError):
        if files := _link.receive_files(link):
            while not (setup := reader.read()):
                pass
            _Heart(link, reader, setup, files, push).run()


class _Mailbox:
    """Sends only the newest heartbeat, so that none pile up."""

    def __init__(self, push: Push) -> None:
        self._push = push
        self._request = b""
        self._is_full = threading.Event()
        self.reached_at: float | None = None
        self.has_failed = False
        self.asked_period_s = PERIOD_S
        threading.Thread(target=self._run, daemon=True).start()

    def post(self, request: bytes) -> None:
        self._request, self.has_failed = request, False
        self._is_full.set()

    def _run(self) -> None:
        while self._is_full.wait():
            self._is_full.clear()
            reply = self._push(self._request, _CALL_TIMEOUT_S)
            if reply is None:
                self.has_failed = True
                continue
            self.reached_at = time.monotonic()
            asked = _protos.message("PushResponse").FromString(reply).heartbeat_period
            self.asked_period_s = max(asked.seconds, PERIOD_S)


class _Heart:
    def __init__(
        self, link: socket.socket, reader: _link.Reader, setup: Setup, files: list[int], push: Push
    ) -> None:
        self._link, self._reader, self._setup, self._push = link, reader, setup, push
        self._board = Board(files[0])
        self._files = _dumps.Files(*files[1:])
        self._process = Process(setup.pid)
        self._mailbox = _Mailbox(push)
        self._judge = Judge(self._board, setup, time.monotonic())
        # Set while a look is awaited.
        self._asked_at: float | None = None
        self._turns, self._turned_at = 0, time.monotonic()
        # Set while the hook's threads get no turn.
        self._handovers: Handovers | None = None
        self._is_gil_passed = False
        self._dump_start: int | None = None
        self._look: Look | None = None
        self._looked_at = self._dumped_at = self._overdue_at = self._sent_at = -PERIOD_S
        self._stall: dict[str, Any] | None = None
        self._verdict: Verdict | None = None
        self._news: object = None
        self._period_s = PERIOD_S  # As the last heartbeat gave it.

    def run(self) -> None:
        parent = os.getppid()
        # A fork that Python was not told of holds the link open.
        with contextlib.suppress(EOFError, ConnectionError):
            while os.getppid() == parent:
                self._tick(time.monotonic())
                is_readable = select.select([self._link], [], [], self._rest_s())[0]
                if is_readable and (look := self._reader.read()):
                    self._asked_at = None
                    self._see(look)
        self._end(time.monotonic())
        with contextlib.suppress(OSError):
            self._link.send(_link.DONE)

    def _rest_s(self) -> float:
        due_at = min(self._judge.overdue_at(), self._sent_at + self._period_s - _TICK_S)
        return (
            _TICK_S if self._stall else min(max(due_at - time.monotonic(), _TICK_S), _CALM_TICK_S)
        )

    def _tick(self, now: float) -> None:
        self._judge.tick(now)
        self._follow_gil(now)
        sign: Ending | None = self._board.read(_board.ENDING)
        ending = sign if sign and sign.is_final else None
        if ending or now <= self._judge.overdue_at():
            self._end_stall(now)
        elif not (sign and now - sign.at < _UNWINDING_S):
            self._overdue_at = now
            self._watch(now)
            if self._look:
                self._verdict = self._judge.verdict(time.monotonic())
                self._stall = self._describe(self._look, self._verdict)
        verdict = self._verdict
        news = ending or (verdict and (verdict.is_hung, verdict.is_waiting))
        period_s = _LOOK_EVERY_S if self._mailbox.has_failed else self._period_s - _TICK_S
        is_due = news != self._news or now >= self._sent_at + period_s
        if is_due and not self._board.counts[_board.IS_MUTED]:
            self._news, self._sent_at = news, now
            self._period_s = self._mailbox.asked_period_s
            self._mailbox.post(self._encode(ending))

    def _follow_gil(self, now: float) -> None:
        if self._turns != (turns := self._board.counts[_board.GIL_TURNS]):
            if now > self._turned_at + _SILENT_S:  # A long call has returned.
                self._judge.note_progress(now)
            # The stacks may have changed.
            self._turns, self._turned_at, self._dump_start = turns, now, None
        # The job's own threads can take every turn.
        if self._asked_at is None or now < max(self._asked_at, self._turned_at) + _TICK_S:
            self._handovers, self._is_gil_passed = None, False
            return
        self._handovers = self._handovers or Handovers(self._setup.pid)
        self._is_gil_passed = self._handovers.cores() > _judge.BUSY_CORES
        if self._is_gil_passed:
            self._judge.note_work(now)

    def _end_stall(self, now: float) -> None:
        verdict = self._verdict
        was_excusing = verdict and not verdict.is_hung and not verdict.is_waiting
        if not was_excusing or now >= self._overdue_at + _PEERS_FIRST_S:
            self._stall = self._verdict = None
        self._look = None

    def _watch(self, now: float) -> None:
        verdict = self._judge.verdict(now)
        # A notebook may be idle for days.
        every_s = _LOOK_EVERY_S if verdict.limit_s else PERIOD_S
        if now < self._looked_at + every_s:
            return
        if self._asked_at is None:
            is_stale = self._judge.unfinished is None or now > self._dumped_at + PERIOD_S
            # A dump holds the GIL for some 50 ms.
            wants_dumps = is_stale and verdict.limit_s > 0 and verdict.still_s >= _judge.SETTLED_S
            self._dumped_at = now if wants_dumps else self._dumped_at
            self._asked_at, self._dump_start = now, None
            self._link.send(_link.LOOK_AND_DUMP if wants_dumps else _link.LOOK)
        elif now > max(self._asked_at, self._turned_at) + _SILENT_S and (
            look := self._look_by_signal(verdict)
        ):
            self._see(look)

    def _look_by_signal(self, verdict: Verdict) -> Look | None:
        pid, counts, file = self._setup.pid, self._board.counts, self._files.asked
        witness, turns = counts[_board.WITNESS_ID], self._turns
        if self._process.is_stopped():
            return Look(progress=turns)
        # No stack can change until the thread has had a turn, so one signal is enough.
        if self._dump_start is None:
            # Reading the frames of running code can crash the job.
            if self._is_gil_passed and not verdict.is_hung:
                return Look(progress=turns, holds_gil=True)
            if not is_blocked(pid, witness):
                return None
            self._dump_start = _dumps.size(file)
            _dumps.ask(pid, witness)
            _dumps.wait(file, self._dump_start)
        stacks = _dumps.read(file, self._dump_start)
        own = stacks.pop(self._board.counts[_board.THREAD], None)
        others = [("thread", stack) for stack in stacks.values()]
        return Look([own] if own else [], others=others, progress=turns, holds_gil=True)

    def _see(self, look: Look) -> None:
        usage = self._process.usage(look.native_id)
        if look.samples and _places.waits_for_loader(look.samples[-1]):
            look = look._replace(loader=_loader_workers.find_stuck(usage.descendants))
        self._looked_at = now = time.monotonic()
        self._judge.tick(now)
        self._judge.see(look, usage, now)
        self._look = look

    def _describe(self, look: Look, verdict: Verdict) -> dict[str, Any]:
        libraries = self._setup.libraries
        own = look.samples[-1] if look.samples else ()
        level = _places.own_level(own, libraries)
        others = [each for each in look.others if not _places.is_stepscope_thread(each[1])]
        others.sort(key=lambda each: -_places.own_level(each[1], libraries))
        threads = [*filter(None, [look.loader]), (look.name, own), *others] if own else []
        return {
            "still_us": verdict.still_s * 1e6,
            "limit_us": verdict.limit_s * 1e6,
            "threads": [
                {"name": clean(name[:100]), "frames": _places.to_wire(stack, libraries, level)}
                for name, stack in threads[:_MOST_THREADS]
            ],
            "holds_gil": look.holds_gil,
            "waits_for_peers": verdict.waits_for_peers,
            "rank": self._setup.rank,
            "recorder_dumps": self._judge.unfinished.dumps if self._judge.unfinished else (),
        }

    def _encode(self, ending: Ending | None) -> bytes:
        return Beat.read(self._setup, self._board).encode(self._period_s, ending, self._stall)

    def _end(self, now: float) -> None:
        if self._board.counts[_board.IS_MUTED]:
            return
        ending: Ending | None = self._board.read(_board.ENDING)
        deadline = now + LAST_TRIES_S
        if ending and ending.is_final:
            # The job waits for this, but not for a server that has long been away.
            reached_at = self._mailbox.reached_at
            away_s = math.inf if reached_at is None else now - reached_at - self._period_s
            deadline = now if away_s > self._setup.flush_timeout_s else now + _AWAITED_TRIES_S
        else:
            ending = self._explain_death(ending, now)
        # A first call would load it after the ages were taken, and deaths are ordered by those.
        importlib.import_module("grpc")
        while self._push(self._encode(ending), _CALL_TIMEOUT_S) is None:
            if time.monotonic() >= deadline:
                break
            time.sleep(_RETRY_S)

    def _explain_death(self, sign: Ending | None, now: float) -> Ending:
        told = self._board.counts[_board.EXIT_STATUS]
        code = told - 1 if told else self._process.exit_code()
        if code == 0:
            return Ending(_endings.FINISHED, now)
        # A launcher ends the ranks that are still cleaning up, the first to fail among them.
        if sign and now - sign.at < _SIGN_LASTS_S:
            return sign
        if code and code > 0:
            return Ending(_endings.FAILED, now, f"SystemExit: {code}")
        stacks = _dumps.read(self._files.terminated)
        number = -code if code else int(signal.SIGTERM) if stacks else 0
        stack, libraries = stacks.get(0, ()), self._setup.libraries
        frames = _places.to_wire(stack, libraries, _places.own_level(stack, libraries))
        return Ending(_endings.KILLED, now, frames=tuple(frames), signal=number)

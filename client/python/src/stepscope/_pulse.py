"""The job's side of heartbeats: it keeps the board up to date, and shows the relay its stacks."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from stepscope import (
    _board,
    _dumps,
    _endings,
    _exit_status,
    _launch,
    _link,
    _places,
    _relay,
    _witness,
)
from stepscope._beat import Beat
from stepscope._board import (
    ENDED_AT,
    IS_MUTED,
    LAST_PATIENCE,
    MOVED_AT,
    PATIENCE,
    STEP,
    STEPS,
    THREAD,
    Board,
    Patience,
)
from stepscope._log import logger
from stepscope._timing import INT64

if TYPE_CHECKING:
    from stepscope._sender import Sender

PAUSE = "pause"
# Compilation and tuning go on after the first.
_FIRST_STEPS = 3
_FIND_LOOP_EVERY_S = 1.0
_MOST_LOOPS = 8
_MOST_PHASE_LETTERS = 200
_LONGEST_RESTART_WAIT_S = 60.0
_ORDINARY, _LONG, _ENDLESS = int(Patience.ORDINARY), int(Patience.LONG), int(Patience.ENDLESS)

# Those of this process that have not ended. It is replaced, never changed, so it needs no lock.
_pulses: tuple[Pulse, ...] = ()
_steps: collections.Counter[object] = collections.Counter()  # By source.
_os_exit = os._exit


class Pulse:
    """One hook's. Until `start`, it does nothing.

    Args:
        progress: gives something that changes while the job gets on within a step.
    """

    def __init__(self, sender: Sender, progress: Callable[[], object]) -> None:
        self._sender = sender
        self._progress = progress
        self._board: Board | None = None
        self._file = -1
        self._link: socket.socket | None = None
        self._key = hash(sender.identity)
        self._ended_steps = 0
        self._phase = ""
        self._is_serving = False
        self._loops: list[_places.StepLoop] = []
        self._find_loop_at = 0.0
        self._has_ended = False

    def start(self) -> None:
        """Call as the first step begins, with the fork lock."""
        global _pulses
        if os.name != "posix" or self._sender.is_closing:
            return
        try:
            self._file = _board.new_file()
            self._board = board = Board(self._file)
            board.times[ENDED_AT] = board.times[MOVED_AT] = time.monotonic()
            board.counts[STEPS] = _steps[self._key]
            board.counts[PATIENCE] = _LONG
            # Here, since the first step may never let another thread run.
            self._connect()
            thread = threading.Thread(target=self._serve, name="stepscope-witness", daemon=True)
            thread.start()
            board.counts[_board.WITNESS_ID] = thread.native_id or 0
        except (OSError, RuntimeError, ValueError) as error:
            logger.debug("stepscope: no heartbeats will be sent: %r", error)
            self._has_ended = True
            self._release()
            return
        _pulses = (*_pulses, self)
        # How the process ends no longer says anything of earlier hooks.
        _exit_status.finished.clear()
        self._sender.on_close = self.end
        if os._exit is _os_exit:
            os._exit = _exit

    def begin_step(self, number: int, *, is_serving: bool) -> None:
        """A server's steps overlap, or each comes on another thread or task."""
        if not (board := self._board):
            return
        board.counts[STEP] = number if number in INT64 else 0
        board.counts[THREAD] = threading.get_ident()
        self._is_serving = is_serving
        now = self.move("")
        if now > self._find_loop_at:
            self._find_loop_at = now + _FIND_LOOP_EVERY_S * (self._ended_steps >= _FIRST_STEPS)
            with contextlib.suppress(Exception):
                self._find_loop(board)

    def end_step(self, phase: str, *, completed: bool) -> None:
        if not (board := self._board):
            return
        self._ended_steps += completed
        now = self.move(phase)
        if completed:
            board.times[ENDED_AT] = now
            board.counts[STEPS] = _steps[self._key] = _steps[self._key] + 1
            if _endings.sign:
                _endings.forget()

    def move(self, phase: str) -> float:
        """Tells that the loop has got on, and is now in that phase or in none. Gives the time."""
        now = time.monotonic()
        if not (board := self._board):
            return now
        if phase != self._phase:
            self._phase = phase
            board.write(_board.PHASE, phase[:_MOST_PHASE_LETTERS])
        if self._is_serving or phase == PAUSE:
            patience = _ENDLESS
        else:
            patience = _LONG if phase or self._ended_steps < _FIRST_STEPS else _ORDINARY
        board.counts[PATIENCE] = patience
        # A hook is not held up while another gets on. Of those of one worker, only this speaks.
        for pulse in _pulses:
            if other := pulse._board:
                other.times[MOVED_AT] = now
                other.counts[LAST_PATIENCE] = patience
                if pulse._key == self._key:
                    other.counts[IS_MUTED] = pulse is not self
        return now

    def end(self, error: BaseException | None) -> None:
        """Has the relay send the ending, and does not wait. The sender is told when it has left."""
        global _pulses
        board, self._board = self._board, None
        if not board:
            return
        self._has_ended = True
        _pulses = tuple(pulse for pulse in _pulses if pulse is not self)
        self._sender.await_ending(True)
        ending = _endings.conclude(error)
        board.write(_board.ENDING, ending)
        if ending.state == _endings.FINISHED and not board.counts[IS_MUTED]:
            worker = self._sender.relay.target, Beat.read(self._setup, board)
            _exit_status.finished[self._sender.identity] = worker
        self._hang_up()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            if link := self._link:
                link.shutdown(socket.SHUT_WR)

    def _find_loop(self, board: Board) -> None:
        libraries = _places.find_libraries()
        frames = _witness.callers(sys._getframe(1))
        _endings.watch(frames, libraries)
        loop = _witness.find_step_loop(frames, libraries)
        if loop and loop not in self._loops:
            self._loops = [loop, *self._loops[: _MOST_LOOPS - 1]]
            board.write(_board.LOOPS, self._loops)

    def _connect(self) -> None:
        sender = self._sender
        self._setup = setup = _link.Setup(
            pid=os.getpid(),
            source=sender.source,
            rank=sender.place.rank,
            launched_at=_launched_at(sender.start_ns),
            flush_timeout_s=sender.flush_timeout_s,
            is_interactive=_launch.is_interactive(),
            libraries=_places.find_libraries(),
        )
        self._link = link = sender.relay.open_link()
        # If the relay has died already, reading tells.
        with contextlib.suppress(ConnectionError):
            _link.send(link, setup, [self._file, *_dumps.files()])
        if self._has_ended:
            self._hang_up()

    def _serve(self) -> None:
        wait_s = 0.1
        try:
            while not self._answer():
                time.sleep(wait_s)
                wait_s = min(2 * wait_s, _LONGEST_RESTART_WAIT_S)
                with _relay.fork_lock:
                    assert self._link
                    self._link.close()
                    self._sender.relay.reset_if_dead()
                    self._connect()
        except Exception as error:  # Such as that the relay was closed.
            logger.debug("stepscope: heartbeats have ended: %r", error)
        finally:
            self._release()
            self._sender.on_close = bool
            self._sender.await_ending(False)

    def _answer(self) -> bool:
        """True once the ending has left, and False if the relay has died."""
        assert self._link
        while True:
            try:
                word = self._link.recv(1)
            except ConnectionError:
                return False
            if word in (b"", _link.DONE):
                return bool(word)
            if board := self._board:
                look = _witness.look(
                    board, self._progress(), with_dumps=word == _link.LOOK_AND_DUMP
                )
                with contextlib.suppress(ConnectionError):
                    _link.send(self._link, look)
                count_turn()

    def _release(self) -> None:
        global _pulses
        _pulses = tuple(pulse for pulse in _pulses if pulse is not self)
        self._board = None
        file, self._file = self._file, -1
        if self._link:
            self._link.close()
        if file >= 0:
            os.close(file)


def count_turn() -> None:
    """Call as a thread wakes. Between two long calls of the job, only one may get the GIL."""
    for pulse in _pulses:
        if board := pulse._board:
            board.count_turn()


@functools.lru_cache(maxsize=64)
def _launched_at(start_ns: int) -> float:
    """Hooks that share a start must agree on their uptime, even if the wall clock leaps."""
    return time.monotonic() - max(time.time_ns() - start_ns, 0) / 1e9


def _publish(sign: _endings.Ending | None) -> None:
    for pulse in _pulses:
        if board := pulse._board:
            board.write(_board.ENDING, sign)


def _exit(status: int) -> NoReturn:
    """Stands for `os._exit`. Only a recent Linux tells the relay how a process has ended."""
    with contextlib.suppress(Exception):
        for pulse in _pulses:
            if board := pulse._board:
                board.counts[_board.EXIT_STATUS] = status % 256 + 1
    _os_exit(status)


def _forget_parent() -> None:
    for pulse in _pulses:
        pulse._release()
    _steps.clear()


_endings.on_sign = _publish
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)

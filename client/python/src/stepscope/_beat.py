"""One heartbeat, as it is read from the board and written to the wire."""

import time
from typing import NamedTuple

from stepscope import _board, _protos
from stepscope._board import Board
from stepscope._endings import Ending
from stepscope._link import Setup

# Unless the server asks for a longer one.
PERIOD_S = 5.0


class Beat(NamedTuple):
    """What every heartbeat says."""

    source: bytes
    launched_at: float
    steps: int
    step: int
    ended_at: float
    phase: str | None

    @staticmethod
    def read(setup: Setup, board: Board) -> "Beat":
        steps, step = board.counts[_board.STEPS], board.counts[_board.STEP]
        ended_at, phase = board.times[_board.ENDED_AT], board.read(_board.PHASE)
        return Beat(setup.source, setup.launched_at, steps, step, ended_at, phase)

    def encode(self, period_s: float, ending: Ending | None, stall: object = None) -> bytes:
        now = time.monotonic()
        heartbeat: dict[str, object] = {
            "uptime_us": (now - self.launched_at) * 1e6,
            "period_us": period_s * 1e6,
            "steps": self.steps,
            "step": self.step,
            "age_us": max(now - self.ended_at, 0) * 1e6,
            "phase": self.phase,
        }
        if ending:
            heartbeat["ending"] = ending.to_wire(now)
        else:
            heartbeat["stall"] = stall
        request = _protos.message("PushRequest")(timings={"heartbeat": heartbeat})
        return self.source + bytes(request.SerializeToString())

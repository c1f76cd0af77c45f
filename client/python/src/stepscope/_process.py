"""What can be learned of the job's process from Linux. Elsewhere nothing is learned."""

import collections
import contextlib
import operator
import os
import re
import struct
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# PIDFD_GET_INFO and PIDFD_INFO_EXIT, from Linux 6.15. The struct has a mask, and at last a status.
_GET_INFO, _INFO_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")
_PIDFD_OPEN = 434
_IS_EXITING = 4
_STATUS_WAIT_S = 0.3
# Finding descendants reads all of /proc.
_FAMILY_S = 3.0
_STEADY_CORES = 0.75
# Fields of /proc/PID/stat, from the one after the name.
_STATE, _PARENT, _FLAGS, _USER_TICKS, _SYSTEM_TICKS, _EXIT_STATUS = 0, 1, 6, 11, 12, 49
# Voluntary ones, and then the others.
_SWITCHES = re.compile(rb"voluntary_ctxt_switches:\s*(\d+)")
_IO_FIELDS = (b"rchar:", b"wchar:", b"read_bytes:")


class Usage(NamedTuple):
    """So far, of the job and its descendants, without relays and other workers."""

    io_bytes: int = 0
    # By any but the training thread, with the time for which they were kept from a core.
    other_cpu_s: float = 0.0
    thread_ns: int = 0
    descendants: tuple[int, ...] = ()


class _Share(NamedTuple):
    """What the scheduler has given a thread."""

    run_ns: int = 0
    queued_ns: int = 0
    blocks: int = 0
    preemptions: int = 0

    @property
    def denied_ns(self) -> float:
        """For how long it was kept from going on with its work, as on a crowded machine.

        A thread that only wakes to sleep again queues too, but is seldom preempted.
        """
        return self.queued_ns * self.preemptions / max(self.blocks + self.preemptions, 1)


class _Shares:
    def __init__(self) -> None:
        self._totals: dict[str, _Share] = {}
        self._read_at = 0.0

    def read(self, pids: Iterable[int]) -> tuple[dict[str, _Share], float]:
        """By task since the last call, and the seconds since. A new thread is left for the next."""
        before, since = self._totals, self._read_at
        tasks = (f"{pid}/task/{path.name}" for pid in pids for path in _task_paths(pid))
        self._totals = {task: share for task in tasks if (share := _share(task, before.get(task)))}
        self._read_at = time.monotonic()
        shares = {
            task: _Share(*map(operator.sub, total, before[task]))
            for task, total in self._totals.items()
            if task in before
        }
        return shares, self._read_at - since


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._shares, self._denied_s = _Shares(), 0.0
        self._family, self._family_due = [pid], 0.0
        self._handle = -1
        if sys.platform == "linux":
            # Conda's Python has no `os.pidfd_open`.
            with contextlib.suppress(ImportError):
                import ctypes

                self._handle = ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)

    def is_stopped(self) -> bool:
        """By Ctrl-Z or a debugger."""
        return _stat(self.pid)[:1] in ([b"T"], [b"t"])

    def usage(self, native_id: int | None) -> Usage:
        if time.monotonic() >= self._family_due:
            self._family, self._family_due = _find_family(self.pid), time.monotonic() + _FAMILY_S
        lines = b"".join(_read(pid, "io") for pid in self._family).splitlines()
        task = f"{self.pid}/task/{native_id or self.pid}"
        shares, seconds = self._shares.read(self._family)
        shares.pop(task, None)
        denied_s = sum(each.denied_ns for each in shares.values()) / 1e9
        wanted_s = denied_s + sum(each.run_ns for each in shares.values()) / 1e9
        # Crowding stretches a monitor's short bursts too, but those are no work of the job's.
        if wanted_s > _STEADY_CORES * seconds:
            self._denied_s += denied_s
        return Usage(
            sum(int(line.split()[1]) for line in lines if line.startswith(_IO_FIELDS)),
            sum(map(_cpu_s, self._family)) - _cpu_s(task) + self._denied_s,
            (_share(task) or _Share()).run_ns,
            tuple(self._family[1:]),
        )

    def exit_code(self) -> int | None:
        """Of a process that has let go of its relay, as `subprocess` gives it. None if unknown."""
        deadline = time.monotonic() + _STATUS_WAIT_S
        while True:
            stat = _stat(self.pid)
            status = self._status_after_reaping()
            # Until its parent has waited for it. A thread may show 0 before it has ended.
            if status is None and len(stat) > _EXIT_STATUS and int(stat[_FLAGS]) & _IS_EXITING:
                status = int(stat[_EXIT_STATUS]) or (0 if stat[_STATE] == b"Z" else None)
            if status is not None:
                return os.waitstatus_to_exitcode(status)
            if not stat:
                return None
            if time.monotonic() > deadline:
                # It may have become another program.
                return None if stat[_STATE] == b"Z" or int(stat[_FLAGS]) & _IS_EXITING else 0
            time.sleep(0.002)

    def _status_after_reaping(self) -> int | None:
        import fcntl

        with contextlib.suppress(OSError, ValueError):
            mask, status = _INFO.unpack(
                fcntl.ioctl(self._handle, _GET_INFO, _INFO.pack(_INFO_EXIT, 0))
            )
            return int(status) if mask & _INFO_EXIT else None
        return None


class Handovers:
    """Tells threads that pass the GIL among themselves from one that keeps it.

    One that keeps it runs or sleeps without a break, and those that wait for it hardly run. So only
    threads that take turns both work and block.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._shares = _Shares()

    def cores(self) -> float:
        """Those that such threads have used or been denied since the last call."""
        shares, seconds = self._shares.read([self._pid])
        worked_ns = sum(each.run_ns + each.denied_ns for each in shares.values() if each.blocks)
        return worked_ns / 1e9 / seconds


def is_blocked(pid: int, native_id: int) -> bool:
    """False for a thread that only waits for a core or for memory, while Python code may run."""
    return _stat(f"{pid}/task/{native_id}")[:1] not in ([b"R"], [b"D"])


def thread_names(pid: int) -> dict[int, str]:
    """By native id. One that nobody has named has the name of the thread that started it."""
    return {
        int(path.name): os.fsdecode(_read(f"{pid}/task/{path.name}", "comm")).rstrip("\n")
        for path in _task_paths(pid)
    }


def _task_paths(pid: int) -> list[Path]:
    try:
        return list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []


def _read(process: int | str, name: str) -> bytes:
    try:
        return Path(f"/proc/{process}/{name}").read_bytes()
    except OSError:
        return b""


def _stat(process: int | str) -> list[bytes]:
    return _read(process, "stat").rpartition(b")")[2].split()


def _share(task: str, last: _Share | None = None) -> _Share | None:
    fields = _read(task, "schedstat").split()[:2]
    # Most threads sleep, and a status is slow to read.
    if last and fields and int(fields[0]) == last.run_ns:
        return last
    fields += _SWITCHES.findall(_read(task, "status"))
    return _Share(*map(int, fields)) if len(fields) == len(_Share._fields) else None


def _cpu_s(process: int | str) -> float:
    stat = _stat(process)
    ticks = int(stat[_USER_TICKS]) + int(stat[_SYSTEM_TICKS]) if stat else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def _find_family(job: int) -> list[int]:
    children = collections.defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        if stat := _stat(path.name):
            children[int(stat[_PARENT])].append(int(path.name))
    family = [job]
    for pid in family:
        # A child with a relay is a worker of its own, such as a rank that rank 0 has launched.
        family += [
            child
            for child in children.pop(pid, ())
            if not any(map(_is_relay, (child, *children.get(child, ()))))
        ]
    return family


def _is_relay(pid: int) -> bool:
    return b"import stepscope._relay as" in _read(pid, "cmdline")

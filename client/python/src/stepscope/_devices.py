"""Each framework's devices, which may work behind the loop's back."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

from stepscope._ledger import Fence

# An idle device passes a fence within this time. The wait costs nothing if the device is busy.
_IDLE_WITHIN_S = 200e-6


class Devices:
    """Those of a job with no framework."""

    def count(self) -> int:
        return 1

    def has_fences(self) -> bool:
        return False

    def fence(self) -> Fence | None:
        """Marks the end of the work that has been queued. It does not wait for that."""
        return None

    def poll(self) -> None:
        """Brings fences up to date. Only for the loop's thread."""

    def drain(self) -> bool:
        """Waits for all queued work. False if there is no queue to wait for."""
        return False


def _passes_soon(is_done: Callable[[], bool]) -> bool:
    deadline = perf_counter() + _IDLE_WITHIN_S
    while not is_done():
        if perf_counter() > deadline:
            return False
    return True


def _torch_accelerator() -> str | None:
    """The name of the module of the one that the job has started."""
    import torch

    plug_in = getattr(torch._C, "_get_privateuse1_backend_name", str)()
    for kind in ("cuda", "xpu", "hpu", "mtia", plug_in):
        if getattr(getattr(torch, kind, None), "is_initialized", bool)():
            return kind
    is_mps = torch.backends.mps.is_available() and torch.mps.current_allocated_memory()
    return "mps" if is_mps else None


def _devices_in_use(module: Any) -> list[int]:
    """Touching any other would make a context on it, which takes hundreds of megabytes."""
    import torch

    if module is None or not module.is_initialized():
        return []
    is_used = torch._C._cuda_hasPrimaryContext if module is torch.cuda else module.memory_allocated
    return [i for i in range(module.device_count()) if is_used(i)]


def _main_device(module: Any) -> int | None:
    used = _devices_in_use(module)
    return max(used, key=module.memory_allocated) if used else None


def main_cuda_device() -> int | None:
    import torch

    return _main_device(torch.cuda)


class TorchDevices(Devices):
    """Only the loop's thread asks the events: any other could break a graph's capture."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._device: int | None = None
        self._pending: collections.deque[tuple[Any, Fence]] = collections.deque()
        # An event that has passed, and when by the host's clock.
        self._anchor: tuple[Any, float] | None = None

    def count(self) -> int:
        module = self._fenced_module()
        return sum(module.memory_allocated(i) > 0 for i in _devices_in_use(module)) or 1

    def has_fences(self) -> bool:
        return self._fenced_module() is not None

    def fence(self) -> Fence | None:
        module = self._fenced_module()
        if self._device is None:
            self._device = _main_device(module)
        if self._device is None or module.is_current_stream_capturing():
            return None
        event = module.Event(enable_timing=True)
        event.record(module.current_stream(self._device))
        is_idle = _passes_soon(event.query)
        if not is_idle and self._anchor:
            self._pending.append((event, Fence()))
            return self._pending[-1][1]
        event.synchronize()
        self.poll()
        self._anchor = event, perf_counter()
        return Fence(self._anchor[1], was_idle=is_idle)

    def poll(self) -> None:
        if not self._pending or self._fenced_module().is_current_stream_capturing():
            return
        while self._anchor and self._pending and self._pending[0][0].query():
            event, fence = self._pending.popleft()
            earlier, earlier_at = self._anchor
            fence.done_at = min(earlier_at + earlier.elapsed_time(event) / 1e3, perf_counter())
            self._anchor = event, fence.done_at

    def drain(self) -> bool:
        if module := self._fenced_module():
            if module.is_current_stream_capturing():
                raise RuntimeError("a graph is being captured")
            for device in _devices_in_use(module):
                module.synchronize(device)
            self.poll()
            # The two clocks drift apart, so the next fence sets them side by side again.
            self._anchor = None
            return True
        # Waiting for any other could break a capture, and its trace has only the host's ops.
        if (kind := _torch_accelerator()) not in ("xpu", "hpu", "mps"):
            return False
        getattr(self._torch, kind).synchronize()
        return True

    def _fenced_module(self) -> Any:
        """That of the accelerator in use, if its events do the job no harm.

        MPS's `elapsed_time` waits for the whole queue, and can hang after `synchronize`. HPU's
        `record` cuts the lazy graph. An XPU too old to tell of a capture can hang in timed events.
        """
        kind = _torch_accelerator()
        module = getattr(self._torch, kind) if kind in ("cuda", "xpu") else None
        return module if hasattr(module, "is_current_stream_capturing") else None


class TensorFlowDevices(Devices):
    def count(self) -> int:
        return len(self._accelerators()) or 1

    def drain(self) -> bool:
        import tensorflow as tf

        if accelerators := self._accelerators():
            tf.test.experimental.sync_devices()
        return bool(accelerators)

    def _accelerators(self) -> list[Any]:
        import tensorflow as tf

        return [each for each in tf.config.get_visible_devices() if each.device_type != "CPU"]


class JaxDevices(Devices):
    """A fence is a tiny computation, which a device runs after those that came before it."""

    def __init__(self) -> None:
        import jax

        self._jax = jax
        self._flip = jax.jit(jax.numpy.logical_not)
        self._flag = jax.device_put(False, jax.local_devices()[0])
        self._flip(self._flag)
        # Unlike a daemon, its thread is not cut off inside JAX when Python ends.
        self._watcher = ThreadPoolExecutor(1, "stepscope-fences")

    def count(self) -> int:
        return int(self._jax.local_device_count())

    def has_fences(self) -> bool:
        return True

    def fence(self) -> Fence | None:
        result = self._flip(self._flag)
        if _passes_soon(result.is_ready):
            return Fence(perf_counter(), was_idle=True)
        fence = Fence(is_watched=True)
        self._watcher.submit(self._watch, result, fence)
        return fence

    def drain(self) -> bool:
        for array in self._jax.live_arrays():
            if not array.is_deleted():
                array.block_until_ready()
        return True

    @staticmethod
    def _watch(result: Any, fence: Fence) -> None:
        # The job will hear of a failed computation by itself.
        with contextlib.suppress(Exception):
            result.block_until_ready()
        fence.done_at = perf_counter()


DEVICES: dict[str, type[Devices]] = {
    "jax": JaxDevices,
    "tensorflow": TensorFlowDevices,
    "torch": TorchDevices,
}

"""Each framework's profiler, run for one step."""

import abc
import contextlib
import gc
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stepscope import _gloo, _quiet
from stepscope._devices import main_cuda_device
from stepscope._launcher import jax_is_up
from stepscope._log import Warnings
from stepscope._scopes import Scopes
from stepscope._watch import Entry

Framework = Literal["jax", "tensorflow", "torch"]


class Wishes(NamedTuple):
    """What a trace of PyTorch should have besides ops. The others name scopes themselves."""

    stack: bool = False
    scopes: Scopes | None = None


class Tracer(abc.ABC):
    """Used once."""

    # Whether the profiler stays attached afterwards, and how much memory it never frees.
    stays = False
    leaked_bytes = 0

    @abc.abstractmethod
    def start(self, wishes: Wishes) -> None: ...

    @abc.abstractmethod
    def mark(self, number: int) -> None:
        """Opens a step marker."""

    @abc.abstractmethod
    def entries(self) -> list[Entry]:
        """The functions through which a job starts a profiler of its own."""

    @abc.abstractmethod
    def stop(self) -> bytes:
        """Returns the contents of the trace's file."""


class TorchTracer(Tracer):
    _marker: Any = None

    def start(self, wishes: Wishes) -> None:
        import torch

        self._scopes = wishes.scopes
        # A second one would end the first, or crash it. The tracker knows of one that only waits
        # or warms up.
        tracker = torch.autograd.profiler.KinetoStepTracker
        if torch.autograd._profiler_enabled() or "ProfilerStep" in tracker._step_dict:
            raise RuntimeError("another torch profiler is running")
        _quiet.hush_kineto()
        self._device = main_cuda_device()
        activities = _torch_activities(self._device is not None)
        self.stays = self._device is not None and torch_profiler_stays()
        # The CPU allocator misses what is freed between traces, so its total would only grow.
        self._profile = torch.profiler.profile(
            activities=activities,
            record_shapes=True,
            profile_memory=len(activities) > 1,
            with_stack=wishes.stack,
        )
        self._undo = contextlib.ExitStack()
        try:
            _gloo.protect(self._profile, self._undo)
            with self._on_device(), _quiet.without_profiler_lines():
                self._profile.start()
        except BaseException:
            self._undo.close()
            tracker.erase_step_count("ProfilerStep")
            raise

    def mark(self, number: int) -> None:
        import torch

        if self._scopes:
            self._scopes.open()
        self._marker = torch.profiler.record_function(f"ProfilerStep#{number}")
        self._marker.__enter__()

    def entries(self) -> list[Entry]:
        import torch

        return [
            (torch.profiler.profile, "__init__"),
            (torch.autograd.profiler.profile, "_prepare_trace"),
            (torch.autograd.profiler.emit_nvtx, "__enter__"),
        ]

    def stop(self) -> bytes:
        self._undo.close()
        if self._scopes:
            self._scopes.close()
        if self._marker:
            self._marker.__exit__(None, None, None)
        _gloo.wait_for_threads()
        # Unlike stop(), this leaves the tracker.
        with self._on_device():
            self._profile.__exit__(None, None, None)
        try:
            trace = export_kineto(self._profile)
        finally:
            # A profile is in a reference cycle, which would keep its events for hours.
            self._profile.profiler = None
        self.leaked_bytes = torch_profiler_leak(trace)
        return trace

    def _on_device(self) -> Any:
        """The profiler waits for the current device, and would make a context there."""
        import torch

        return contextlib.nullcontext() if self._device is None else torch.cuda.device(self._device)


def _torch_activities(uses_cuda: bool) -> list[Any]:
    """Left to itself, the profiler would start CUDA in a job that has no use for it."""
    import torch

    kinds = torch.profiler.ProfilerActivity
    if uses_cuda and _has_cuda_11_graphs():
        raise RuntimeError("CUDA 11 can hang when graphs are traced")
    used = [kinds.CPU, kinds.CUDA] if uses_cuda else [kinds.CPU]
    for name in ("xpu", "hpu"):
        if getattr(getattr(torch, name, None), "is_initialized", bool)():
            used.append(getattr(kinds, name.upper()))
    return used


def _has_cuda_11_graphs() -> bool:
    import torch

    is_old = (torch.version.cuda or "").startswith("11.")
    return is_old and any(type(each) is torch.cuda.CUDAGraph for each in gc.get_objects())


def torch_profiler_stays() -> bool:
    """CUPTI does. Detaching it can crash or deadlock a job, so that is left to its owner."""
    import torch

    is_cuda = torch.cuda.is_initialized() and not torch.version.hip
    return is_cuda and os.environ.get("TEARDOWN_CUPTI") != "1"


def torch_profiler_leak(trace: bytes) -> int:
    """ROCm's tracer keeps about a kilobyte for each of its events."""
    import torch

    return 1024 * trace.count(b'"correlation"') if torch.version.hip else 0


def export_kineto(profile: Any) -> bytes:
    with tempfile.TemporaryDirectory(prefix="stepscope-") as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        return path.read_bytes()


class _Integer:
    """An integer that is no truth value.

    TensorFlow 2.22 turns each profiler option into a bool if it can, then ignores it as mistyped.
    """

    def __init__(self, value: int) -> None:
        self._value = value

    def __index__(self) -> int:
        return self._value


class TensorFlowTracer(Tracer):
    _marker: Any = None

    def start(self, wishes: Wishes) -> None:
        import tensorflow as tf

        self._folder = f"ram://stepscope-{uuid.uuid4().hex}"
        # Below level 3, ops that are thought to be cheap go unrecorded.
        options = tf.profiler.experimental.ProfilerOptions(
            host_tracer_level=_Integer(3),
            python_tracer_level=_Integer(0),
            device_tracer_level=_Integer(1),
            delay_ms=_Integer(0),
        )
        with _quiet.without_profiler_lines():
            tf.profiler.experimental.start(self._folder, options)

    def mark(self, number: int) -> None:
        import tensorflow as tf

        self._marker = tf.profiler.experimental.Trace("train", step_num=number, _r=1)
        self._marker.__enter__()

    def entries(self) -> list[Entry]:
        import tensorflow as tf

        api = tf.profiler.experimental
        return [(api, "start"), (sys.modules[api.start.__module__], "start")]

    def stop(self) -> bytes:
        import tensorflow as tf

        if self._marker:
            self._marker.__exit__(None, None, None)
        with _quiet.without_profiler_lines():
            tf.profiler.experimental.stop()
        try:
            [path] = tf.io.gfile.glob(f"{self._folder}/plugins/profile/*/*.xplane.pb")
            with tf.io.gfile.GFile(path, "rb") as file:
                return bytes(file.read())
        finally:
            tf.io.gfile.rmtree(self._folder)


class JaxTracer(Tracer):
    _marker: Any = None

    def start(self, wishes: Wishes) -> None:
        import jax

        options = {}
        # Without it, older releases trace Python's calls too.
        if hasattr(jax.profiler, "ProfileOptions"):
            options["profiler_options"] = jax.profiler.ProfileOptions()
            options["profiler_options"].python_tracer_level = 0
        self._folder = tempfile.TemporaryDirectory(prefix="stepscope-")
        jax.profiler.start_trace(self._folder.name, **options)

    def mark(self, number: int) -> None:
        import jax

        self._marker = jax.profiler.StepTraceAnnotation("train", step_num=number)
        self._marker.__enter__()

    def entries(self) -> list[Entry]:
        import jax

        if hasattr(jax.profiler, "ProfileSession"):
            return [(jax.profiler.ProfileSession, "start")]
        home = sys.modules[jax.profiler.start_trace.__module__]
        return [(jax.profiler, "start_trace"), (home, "start_trace")]

    def stop(self) -> bytes:
        import jax

        with self._folder:
            if self._marker:
                self._marker.__exit__(None, None, None)
            jax.profiler.stop_trace()
            [path] = Path(self._folder.name).glob("plugins/profile/*/*.xplane.pb")
            return path.read_bytes()


TRACERS: dict[str, type[Tracer]] = {
    "jax": JaxTracer,
    "tensorflow": TensorFlowTracer,
    "torch": TorchTracer,
}


def detect(warnings: Warnings) -> str | None:
    """The framework that trains. Being imported says little: TensorFlow imports JAX."""
    used = []
    if jax_is_up() and sys.modules["jax"].live_arrays():
        # A JAX job reads its data with one of the others, but never the reverse.
        return "jax"
    if "torch" in sys.modules:
        used.append("torch")
    eager = sys.modules.get("tensorflow.python.eager.context")
    if eager and (not used or getattr(eager.context_safe(), "_initialized", False)):
        used.append("tensorflow")
    if not used:
        return None
    if len(used) > 1:
        warnings.once(
            "framework",
            "tracing PyTorch, though TensorFlow is in use too; choose with `framework=`",
        )
    return used[0]

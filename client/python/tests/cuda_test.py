"""What the hooks ask of accelerators, against a `torch` that refuses what would harm a job."""

import contextlib
import sys
import types
from pathlib import Path

import pytest

from harness import kineto
from stepscope import _devices, _tracers

Namespace = types.SimpleNamespace


class Cuda:
    """Four devices, of which the job uses some. Device 0 is current, as it is by default."""

    def __init__(self, used):
        self.now = self.busy_until = 0.0
        self.used, self.current, self.drained, self.is_capturing = used, 0, [], False
        cuda = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                assert stream in cuda.used and not cuda.is_capturing
                self.at = max(cuda.now, cuda.busy_until)

            def query(self):
                assert not cuda.is_capturing
                cuda.now += 1e-5
                return self.at <= cuda.now

            def synchronize(self):
                cuda.now = max(cuda.now, self.at)

            def elapsed_time(self, later):
                return (later.at - self.at) * 1e3

        self.Event = Event

    def is_initialized(self):
        return bool(self.used)

    def device_count(self):
        return 4

    def memory_allocated(self, device):
        return self.used.get(device, 0)

    def current_stream(self, device):
        return device

    def is_current_stream_capturing(self):
        return self.is_capturing

    def synchronize(self, device=None):
        device = self.current if device is None else device
        assert device in self.used, "this would make a context"
        self.drained.append(device)

    @contextlib.contextmanager
    def device(self, device):
        before, self.current = self.current, device
        yield
        self.current = before


@pytest.fixture
def make_torch(monkeypatch):
    def make_torch(used, fails=False, hip=None, kind="cuda"):
        cuda, tracked = Cuda(used), {}

        class Profile:
            def __init__(self, activities, **_):
                self._uses_cuda = "cuda" in activities
                tracked["ProfilerStep"] = 0

            def start(self):
                if fails:
                    raise RuntimeError("CUPTI is in use")

            def __exit__(self, *_):
                del tracked["ProfilerStep"]
                if self._uses_cuda:
                    cuda.synchronize()

            def export_chrome_trace(self, path):
                Path(path).write_bytes(kineto(0) + b'"correlation"' * 3)

        tracker = Namespace(_step_dict=tracked, erase_step_count=tracked.pop)
        torch = Namespace(
            cuda=Cuda({}),
            xpu=Cuda({}),
            _C=Namespace(
                _cuda_hasPrimaryContext=used.__contains__,
                _get_privateuse1_backend_name=lambda: "npu",
            ),
            version=Namespace(cuda="12.8", hip=hip),
            backends=Namespace(mps=Namespace(is_available=lambda: kind == "mps")),
            distributed=Namespace(is_available=bool),
            autograd=Namespace(
                _profiler_enabled=bool, profiler=Namespace(KinetoStepTracker=tracker)
            ),
            profiler=Namespace(profile=Profile, ProfilerActivity=Namespace(CPU="cpu", CUDA="cuda")),
        )
        setattr(torch, kind, cuda)
        monkeypatch.setitem(sys.modules, "torch", torch)
        monkeypatch.setattr(_devices, "perf_counter", lambda: cuda.now)
        return torch

    return make_torch


@pytest.mark.parametrize("used", [{}, {2: 100}, {1: 5, 3: 100}])
def test_only_the_devices_in_use_are_touched(make_torch, used):
    cuda = make_torch(used).cuda
    devices, tracer = _devices.TorchDevices(), _tracers.TorchTracer()
    devices.drain()
    assert (cuda.drained, devices.has_fences()) == (list(used), bool(used))
    tracer.start(_tracers.Wishes())
    tracer.stop()
    assert (cuda.drained[len(used) :], tracer.stays) == (list(used)[-1:], bool(used))


def test_only_the_xpus_in_use_are_touched(make_torch):
    xpu = make_torch({1: 5, 3: 100}, kind="xpu").xpu
    devices = _devices.TorchDevices()
    devices.drain()
    assert (xpu.drained, devices.count()) == ([1, 3], 2)


@pytest.mark.parametrize("kind", ["xpu", "hpu", "mps", "mtia", "npu"])
@pytest.mark.parametrize("is_used", [False, True])
def test_events_that_could_harm_the_job_are_left_alone(make_torch, kind, is_used):
    drained = []
    module = Namespace(synchronize=lambda: drained.append(kind), Event=None)
    setattr(
        module, "current_allocated_memory" if kind == "mps" else "is_initialized", lambda: is_used
    )
    setattr(make_torch({}, kind=kind), kind, module)
    devices = _devices.TorchDevices()
    assert (devices.has_fences(), devices.fence()) == (False, None)
    assert devices.drain() == bool(drained) == (is_used and kind in ("xpu", "hpu", "mps"))


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_a_fence_tells_when_the_device_finished_without_waiting(make_torch, kind):
    cuda = getattr(make_torch({1: 100}, kind=kind), kind)
    devices = _devices.TorchDevices()
    assert devices.fence().was_idle
    cuda.busy_until = 0.5
    fence = devices.fence()
    assert (fence.done_at, cuda.now < 0.001) == (None, True)
    cuda.now, cuda.is_capturing = 3, True
    assert devices.fence() is None
    devices.poll()
    cuda.is_capturing = False
    devices.poll()
    assert fence.done_at == pytest.approx(0.5, abs=1e-4)


def test_a_profiler_that_cannot_start_leaves_nothing_behind(make_torch):
    torch = make_torch({0: 1}, fails=True)
    with pytest.raises(RuntimeError, match="CUPTI"):
        _tracers.TorchTracer().start(_tracers.Wishes())
    assert not torch.autograd.profiler.KinetoStepTracker._step_dict


def test_rocm_leaks_and_does_not_stay(make_torch):
    make_torch({0: 1}, hip="6.4")
    tracer = _tracers.TorchTracer()
    tracer.start(_tracers.Wishes())
    tracer.stop()
    assert (tracer.leaked_bytes, tracer.stays) == (3 * 1024, False)

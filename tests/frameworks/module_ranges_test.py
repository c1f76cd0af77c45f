"""The ranges that the hooks open around PyTorch's modules, as its own profiler lists them."""

import contextlib
import copy
import gc
import pickle
import threading
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.checkpoint import checkpoint

from stepscope._log import Warnings
from stepscope._module_paths import Roots
from stepscope._scopes import Scopes

PREFIX = "stepscope.module: "
X = torch.ones(2, 4)
WHOLE = ["", "h/0", "h/0/fc", "h/1", "h/1/fc", "head"]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x).sin()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.ModuleList([Layer(), Layer()])
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        for layer in self.h:
            x = layer(x)
        return self.head(x)


@pytest.fixture
def traced(caplog):
    """`with traced() as paths:` is a traced step, after which `paths` has its ranges in order."""
    roots = Roots()

    @contextlib.contextmanager
    def traced(**options):
        paths, scopes = [], Scopes(roots, Warnings())
        with torch.profiler.profile(**options) as profile:
            scopes.open()
            try:
                yield paths
            finally:
                scopes.close()
        events = sorted(profile.events(), key=lambda event: event.time_range.start)
        paths += [each.name.removeprefix(PREFIX) for each in events if each.name.startswith(PREFIX)]
        assert not [record for record in caplog.records if record.name == "stepscope"]
        assert vars(nn.Module)["_compiled_call_impl"] is None

    return traced


def test_results_are_the_same(traced):
    net = Net()
    with traced() as paths:
        result = net(X)
    assert paths == WHOLE
    assert torch.equal(result, net(X))


def test_wrappers_leave_no_segment(traced):
    net = Net()
    net.h[1] = checkpoint_wrapper(net.h[1])
    wrapped = nn.DataParallel(net)
    with traced() as paths:
        wrapped(X)
    assert paths == WHOLE


def test_a_model_that_is_never_called_still_names_its_parts(traced):
    net = Net()
    with traced() as paths:
        net.forward(X)
    assert paths == WHOLE[1:]


def test_other_models_keep_their_names_in_any_order(traced):
    teacher, other, student = Net().eval(), Net().eval(), Net()
    with traced() as first:
        nn.MSELoss()(teacher(X) + other(X), student(X))
    with traced() as second:
        nn.MSELoss()(student(X), other(X) + teacher(X))
    assert [path for path in first if "h" not in path] == ["Net", "Net_2", "", "MSELoss"]
    assert [path for path in second if "h" not in path] == ["", "Net_2", "Net", "MSELoss"]
    assert "Net_2/h/1/fc" in first


def test_a_shared_or_unowned_module_belongs_to_its_caller(traced):
    net, shared, unowned = Net(), nn.ReLU(), nn.Sequential(nn.Tanh())
    for layer in net.h:
        layer.act = shared
        layer.forward = lambda x: nn.GELU()(unowned(shared(x)))
    with traced() as paths:
        net(X)
    inside = ["", "/act", "/Sequential", "/Sequential/0", "/GELU"]
    assert paths == ["", *(f"h/{number}{end}" for number in (0, 1) for end in inside), "head"]


def test_a_changed_model_is_named_as_it_is_now(traced):
    net = Net()
    with traced():
        net(X)
    net.h[0] = nn.Sequential(net.h[0])
    with traced() as paths:
        net(X)
    assert paths[:4] == ["", "h/0", "h/0/0", "h/0/0/fc"]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputation_on_another_thread_has_the_whole_path(traced, is_reentrant):
    net = Net()
    everywhere = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with traced(experimental_config=everywhere) as paths:
        loss = checkpoint(net.h[1], net(X), use_reentrant=is_reentrant).sum()
        thread = threading.Thread(target=loss.backward)
        thread.start()
        thread.join()
    assert paths == WHOLE + ["h/1", "h/1/fc"] * 2


def test_an_exception_closes_the_ranges(traced):
    net = Net()
    with traced() as paths:
        with pytest.raises(RuntimeError, match="shapes"):
            net(torch.ones(2, 5))
        nn.ReLU()(X)
    assert paths == ["", "h/0", "h/0/fc", "ReLU"]


def test_copies_carry_nothing_along_and_the_model_is_not_kept(traced):
    net = Net()
    before = pickle.dumps(net)
    with traced():
        net(X)
        assert pickle.dumps(net) == before
        assert vars(copy.deepcopy(net)).keys() == vars(Net()).keys()
    reference = weakref.ref(net)
    del net
    gc.collect()
    assert reference() is None


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript(traced):
    with traced() as paths:
        net = Net()
        net.h[0] = torch.jit.script(net.h[0])
        net(X)
    assert paths == ["", "h/0", "h/1", "h/1/fc", "head"]
    with traced():
        assert torch.equal(torch.jit.trace(net, X)(X), net(X))


def test_the_encoders_fast_path_stays_on(traced):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    with traced() as paths, torch.no_grad():
        encoder(torch.ones(1, 3, 8))
    # The slow path would call the layers' parts.
    assert paths == ["", "layers/0", "layers/1"]


def whole(net):
    return torch.compile(net, backend="aot_eager")


def in_place(net):
    net.compile(backend="aot_eager")
    return net


def blocks(net):
    net.h[0] = whole(net.h[0])
    in_place(net.h[1])
    return net


def function(net):
    return whole(lambda x: net(x) * 2)


def with_a_hook_and_a_break(net):
    net.h[0].fc.register_forward_hook(lambda _, __, output: output + 1)
    net.h[1].register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    return whole(net)


@pytest.mark.parametrize(
    ("compile_", "expected"),
    [
        (whole, [""]),
        (in_place, [""]),
        (blocks, ["", "h/0", "h/1", "head"]),
        (function, []),
        (with_a_hook_and_a_break, [""]),
    ],
)
@pytest.mark.parametrize("first_traced", [0, 1])
def test_nothing_is_compiled_twice(traced, compile_, expected, first_traced):
    def run(traced_steps):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        torch.manual_seed(0)
        net, model = Net(), None
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", UserWarning)
            for step in range(4):
                with traced() if step in traced_steps else contextlib.nullcontext() as paths:
                    model = model if step else compile_(net)
                    model(X).sum().backward()
                assert paths in (None, expected)
        counters = torch._dynamo.utils.counters
        said = {str(each.message) for each in given if "rofiler" not in str(each.message)}
        return dict(counters["frames"]), dict(counters["stats"]), said, net.head.bias.grad.tolist()

    plain = run(())
    assert plain[1]["unique_graphs"] > 0
    assert run((first_traced, first_traced + 2)) == plain

"""Hand-written PyTorch loops: plain.py NAME."""

import copy
import os
import sys
import time

import torch
from common import make_loader, make_model, report, seed
from torch.nn.functional import cross_entropy

seed()
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def train(features, labels, call=model):
    optimizer.zero_grad()
    cross_entropy(call(features), labels).backward()
    optimizer.step()


def slow_loader():
    waited_s, ended = 0.0, []
    for features, labels in make_loader(60, 0.03, num_workers=1):
        waited_s += time.perf_counter() - ended[-1] if ended else 0
        train(features, labels)
        ended.append(time.perf_counter())
    report(60, model, step_s=(ended[-1] - ended[0]) / 59, input_s=waited_s / 59)


def accumulation():
    """A scale that is far too large makes the scaler skip the first steps."""
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10)
    steps, skipped = 0, 0
    for index, (features, labels) in enumerate(make_loader(120)):
        scaler.scale(100 * cross_entropy(model(features), labels)).backward()
        if index % 4 == 3:
            scale = scaler.get_scale()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            steps += 1
            if scaler.get_scale() < scale:
                skipped += 1
            else:
                schedule.step()
    report(steps, model, skipped=skipped)


def two_optimizers():
    generator = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh())
    other = torch.optim.Adam(generator.parameters())
    for features, labels in make_loader(40):
        fake = generator(features)
        train(fake.detach(), labels)
        other.zero_grad()
        (-cross_entropy(model(fake), labels)).backward()
        other.step()
    report(40, model, generator)


def validate(loader):
    with torch.no_grad():
        for features, _ in loader:
            torch.special.erfc(model(features))
            time.sleep(0.05)


def validation():
    """It comes just where the first traces begin, and once more at the end."""
    held_out = make_loader(3)
    for index, batch in enumerate(make_loader(60)):
        train(*batch)
        if index % 5 == 1 or index == 59:
            validate(held_out)
    report(60, model)


def careless_validation():
    """With gradients, in `eval()` mode where one trace begins and in no mode at all at the next."""
    for index, (features, labels) in enumerate(make_loader(30)):
        train(features, labels)
        for _ in range({6: 3, 11: 150}.get(index, 0)):
            torch.special.erfc(model.train(index != 6)(features))
            time.sleep(0.01)
        model.train()


def exports():
    import cloudpickle

    class Local(torch.nn.Sequential):
        pass

    whole = Local(model)
    for index, batch in enumerate(make_loader(16)):
        train(*batch, whole)
        if index in (4, 6):
            assert b"stepscope" not in cloudpickle.dumps(whole)
            torch.jit.trace(model.wide, torch.ones(1, 1024))
            torch.jit.script(copy.deepcopy(model))
    report(16, model)


def teacher():
    frozen = torch.nn.Sequential(torch.nn.Linear(64, 4), torch.nn.Softplus())
    for features, _ in make_loader(30):
        with torch.no_grad():
            labels = frozen(features).argmax(1)
        train(features, labels)
    report(30, model)


def compiled():
    """The model, then a function that calls it, then one with the optimizer too."""
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def forward(features):
        return model(features)

    calls = [torch.compile(each, backend=backend) for each in (model, forward)]
    whole = torch.compile(train, backend=backend)
    for index, batch in enumerate(make_loader(60)):
        if index < 40:
            train(*batch, calls[index // 20])
        else:
            whole(*batch)
    report(60, model, graphs=len(graphs))


def no_module():
    weights = torch.zeros(64, requires_grad=True)
    fitting = torch.optim.Adam([weights])
    for features, _ in make_loader(30):
        (features @ weights - 1).square().mean().backward()
        fitting.step()
    report(30)


def own_hook():
    import stepscope

    profiler = stepscope.Profiler("named-by-script")
    for batch in make_loader(30):
        with profiler.step():
            train(*batch)
    report(30, model)


def read_shard(index, fault):
    if fault == "slow":
        time.sleep(0.04)
    elif index == 20 and fault == "hang":
        time.sleep(600)
    elif index == 20 and fault == "crash":
        raise ValueError("a bad shard")


def faulty(fault):
    for index, batch in enumerate(make_loader(80)):
        read_shard(index, fault)
        train(*batch)
        if index == 19:
            print("20 steps", flush=True)


def ranks():
    torch.distributed.init_process_group("gloo")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for index, batch in enumerate(make_loader(60)):
        read_shard(index, "slow" if os.environ["RANK"] == "1" else "")
        train(*batch, parallel)
    report(60, model)
    torch.distributed.destroy_process_group()


def inference():
    with torch.no_grad():
        model(torch.randn(1, 64))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

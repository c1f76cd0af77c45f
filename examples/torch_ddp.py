"""Data-parallel PyTorch: `torchrun --standalone --nproc-per-node 2 examples/torch_ddp.py`.

Each rank is a worker of one run: `stepscope workers torch-ddp`. With `--slow-rank 1`,
`stepscope stragglers torch-ddp` names rank-1. `stepscope status torch-ddp` tells whether each
rank is running, hung or dead.
"""

import argparse
import gc

import torch

import stepscope

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--slow-rank", type=int, help="gives this rank extra work")
parser.add_argument("--overhead", type=float, default=0.01)
parser.add_argument("--trace-every", type=int, help="steps; by default, what --overhead pays for")
arguments = parser.parse_args()

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
features, labels = torch.randn(512, 512), torch.randint(10, (512,))

profiler = stepscope.Profiler(
    "torch-ddp", overhead=arguments.overhead, trace_every=arguments.trace_every
)
for _ in range(arguments.steps):
    with profiler.step(examples=len(labels)):
        if torch.distributed.get_rank() == arguments.slow_rank:
            torch.sort(features)
            torch.sort(features, dim=0)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()

# A gloo thread that still holds a tensor when Python ends aborts the process. The model would
# keep the group, and so its threads, alive.
torch.distributed.barrier()
del model
gc.collect()
torch.distributed.destroy_process_group()

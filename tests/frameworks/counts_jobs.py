"""Jobs whose examples and tokens follow from arithmetic: counts_jobs.py FOLDER JOB...

Each job is a model of its own name. With WORLD_SIZE set, a process is one of the ranks.
"""

import logging
import os
import sys

import torch
import torch._lazy.ts_backend
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from stepscope import _plain_loop, _sharing

TEXTS, BATCH, WIDTH = 48, 3, 64


def length(index):
    return 1 + index * index % 61


def texts(first_id=1):
    """For an encoder and a decoder, padded to WIDTH."""
    return [
        {
            "input_ids": torch.full((WIDTH,), first_id + index),
            "attention_mask": (torch.arange(WIDTH) < length(index)).long(),
            "decoder_input_ids": torch.ones(WIDTH),
            "decoder_attention_mask": torch.ones(WIDTH),
        }
        for index in range(TEXTS)
    ]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(texts())


class Net(torch.nn.Module):
    """It ignores its batch, which may so lie on "meta": a device that cannot be read."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, **_):
        # Ranks that share a batch wait for each other in every step.
        if dist.is_initialized():
            dist.barrier()
        return {"loss": self.linear(torch.ones(1, 4)).sum()}


class Columns(torch.nn.Module):
    """Tensor parallelism by hand: each rank has some of a layer's columns."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4 // RANKS)

    def forward(self):
        loss = self.linear(torch.ones(1, 4)).sum()
        dist.all_reduce(loss.detach())
        return {"loss": loss}


def loop(name, loader, net=None, validation=()):
    """Two epochs of steps of two batches, followed as `stepscope run` would."""
    net = net or Net()
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    _plain_loop.follow(name, optimizer)
    for _ in range(2):
        for index, _ in enumerate(loader):
            for _ in validation if index % 6 == 0 else ():
                pass
            net()["loss"].backward()
            if index % 2:
                optimizer.step()
    _plain_loop._search.close()
    _plain_loop._search = None


def sharded(shards, index, data=None):
    data = data or texts()
    return DataLoader(data, BATCH, sampler=DistributedSampler(data, shards, index, shuffle=False))


def split(mesh):
    net = Net()
    parallelize_module(net.linear, mesh, ColwiseParallel())
    return net


def prepared(data, device="meta", **options):
    from accelerate.data_loader import prepare_data_loader

    loader = DataLoader(data, BATCH)
    return prepare_data_loader(loader, torch.device(device), put_on_device=True, **options)


def trainer(name, make_loader=None, tp_size=None):
    import transformers

    import stepscope.transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return make_loader() if make_loader else super().get_train_dataloader()

        def _prepare_inputs(self, inputs):
            return inputs

    net = Net()
    net._tp_size = tp_size  # As from_pretrained(tp_plan=...) leaves it.
    arguments = transformers.TrainingArguments(
        sys.argv[1],
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    callback = stepscope.transformers.Callback(name)
    Trainer(net, arguments, train_dataset=texts(), callbacks=[callback]).train()


def lightning(name, make_loader, tp_size=None):
    import lightning
    from lightning.pytorch.strategies import ModelParallelStrategy

    import stepscope.lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def configure_model(self):
            if tp_size:
                mesh = self.device_mesh["tensor_parallel"]
                parallelize_module(self.net.linear, mesh, ColwiseParallel())

        def transfer_batch_to_device(self, batch, *_):
            return {key: value.to("meta") for key, value in batch.items()}

        def training_step(self, batch):
            return self.net()["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy=ModelParallelStrategy(RANKS // tp_size, tp_size) if tp_size else "auto",
        use_distributed_sampler=False,  # It would shuffle.
        max_epochs=2,
        accumulate_grad_batches=2,
        callbacks=[stepscope.lightning.Callback(name)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    ).fit(Module(), make_loader())


def whole():
    return DataLoader(texts(), BATCH)


def named_mesh(*shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))


def two_stages_load(name):
    """The ranks between them are handed what they need."""
    loads = RANK in (0, RANKS - 1)
    loop(name, sharded(1, 0) if loads else range(TEXTS // BATCH))


def own(first_id):
    return DataLoader(texts(first_id), BATCH)


def on_device(device, first_id):
    """Of the devices that need no hardware, "lazy" can be read and "meta" cannot."""
    return [{**text, "input_ids": text["input_ids"].to(device)} for text in texts(first_id)]


def ddp_in_pairs(name):
    """As with two stages of a pipeline. Another model's wrapper spans all ranks."""
    _other = DistributedDataParallel(Net())
    pair, _ = dist.new_subgroups(2)
    loop(name, own(100 * (RANK % 2)), DistributedDataParallel(Net(), process_group=pair))


def ddp(name, loader, **options):
    loop(name, loader, DistributedDataParallel(Net()), **options)


class Tagged(torch.Tensor):
    """As MONAI's and torchvision's are."""


def ddp_with(name, change, first_id):
    """`change` makes each batch into another."""
    collate = torch.utils.data.default_collate
    ddp(name, DataLoader(texts(first_id), BATCH, collate_fn=lambda some: change(collate(some))))


def mask_first(batch):
    return {"attention_mask": None, "index": torch.arange(BATCH)} | batch


def causal(batch):
    return batch | {"causal_mask": torch.ones(BATCH, 1, WIDTH, WIDTH).tril()}


def tagged(batch):
    return batch | {"input_ids": batch["input_ids"].as_subclass(Tagged)}


def weighted(batch):
    return {"weight": torch.full((BATCH,), RANK)} | batch


def tp_in_stages(name):
    """The mesh does not show the pipeline."""
    pair, _ = dist.new_subgroups(2)
    loop(name, whole(), split(DeviceMesh.from_group(pair, "cpu")))


def no_store(name):
    _sharing.torch_store, original = lambda: None, _sharing.torch_store
    loop(name, sharded(1, 0))
    _sharing.torch_store = original


RANK, RANKS = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
HYBRID = {"mesh_dim_names": ("replicate", "shard")}
JOBS = {
    "loop": lambda name: loop(name, whole()),
    "loop-accelerate": lambda name: loop(name, prepared(texts())),
    "loop-dispatched": lambda name: loop(name, prepared(Stream(), "cpu")),
    "loop-one-shard": lambda name: loop(name, sharded(1, 0)),
    "loop-two-shards": lambda name: loop(name, sharded(2, RANK % 2)),
    "loop-own-files": lambda name: loop(name, sharded(1, 0, texts(100 * RANK))),
    "loop-own-files-on-a-device": lambda name: loop(
        name, sharded(1, 0, on_device("lazy", 100 * RANK))
    ),
    "loop-all-shards": lambda name: loop(name, sharded(RANKS, RANK)),
    "loop-accelerate-shards": lambda name: loop(
        name, prepared(texts(), num_processes=2, process_index=RANK // 2)
    ),
    "loop-tp": lambda name: loop(name, whole(), split(init_device_mesh("cpu", (RANKS,)))),
    "loop-dp-tp": lambda name: loop(name, whole(), split(named_mesh(2, 2)["tp"])),
    "loop-fsdp": lambda name: loop(
        name, own(100 * RANK), fully_shard(Net(), mesh=init_device_mesh("cpu", (RANKS,)))
    ),
    "loop-hsdp": lambda name: loop(
        name, own(100 * RANK), fully_shard(Net(), mesh=init_device_mesh("cpu", (2, 2), **HYBRID))
    ),
    "loop-fsdp1": lambda name: loop(
        name, own(100 * RANK), FullyShardedDataParallel(Net(), device_id=torch.device("cpu"))
    ),
    "loop-ddp": lambda name: ddp(name, own(100 * RANK)),
    "loop-ddp-mask-first": lambda name: ddp_with(name, mask_first, 100 * RANK),
    "loop-ddp-causal-mask": lambda name: ddp_with(name, causal, 100 * RANK),
    "loop-ddp-subclass": lambda name: ddp_with(name, tagged, 100 * RANK),
    "loop-ddp-same-but-weights": lambda name: ddp_with(name, weighted, 1),
    "loop-ddp-validated": lambda name: ddp(name, own(100 * RANK), validation=whole()),
    "loop-ddp-in-pairs": ddp_in_pairs,
    # Each rank may go on with a slice of it, as in sequence parallelism.
    "loop-ddp-same-batch": lambda name: ddp(name, whole()),
    "loop-ddp-some-equal": lambda name: ddp(name, own(100 * min(RANK, 2))),
    "loop-ddp-on-a-device": lambda name: ddp(
        name, DataLoader(on_device("lazy", 100 * RANK), BATCH)
    ),
    "loop-ddp-same-on-a-device": lambda name: ddp(name, DataLoader(on_device("lazy", 1), BATCH)),
    "loop-ddp-unreadable": lambda name: ddp(name, DataLoader(on_device("meta", RANK), BATCH)),
    "loop-tp-by-hand": lambda name: loop(name, whole(), Columns()),
    # As a pipeline whose first stage loads the inputs, and whose last loads the labels.
    "loop-own-data": lambda name: loop(name, own(100 * RANK)),
    "loop-tp-in-stages": tp_in_stages,
    "loop-two-stages": two_stages_load,
    "loop-no-store": no_store,
    "trainer": lambda name: trainer(name, lambda: prepared(texts())),
    "trainer-ddp": trainer,
    "trainer-tp": lambda name: trainer(name, whole, tp_size=2),
    "lightning": lambda name: lightning(name, whole),
    "lightning-stream": lambda name: lightning(name, lambda: DataLoader(Stream(), BATCH)),
    "lightning-tp": lambda name: lightning(name, whole, tp_size=2),
}

if __name__ == "__main__":
    if RANKS > 1:
        dist.init_process_group("gloo")
    torch._lazy.ts_backend.init()
    warnings = logging.FileHandler(f"{sys.argv[1]}/warnings-{RANKS}")
    logging.getLogger("stepscope").addHandler(warnings)
    for job in sys.argv[2:]:
        warnings.setFormatter(logging.Formatter(f"{job} %(message)s"))
        # The jobs stand for separate launches.
        _sharing._groups.clear()
        os.environ["TORCHELASTIC_RESTART_COUNT"] = job
        JOBS[job](f"counts-{RANKS}-{job}")
    if RANKS > 1:
        dist.barrier()
        dist.destroy_process_group()

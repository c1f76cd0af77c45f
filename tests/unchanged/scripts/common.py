"""What the scripts share. None of them knows of Stepscope, unless its name says so."""

import hashlib
import json
import os
import random
import time
from collections import OrderedDict

import torch
from torch import nn

BATCH = 8


def seed():
    torch.manual_seed(0)
    random.seed(0)


class Samples(torch.utils.data.Dataset):
    """With a delay, the job is input-bound."""

    def __init__(self, batches, delay_s=0.0):
        self.features = torch.randn(batches * BATCH, 64)
        self.delay_s = delay_s

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        if self.delay_s and index % BATCH == 0:
            time.sleep(self.delay_s)
        return self.features[index], index % 4


def make_loader(batches, delay_s=0.0, **options):
    return torch.utils.data.DataLoader(Samples(batches, delay_s), batch_size=BATCH, **options)


def make_model():
    """`wide` does nearly all of the work."""
    layers = OrderedDict(
        first=nn.Linear(64, 1024),
        drop=nn.Dropout(0.1),
        wide=nn.Linear(1024, 1024),
        last=nn.Linear(1024, 4),
    )
    return nn.Sequential(layers)


def report(steps, *models, **more):
    digest = hashlib.sha256(repr(random.random()).encode())
    for tensor in (torch.rand(1), *(each for model in models for each in model.parameters())):
        digest.update(tensor.detach().numpy().tobytes())
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps({"steps": steps, "digest": digest.hexdigest(), **more}))

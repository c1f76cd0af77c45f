"""A small GPT-2, by layer: `python examples/torch_gpt.py`, alone or under torchrun.

    stepscope top gpt --by scope --depth 4 --fold-layers
    stepscope capture gpt --stack       # while it runs

With `--slow-from 500`, one layer does more work from that step on, and `stepscope doctor gpt`
names it.
"""

# PyTorch is not among the packages that mypy sees.
# mypy: allow-subclassing-any

import argparse
import gc
import os

import torch
from torch import Tensor, nn

import stepscope

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 512, 64, 128, 4, 4, 8


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.c_attn = nn.Linear(WIDTH, 3 * WIDTH)
        self.c_proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.c_attn(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.c_fc = nn.Linear(WIDTH, 4 * WIDTH)
        self.act = nn.GELU()
        self.c_proj = nn.Linear(4 * WIDTH, WIDTH)
        self.rounds = 1

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.rounds):
            x = self.c_proj(self.act(self.c_fc(x)))
        return x


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(WIDTH)
        self.attn = Attention()
        self.ln_2 = nn.LayerNorm(WIDTH)
        self.mlp = Mlp()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte = nn.Embedding(VOCABULARY, WIDTH)
        self.wpe = nn.Embedding(CONTEXT, WIDTH)
        self.h = nn.ModuleList(Block() for _ in range(LAYERS))
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.shape[1]))
        for block in self.h:
            x = block(x)
        return self.ln_f(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transformer = Transformer()
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.lm_head(self.transformer(tokens))


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    text = torch.randint(VOCABULARY, (BATCH, CONTEXT + 1))
    logits = model(text[:, :-1])
    nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()


def train(profiler: stepscope.Profiler, steps: int, slow_from: int | None) -> None:
    gpt = Gpt()
    model = nn.parallel.DistributedDataParallel(gpt) if torch.distributed.is_initialized() else gpt
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step in range(steps):
        if step == slow_from:
            gpt.transformer.h[2].mlp.rounds = 5
        with profiler.step(step, examples=BATCH, tokens=BATCH * CONTEXT):
            train_step(model, optimizer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--slow-from", type=int, help="the step from which h/2/mlp is slower")
    parser.add_argument("--trace-every", type=int, help="steps; by default, what 1%% pays for")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    profiler = stepscope.Profiler("gpt", trace_every=arguments.trace_every)
    train(profiler, arguments.steps, arguments.slow_from)
    if torch.distributed.is_initialized():
        # A gloo thread that still holds a tensor when Python ends aborts the process.
        torch.distributed.barrier()
        gc.collect()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

"""An ordinary PyTorch script, with a fault: `stepscope run python examples/train.py` finds it."""

import torch
from torch import nn


class Pictures(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return 3200

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        photo = torch.rand(1, 3, 192, 192) + index % 10
        return nn.functional.interpolate(photo, size=32, mode="area")[0], index % 10


model = nn.Sequential()
model.add_module("stem", nn.Conv2d(3, 16, 3, stride=2))
model.add_module("body", nn.Sequential(nn.ReLU(), nn.Conv2d(16, 64, 3), nn.ReLU()))
model.add_module("head", nn.Sequential(nn.Flatten(), nn.Linear(64 * 13 * 13, 10)))
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(Pictures(), batch_size=32, shuffle=True)

for epoch in range(3):
    for pictures, labels in loader:
        loss = nn.functional.cross_entropy(model(pictures), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

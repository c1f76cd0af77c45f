"""Lightning's Trainer: lightning_fit.py FOLDER PACKAGE."""

import importlib
import sys

import torch
from common import make_loader, make_model, report, seed

lightning = importlib.import_module(sys.argv[2])


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = make_model()

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


seed()
module = Classifier()
trainer = lightning.Trainer(
    default_root_dir=sys.argv[1],
    max_epochs=2,
    accumulate_grad_batches=2,
    num_sanity_val_steps=0,
    enable_progress_bar=False,
    enable_model_summary=False,
    logger=False,
)
trainer.fit(module, make_loader(40, 0.02), make_loader(3, 0.1))
report(trainer.global_step, module)

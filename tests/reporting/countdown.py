"""A LightningModule whose curves are known in advance."""

import torch
from lightning.pytorch import LightningModule


class Countdown(LightningModule):
    def __init__(self, path):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("train_loss", 3.0 - self.current_epoch, on_step=False, on_epoch=True, sync_dist=True)
        return self.layer(batch).sum()

    def validation_step(self, batch):
        self.log("val_loss", 6.0 - self.current_epoch, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([{"params": self.parameters(), "name": "head"}], lr=0.5)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

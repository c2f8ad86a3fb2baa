import csv
from pathlib import Path

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from with_torch import _waits


class _Model(lightning.LightningModule):
    def __init__(self, seldom):
        super().__init__()
        self.weight, self.seldom = torch.nn.Parameter(torch.ones(())), seldom

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def training_step(self, batch):
        loss = (self.weight * batch).mean()
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:
            self._report(loss)
        if not self.seldom:
            self._report(loss)
        return loss

    def _report(self, loss):
        self.log("loss", loss)
        self.log_dict({"weight": self.weight})


def _fit(seldom):
    logger = CSVLogger(".")
    trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, logger=logger, log_every_n_steps=5)
    trainer.fit(_Model(seldom), DataLoader(torch.arange(20.0)))
    return list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))


def the_same_log_from_fewer_calls():
    expected = _fit(seldom=False)
    assert len(expected) == 4 and _fit(seldom=True) == expected


def pinned_batches():
    data, gpu = torch.rand(1, 2**24), torch.device("cuda")
    (plain,), (pinned,) = DataLoader(data), DataLoader(data, pin_memory=True)
    move = _Model(seldom=False).transfer_batch_to_device
    assert _waits(lambda: move(plain, gpu, 0)) and not _waits(lambda: move(pinned, gpu, 0))
    assert move(pinned, gpu, 0).equal(move(plain, gpu, 0))

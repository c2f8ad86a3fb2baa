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

    def training_step(self, batch, batch_idx):
        loss = (self.weight * batch).mean()
        if batch_idx % 50 == 0:
            self._report(loss)
        if not self.seldom:
            self._report(loss)
        return loss

    def _report(self, loss):
        self.log("loss", loss)
        self.log_dict({"weight": self.weight})


def _fit(seldom, batches, epochs):
    logger = CSVLogger(".")
    trainer = lightning.Trainer(devices=1, max_epochs=epochs, logger=logger, enable_checkpointing=False)
    trainer.fit(_Model(seldom), DataLoader(torch.arange(float(batches))))
    assert "loss" in trainer.callback_metrics
    return [
        (row["step"], bool(row["loss"]))
        for row in csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    ]


def the_same_rows_from_fewer_calls():
    for batches, epochs in ((120, 1), (30, 4)):
        expected = _fit(False, batches, epochs)
        assert len(expected) == 2 and _fit(True, batches, epochs) == expected


def pinned_batches():
    data, gpu = torch.rand(1, 2**24), torch.device("cuda")
    (plain,), (pinned,) = DataLoader(data), DataLoader(data, pin_memory=True)
    move = _Model(seldom=False).transfer_batch_to_device
    assert _waits(lambda: move(plain, gpu, 0)) and not _waits(lambda: move(pinned, gpu, 0))
    assert move(pinned, gpu, 0).equal(move(plain, gpu, 0))

"""python small_transformer.py train|serve|once: whole short runs with no ranges, whose steps must be found."""

import io
import sys
import time

import torch

torch.manual_seed(0)
layers = [torch.nn.TransformerEncoderLayer(512, 8, 2048, 0, batch_first=True) for _ in range(6)]
model = torch.nn.Sequential(torch.nn.Embedding(1000, 512), *layers, torch.nn.Linear(512, 1000)).cuda()


def tokens(rows, length):
    return torch.randint(1000, (rows, length)).cuda()


def loss_of(batch):
    return torch.nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())


def train():
    """24 steps of 3 micro-batches, a checkpoint after every 10th, one stall, and 12 batches of evaluation."""
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for step in range(1, 25):
        for _ in range(3):
            loss_of(tokens(8, 128)).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            torch.save(model.state_dict(), io.BytesIO())
        if step == 14:
            time.sleep(1)
    with torch.no_grad():
        for _ in range(12):
            loss_of(tokens(32, 512)).item()


@torch.no_grad()
def serve():
    """4 prefills, and 36 steps of one token."""
    for step in range(40):
        batch = tokens(16, 1024) if step in (0, 7, 19, 30) else tokens(8, 1)
        model(batch)[:, -1].argmax(-1).tolist()


@torch.no_grad()
def once():
    model(tokens(16, 1024))[:, -1].argmax(-1).tolist()


globals()[sys.argv[1]]()

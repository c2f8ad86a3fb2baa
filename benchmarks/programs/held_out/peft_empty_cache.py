"""Tunes LoRA adapters with PEFT, and empties the allocator's cache after every step for fear of running out."""

from collections.abc import Callable

import torch
from peft import LoraConfig, get_peft_model
from torch import nn

PATTERN = "alloc_in_loop"


def build(fixed: bool) -> Callable[[], None]:
    base = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(2048, 2048), nn.GELU())))
    model = get_peft_model(base.bfloat16().cuda(), LoraConfig(r=16, target_modules=r"\d*[02468]"))
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4)
    inputs, targets = torch.randn(2, 8192, 2048).bfloat16().cuda()

    def step() -> None:
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        if not fixed:
            torch.cuda.empty_cache()  # cause

    return step

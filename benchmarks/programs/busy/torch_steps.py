"""What the PyTorch programs share. Each fix here is the advice that gapline prints."""

from itertools import pairwise
from typing import Any

import torch
from record import Step
from torch import nn


def mlp(*widths: int) -> nn.Module:
    layers = (layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.GELU()))
    return nn.Sequential(*layers).cuda()


def random(*shape: int, dtype: torch.dtype = torch.float32, grad: bool = False) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=grad)


def training(model: Any, *inputs: Any, autocast: torch.dtype | None = None, optimizer: Any = None) -> Step:
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            out = model(*inputs)
        (out if isinstance(out, torch.Tensor) else out[0]).mean().backward()
        optimizer.step()

    return step


def inference(model: Any, *inputs: Any) -> Step:
    return torch.no_grad()(lambda: model(*inputs))


def with_tf32(step: Step, fixed: bool) -> Step:
    def stepped() -> None:
        torch.set_float32_matmul_precision("high" if fixed else "highest")
        step()
        torch.set_float32_matmul_precision("highest")

    return stepped


def images(model: nn.Module, fixed: bool, *shape: int, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    layout: dict[str, Any] = {"memory_format": torch.channels_last} if fixed else {}
    return model.cuda().to(dtype).to(**layout), random(*shape, dtype=dtype).to(**layout)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, fixed: bool, causal: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.fixed, self.causal, self.dropout = heads, fixed, causal, dropout

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.fixed:
            y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal, dropout_p=self.dropout)
        else:
            scores = q @ k.mT / q.shape[-1] ** 0.5
            if self.causal:
                later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=x.device).triu(1)
                scores = scores.masked_fill(later, -torch.inf)
            y = nn.functional.dropout(scores.softmax(-1), self.dropout) @ v
        return self.out(y.transpose(1, 2).flatten(2))

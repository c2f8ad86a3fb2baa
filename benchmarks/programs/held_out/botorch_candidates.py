"""Ranks candidates with a BoTorch surrogate, and draws each step's candidates with SciPy on the host."""

from collections.abc import Callable
from itertools import cycle

import torch
from botorch.acquisition import UpperConfidenceBound
from botorch.models import SingleTaskGP
from scipy.stats import qmc

PATTERN = "host_bound"


def build(fixed: bool) -> Callable[[], object]:
    tried = torch.rand(64, 24, dtype=torch.float64).cuda()
    promise = UpperConfidenceBound(SingleTaskGP(tried, tried.sin().sum(1, keepdim=True)).eval(), beta=2.0)
    sampler = qmc.Halton(24, rng=0)
    drawn = cycle([sampler.random(4096) for _ in range(8)])

    @torch.no_grad()
    def step() -> object:
        points = next(drawn) if fixed else sampler.random(4096)  # cause
        return promise(torch.from_numpy(points).cuda().unsqueeze(1)).argmax()

    return step

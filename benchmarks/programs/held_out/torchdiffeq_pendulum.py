"""Trains a neural ODE with torchdiffeq, and simulates each step's pendulums with SciPy on the host."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch
from scipy.integrate import solve_ivp
from torch import nn
from torchdiffeq import odeint

PATTERN = "host_bound"
TIMES = np.linspace(0, 1, 4)


def simulate(rng: np.random.Generator) -> torch.Tensor:
    starts = rng.uniform(-2, 2, (16, 2))
    swings = [solve_ivp(lambda _, y: [y[1], -9.8 * np.sin(y[0])], (0, 1), y, t_eval=TIMES).y for y in starts]  # cause
    return torch.from_numpy(np.stack(swings)).float().permute(2, 0, 1)


def build(fixed: bool) -> Callable[[], None]:
    field = nn.Sequential(nn.Linear(2, 256), nn.Tanh(), nn.Linear(256, 2)).cuda()
    optimizer, rng = torch.optim.Adam(field.parameters(), 1e-3), np.random.default_rng(0)
    times, simulated = torch.from_numpy(TIMES).float().cuda(), cycle([simulate(rng) for _ in range(8)])

    def step() -> None:
        swings = (next(simulated) if fixed else simulate(rng)).cuda()  # cause
        guess = odeint(lambda _, y: field(y), swings[0], times, method="rk4")
        optimizer.zero_grad()
        (guess - swings).abs().mean().backward()
        optimizer.step()

    return step

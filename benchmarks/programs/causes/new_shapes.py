"""python new_shapes.py LIBRARY: a loop in which that library compiles or plans again in every step."""

import itertools
import sys


def with_cudnn():
    import torch

    torch.backends.cudnn.benchmark = True
    model = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, size) for size in (3, 5))).cuda()
    return lambda size: model(torch.ones(8, 16, 32, size, device="cuda")).sum().item()  # cause


def with_inductor():
    import torch

    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    wave = torch.compile(lambda x: x.sin() * 2, dynamic=False)
    return lambda size: wave(torch.ones(size, device="cuda")).sum().item()  # cause


def with_triton():
    import torch
    import triton

    global tl
    import triton.language as tl

    @triton.jit
    def double(x, count: tl.constexpr):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(x + at, 2 * tl.load(x + at, at < count), at < count)

    x = torch.zeros(2**20, device="cuda")
    return lambda size: double[triton.cdiv(size, 256),](x, size)  # cause


def with_numba():
    global cuda
    from numba import cuda

    x = cuda.device_array(2**20, "float32")

    def step(size):
        @cuda.jit
        def count(x):
            at = cuda.grid(1)
            x[at] += at < size

        count[4096, 256](x)  # cause

    return step


def with_cupy():
    import cupy

    x = cupy.zeros(2**20, "float32")
    return lambda size: cupy.ElementwiseKernel("T x", "T y", f"y = x + {size}", "add")(x, x)  # cause


def with_jax():
    import jax
    import numpy as np

    wave = jax.jit(lambda x: jax.numpy.sin(x) * 2)
    return lambda size: wave(np.ones(size, np.float32))  # cause


step = globals()[f"with_{sys.argv[1]}"]()
for size in itertools.count(40):
    step(size)

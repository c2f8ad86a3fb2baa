import torch
import triton
import triton.language as tl


@triton.jit
def _double(x, count, block: tl.constexpr):
    at = tl.arange(0, block)
    tl.store(x + at, 2 * tl.load(x + at, at < count), at < count)


def one_kernel_for_many_sizes():
    kernels = set()
    for size in range(33, 48):
        x = torch.ones(64, device="cuda")
        kernels.add(id(_double[1,](x, size, triton.next_power_of_2(size))))
        assert x.sum() == 64 + size
    assert len(kernels) == 1

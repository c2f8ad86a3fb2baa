"""A 7×7 stencil, and what the shape of a block does to it.

With 49 multiply-adds for every eight bytes, this is near the point where arithmetic and memory take equally long. A
kernel that spends a load on each neighbour is bound by its instructions. To come near the time of a copy, it must
spend almost all of them on multiply-adds.
"""

import _optional  # noqa: F401
from _stencil import square, stencil_workload

# Every power-of-two shape from one warp up, and two with more threads than a block may have.
SHAPES = [(x, y) for x in (4, 8, 16, 32, 64, 128, 256) for y in (1, 2, 4, 8, 16, 32) if 32 <= x * y <= 1024]
TOO_LARGE = [(64, 32), (128, 16)]

workload = stencil_workload(square(radius=3), plain_blocks=SHAPES + TOO_LARGE)

if __name__ == "__main__":
    workload.main()

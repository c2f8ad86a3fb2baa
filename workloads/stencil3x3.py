"""A 3×3 convolution of an image, as in a blur or an edge filter.

Each pixel is needed by nine outputs, but has to come from memory only once, so the ideal is the time of a copy. The
variants differ in where neighbours share it: in the cache, in shared memory, between a warp's lanes, or in registers.
"""

import _optional  # noqa: F401
from _stencil import square, stencil_workload

workload = stencil_workload(square(radius=1))

if __name__ == "__main__":
    workload.main()

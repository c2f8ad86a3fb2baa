"""The nine-point cross: two neighbours in each direction, as in a fourth-order Laplacian.

Of the 5×5 square around a pixel, only nine weights are not zero. A general routine finds that out for every output. A
kernel that is compiled for the footprint never looks at the other sixteen.
"""

import _optional  # noqa: F401
from _stencil import cross, stencil_workload

workload = stencil_workload(cross(radius=2))

if __name__ == "__main__":
    workload.main()

"""The five-point cross: a pixel and its four nearest neighbours, as in a step of heat diffusion.

With so few neighbours, the cache already shares them well, and cleverer ways to share them gain little. What counts
is how many bytes each thread has in flight, and how few instructions it spends on each.
"""

import _optional  # noqa: F401
from _stencil import cross, stencil_workload

workload = stencil_workload(cross(radius=1))

if __name__ == "__main__":
    workload.main()

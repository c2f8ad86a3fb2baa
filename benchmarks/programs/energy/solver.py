import cupy as cp
import numpy as np

rng = np.random.default_rng(0)
field = cp.random.default_rng(0).random((8192, 8192), dtype=cp.float32)
energies = []
for step in range(20_000):
    share = float(np.median(rng.random(80_000)))
    field = share * field + (1 - share) * cp.roll(field, 1, 0)
    energies.append(float(cp.square(field).sum()))
print(len(energies), float(energies[-1]))

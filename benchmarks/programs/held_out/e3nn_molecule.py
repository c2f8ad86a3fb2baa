"""Evaluates an equivariant e3nn network on one small molecule, in hundreds of tiny kernels."""

from collections.abc import Callable

import e3nn
import torch
from e3nn import o3

PATTERN = "launch_bound"


def build(fixed: bool) -> Callable[[], object]:
    e3nn.set_optimization_defaults(jit_script_fx=False)
    hidden, harmonics = o3.Irreps("16x0e + 8x1o + 4x2e"), o3.SphericalHarmonics([0, 1, 2], normalize=True)
    layers = [o3.FullyConnectedTensorProduct(hidden, harmonics.irreps_out, hidden).cuda() for _ in range(3)]
    places, atoms = torch.randn(24, 3).cuda(), hidden.randn(24, -1).cuda()
    source, target = (~torch.eye(24, dtype=torch.bool)).nonzero().T.contiguous().cuda()

    @torch.no_grad()
    def energy() -> object:
        features, directions = atoms, harmonics(places[source] - places[target])  # cause
        for layer in layers:
            features = features.index_add(0, target, layer(features[source], directions), alpha=0.2)  # cause
        return features[:, :16].sum()

    if fixed:
        energy()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            energy()
    return lambda: graph.replay() if fixed else energy()

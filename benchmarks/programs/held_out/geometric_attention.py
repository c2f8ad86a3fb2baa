"""Labels a graph's nodes with PyTorch Geometric, whose every attention layer masks out and adds the self-loops."""

from collections.abc import Callable

import torch
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops, remove_self_loops

PATTERN = "readback_in_loop"
NODES = 30_000


def build(fixed: bool) -> Callable[[], object]:
    layers = [GATConv(128, 32, heads=4, add_self_loops=not fixed).cuda().eval() for _ in range(6)]
    features, edges = torch.randn(NODES, 128).cuda(), torch.randint(NODES, (2, 5 * NODES)).cuda()
    if fixed:
        edges, _ = add_self_loops(remove_self_loops(edges)[0], num_nodes=NODES)

    @torch.no_grad()
    def step() -> object:
        hidden = features
        for layer in layers:
            hidden = hidden + layer(hidden, edges).relu()  # cause
        return hidden.argmax(1)

    return step

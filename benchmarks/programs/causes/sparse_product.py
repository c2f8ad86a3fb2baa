"""Trains through a sparse matrix, which PyTorch sorts again in each product: with `fixed`, only in backward ones."""

import sys

import torch

NODES = 3000
edges = torch.randint(NODES, (2, 5 * NODES))
links = torch.sparse_coo_tensor(edges, torch.rand(5 * NODES), (NODES, NODES)).cuda()
if "fixed" in sys.argv:
    links = links.coalesce()
features, labels = torch.randn(NODES, 64, device="cuda"), torch.randint(8, (NODES,), device="cuda")
first, second = torch.nn.Linear(64, 16).cuda(), torch.nn.Linear(16, 8).cuda()
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()])
for _ in range(100_000):
    optimizer.zero_grad()
    hidden = torch.sparse.mm(links, first(features)).relu()
    scores = torch.sparse.mm(links, second(hidden))
    torch.nn.functional.cross_entropy(scores, labels).backward()
    optimizer.step()

"""Edits of programs that use PyTorch."""

from functools import partial

from gapline.edits import constants, invariants, masked_stores, readbacks, reductions, round_trips, waits
from gapline.libraries.torch.edits import factories, from_lists, graph, list_indices, loaders, masks, settings
from gapline.libraries.torch.edits.spelling import SPELLING

EDITORS = (
    *(partial(each.offers, SPELLING) for each in (constants, masked_stores, round_trips, reductions, waits, readbacks)),
    partial(invariants.offers, "tensor"),
    *loaders.EDITORS,
    masks.offers,
    list_indices.offers,
    factories.offers,
    from_lists.offers,
    graph.offers,
    *settings.EDITORS,
)

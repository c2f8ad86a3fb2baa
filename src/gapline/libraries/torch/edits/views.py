"""Results that share memory, for the file that the graph's edit adds."""

from typing import Any, NamedTuple

from gapline.libraries.torch.edits.surroundings import is_copied


class View(NamedTuple):
    """Where a result lies in another tensor. A replay hands it out as such a view, so that a change shows in both."""

    whole: int  # its number, among the given tensors and then the new ones
    layout: Any = None  # shape, strides and offset, unless it is that tensor itself
    is_detached: bool = False

    def among(self, wholes: list[Any]) -> Any:
        whole = wholes[self.whole]
        if self.layout is None:
            return whole
        shape, strides, offset = self.layout
        return (whole.detach() if self.is_detached else whole).as_strided(
            shape, strides, whole.storage_offset() + offset
        )


def as_views(results: list[Any], given: list[Any]) -> tuple[list[Any], list[Any]]:
    """The results with a view for each tensor, and the new tensors that they lie in, which each replay must copy."""
    sharing: dict[Any, dict[int, Any]] = {}
    for each in filter(is_copied, results):
        sharing.setdefault(memory_of(each), {})[id(each)] = each
    lasting = set(map(memory_of, filter(is_copied, given)))
    new = [whole_of(list(views.values())) for memory, views in sharing.items() if memory not in lasting]
    return [view_among(given + new, each) if is_copied(each) else each for each in results], new


def whole_of(views: list[Any]) -> Any:
    first = views[0]
    if len(views) == 1:
        return first
    size = first.untyped_storage().nbytes() // first.element_size()
    bases = (each if each._base is None else each._base for each in views if each.requires_grad)
    whole = next(bases, first.detach().as_strided([size], [1], 0))
    if whole.numel() != size or 0 in whole.stride():
        raise RuntimeError("a copy would be laid out otherwise")
    return whole


def view_among(wholes: list[Any], result: Any) -> View:
    holders = {at: each for at, each in enumerate(wholes) if is_copied(each) and memory_of(each) == memory_of(result)}
    for at, whole in holders.items():
        if whole is result:
            return View(at)
    for at, whole in holders.items():
        passes_its_gradient = not result.requires_grad or (result.grad_fn and result._base is whole)
        if passes_its_gradient and whole.dtype == result.dtype and not any(map(is_lazy, (whole, result))):
            offset = result.storage_offset() - whole.storage_offset()
            return View(at, (result.shape, result.stride(), offset), not result.requires_grad)
    raise RuntimeError("a replay cannot make that view anew")


def is_lazy(tensor: Any) -> bool:
    return bool(tensor.is_conj() or tensor.is_neg())


def memory_of(tensor: Any) -> Any:
    """An empty tensor has none, and so shares none."""
    return tensor.untyped_storage().data_ptr() or id(tensor)

"""Constants from the host within a graph, for the file that the graph's edit adds."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from gapline.libraries.torch.edits.cuda_graph import WHILE_RECORDING

UPLOADING = ("_to_copy", "copy_", "index", "index_put", "index_put_", "_index_put_impl_")


class UploadedOnce(TorchDispatchMode):
    """What the host computes from the same state is the same, so a graph keeps its own copy of that on the GPU."""

    def __init__(self, kept: list[Any]) -> None:
        super().__init__()
        self.kept = kept

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        if operator is torch.ops.aten.normal.Tensor_Tensor:  # the same numbers, but with no wait to check the spread
            mean, spread = torch.broadcast_tensors(*arguments)
            return mean.new_empty(mean.shape).normal_(**named).mul_(spread).add_(mean)
        if operator.overloadpacket.__name__ in UPLOADING and (named.get("device") or arguments[0].device).type != "cpu":
            indices = tree_flatten(arguments[1])[0] if "index" in operator.name() else ()
            if not any(torch.is_tensor(each) and each.dtype in (torch.bool, torch.uint8) for each in indices):
                arguments = tree_map_only(torch.Tensor, self.uploaded, arguments)
        return operator(*arguments, **named)

    def uploaded(self, tensor: Any) -> Any:
        if not tensor.is_cpu:
            return tensor
        with ThreadPoolExecutor(1) as aside:  # as the thread that records may not wait for a copy
            self.kept.append(aside.submit(tensor.detach().cuda, torch.cuda.current_device()).result())
        return self.kept[-1]


@contextlib.contextmanager
def uploading_once(graph: Any) -> Iterator[None]:
    graph.constants, before = [], torch._C._only_lift_cpu_tensors()
    torch._C._set_only_lift_cpu_tensors(True)  # or a list would be uploaded out of sight
    try:
        with UploadedOnce(graph.constants):
            yield
    finally:
        torch._C._set_only_lift_cpu_tensors(before)


WHILE_RECORDING.append(uploading_once)

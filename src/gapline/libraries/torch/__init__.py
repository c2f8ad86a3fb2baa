"""PyTorch."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gapline.libraries import Library

INDUCTOR_KERNELS = r"^triton_(?:poi|red|per|tem)_"
FUSED_ALONG_WITH_PASSES = r"at::native::(?:reduce_kernel|elementwise_kernel|.*CatArray)"  # by torch.compile
SOFTMAX = r"softmax_warp_\w+<(?:[^,]+, ){4}(?:\(bool\)0|false)|cunn_SoftMax(?!.*LogSoftMax)"  # not a loss's logarithm
# Clipping and scaling are no part of them.
OPTIMISER_PASSES = r"multi_tensor_apply_kernel<(?!.*(?:Fused|LpNorm|ScalarTensor|Copy|_amp_))"

# Operators.
OWN_OPERATOR = r"^aten::(?!copy_|_local_scalar_dense|_?linalg)"  # that neither copies nor checks an error flag
READING = r"^aten::(?:item|_local_scalar_dense|is_nonzero|equal|allclose|to|_to_copy|copy_)$"  # as the user asks
MASKING = r"^aten::(?:index|nonzero|masked_select|index_put_|_index_put_impl_)$"
COALESCING = "aten::_coalesce"
CHECKING_ITS_ERROR_FLAG = r"_linalg_check_errors|^aten::linalg_"
WITH_AN_EX_VARIANT = r"^aten::(?:linalg_)?(?:solve|inv|inverse|cholesky|lu_factor|ldl_factor)$"

DATA_LOADER = r"torch/utils/data/dataloader\.py:"
LOADER_WORKERS = rf"{DATA_LOADER}_MultiProcessingDataLoaderIter\.|{DATA_LOADER}_(?:try_)?get_data$"
LOADER_RANGE = "enumerate(DataLoader)#"
WORKERS_RANGE = f"{LOADER_RANGE}_MultiProcessingDataLoaderIter"
COMPILING = r"torch/_dynamo/convert_frame\.py:"
COMPILED_CODE = r"torch/_dynamo/eval_frame\.py:(?:_TorchDynamoContext|OptimizedModule|compile_wrapper)"
CHECKING_A_DISTRIBUTION = r"torch/distributions/distribution\.py:(?:Distribution\.)?(?:__init__|_validate_sample)$"
SCALING_GRADIENTS = r"torch/(?:cuda/)?amp/grad_scaler\.py:"
CALLING_A_MODULE = "torch/nn/modules/module.py"
SAVING = r"torch/serialization\.py:"

SHORTEST_EPOCH_NS = 1e9  # workers start anew for each epoch, which takes up to a third of this

LIBRARY = Library(
    "torch",
    "PyTorch",
    kernels=rf"(?<![\w:])(?:at|at_cuda_detail|c10)::|{INDUCTOR_KERNELS}",  # and not `heat::step`
    dispatching=r"^torch/",
    compiling=COMPILING,
    loading=r"^torch/utils/data/",
    logging=r"^torch/utils/tensorboard/",
    checking=CHECKING_A_DISTRIBUTION,
    reading=r"^torch/(?:_tensor|_tensor_str|overrides|utils/_device)\.py:",
    compiled=INDUCTOR_KERNELS,
    passes=r"^(?:void )?at::native::",
    counting_a_mask=r"DeviceScan|DeviceReduce|DeviceCompactInit|DeviceSelect|write_indices",
    using_a_count=r"DeviceCompactInit|DeviceSelect",
    using_positions=r"index_elementwise_kernel|indexing_backward_kernel",
)


def loader_workers(settings: Mapping[str, Any]) -> int | None:
    """As `inside.py` noted them. A trace may be anyone's, so its settings may have any shape."""
    with suppress(LookupError, TypeError, ValueError):
        return max(int(loader["num_workers"]) for loader in settings["torch"]["data_loaders"])
    return None


def batches_an_epoch(settings: Mapping[str, Any]) -> int | None:
    with suppress(LookupError, TypeError, ValueError):
        return max(int(loader["batches"]) for loader in settings["torch"]["data_loaders"])
    return None


def optimisers(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    with suppress(LookupError, TypeError):
        return [each for each in settings["torch"]["optimizers"] if isinstance(each, dict)]
    return []

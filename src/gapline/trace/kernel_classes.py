"""What kind of work a kernel does, as far as its name tells."""

import re
from functools import lru_cache

import pandas as pd

from gapline.trace.arrays import codes
from gapline.trace.kernel_names import readable_names, signature

PRODUCT, CONVOLUTION, ATTENTION, ELEMENTWISE = "matrix product", "convolution", "attention", "element-wise"
REDUCTION, NORMALISATION, LAYOUT, INDEXING = "reduction", "normalisation", "layout", "indexing"
OPTIMISER, COMMUNICATION, OTHER = "optimiser", "communication", "other"

_LIBRARIES = r"at::|cudnn|cublas|cutlass|xmma|cask|internal::gemvx"
# The first that fits, in any case. A compiler's kernels come early, as their names list all that went into them.
_RULES = (
    (COMMUNICATION, r"^[nr]ccl|nvshmem|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce"),
    (ELEMENTWISE, r"^triton_poi_|^loop_(?!reduce|transpose|gather)\w*fusion"),
    (NORMALISATION, r"^triton_(?:red|per)_\w*(?:norm|softmax|rsqrt)"),
    (REDUCTION, r"^triton_(?:red|per)_|^(?:input|loop|wrapped)_\w*reduce"),
    (OPTIMISER, r"multi_tensor_apply|^triton_for_|adam|(?<![a-z])sgd|adagrad"),
    (
        LAYOUT,
        r"n[cd]*hwc?(?:To|2)n[cd]*hw|tensorTransform|(?<!cublas)(?<!conv_)transpose|AddPadding|CatArray|cupy_concat",
    ),
    (LAYOUT, r"::elementwise_kernel<.*nocast<.*direct_copy|^cupy_copy__(\w+)_\1$"),
    (ELEMENTWISE, r"^at::native::(?!index)\w*elementwise|^cupy_fill|fused_dropout|^cupy_(?!scan|cub)\w+?__|^wrapped_"),
    (ATTENTION, r"attention|attn|fmha|flash_(?:fwd|bwd)|sdpa|_mha\b|^attend|cudnn::fusion::(?:compute_dot|convert_dq)"),
    (
        NORMALISATION,
        r"(?:batch|layer|group|rms|instance)_?norm|bn_[fb]w|softmax|GammaBeta|RowwiseMoments|InternalGradients|normali[sz]e",
    ),
    (REDUCTION, r"pool"),
    (CONVOLUTION, r"conv(?!er)|fprop|dgrad|wgrad|winograd|(?<!unpack_)cudnn|im2col|col2im|^igemm_|^fft2d_|correlate"),
    (INDEXING, r"index(?!<)|gather|scatter|embedding|sort|topk|getitem|cupy_take|DeviceSelect|compute_grad_weight"),
    (PRODUCT, r"gemm|gemv|nvjet|^Cijk_|matmul|splitKreduce|^dot_kernel|cublasLt|^triton_tem_|csrm[vm]|coomv"),
    (
        REDUCTION,
        r"reduc|scan|nll_?loss|ClassNLL|(?:^|_)(?:b?sum|mean|var|arg(?:max|min))(?![a-z])|^cupy_(?:m[ai][xn]|cub)",
    ),
)


@lru_cache(maxsize=1 << 14)
def class_of(full_name: str) -> str:
    name = signature(full_name)
    if not re.match(_LIBRARIES, name):  # whose namespaces and template arguments tell. A user's may hold any word
        name = name.partition("<")[0].rpartition("::")[2]
    return next((kind for kind, rule in _RULES if re.search(rule, name, re.IGNORECASE)), OTHER)


def identified(kernels: pd.DataFrame) -> pd.DataFrame:
    """Rows of `trace.kernels` with the categories `kernel`, a readable name for each full name, and `class`."""
    code, full_names = codes(kernels["full_name"]), list(kernels["full_name"].cat.categories)
    columns = {"kernel": readable_names(full_names), "class": list(map(class_of, full_names))}
    return kernels.assign(**{name: pd.Categorical(values)[code] for name, values in columns.items()})

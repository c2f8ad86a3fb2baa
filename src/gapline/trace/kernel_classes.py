"""What kind of work a kernel does, as far as its name tells."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gapline.trace.arrays import codes
from gapline.trace.kernel_names import function_of, readable_names, signature
from trace_tables.collectives import is_collective

if TYPE_CHECKING:
    import pandas as pd

PRODUCT, CONVOLUTION, ATTENTION, ELEMENTWISE = "matrix product", "convolution", "attention", "element-wise"
REDUCTION, NORMALISATION, LAYOUT, INDEXING = "reduction", "normalisation", "layout", "indexing"
OPTIMISER, COMMUNICATION, OTHER = "optimiser", "communication", "other"

# Their namespaces and template arguments tell what a kernel does. A user's may hold any word.
_NAMESPACES = r"at::|cudnn|cublas|cutlass|xmma|cask|internal::gemvx"
_PACKAGES = (
    r"(?:cub|at_cuda_detail|thrust|cusparse|vllm|flash(?:infer)?|fbgemm_gpu)::|cupyx?_|(?:input|loop)_\w*fusion|triton_"
    r"|softmax_warp_|indexing_backward_|\w*convolve_(?:sgemm|common)|reduce_1Block"
)


class _Rule(NamedTuple):
    kind: str
    spelling: str  # that only libraries use, anywhere in the name and in any case
    words: str = ""  # that anyone may use. They must be whole, as `convect` is no convolution


# The first that fits. A compiler's kernels come early, as their names list all that went into them.
_RULES = (
    _Rule(COMMUNICATION, r"^[nr]ccl|nvshmem", r"all_?reduce|all_?gather|reduce_?scatter"),
    _Rule(ELEMENTWISE, r"^triton_poi_|^loop_(?!reduce|transpose|gather)\w*fusion"),
    _Rule(NORMALISATION, r"^triton_(?:red|per)_\w*(?:norm|softmax|rsqrt)"),
    _Rule(REDUCTION, r"^triton_(?:red|per)_|^(?:input|loop|wrapped)_\w*reduce"),
    _Rule(OPTIMISER, r"multi_tensor_apply|^triton_for_", r"adamw?|sgd|adagrad"),
    _Rule(
        LAYOUT,
        r"n[cd]*hwc?(?:To|2)n[cd]*hw|tensorTransform|AddPadding|CatArray|cupy_concat|^(?:input|loop|wrapped)_transpose"
        r"|::elementwise_kernel<.*nocast<.*direct_copy|^cupy_copy__(\w+)_\1$",
        r"(?<!cublas_)(?<!conv_)transpose",
    ),
    _Rule(
        ELEMENTWISE, r"^at::native::(?!index)\w*elementwise|^cupy_fill|fused_dropout|^cupy_(?!scan|cub)\w+?__|^wrapped_"
    ),
    _Rule(
        ATTENTION,
        r"fmha|flash_?(?:fwd|bwd|attn)|sdpa|cudnn::fusion::(?:compute_dot|convert_dq)|Batch(?:Prefill|Decode)With",
        r"attention|attn|mha|mla|attend",
    ),
    _Rule(
        NORMALISATION,
        r"(?<![a-z])bn_[fb]w|GammaBeta|RowwiseMoments|InternalGradients",
        r"(?:batch|layer|group|rms|instance)_?norm|(?:log_?)?soft_?max|normali[sz]e",
    ),
    _Rule(REDUCTION, "", r"(?:max|avg)?pool(?:ing)?"),
    _Rule(
        CONVOLUTION,
        r"fprop|dgrad|wgrad|winograd|(?<!unpack_)cudnn|im2col|col2im|^igemm_|^fft2d_|implicit_convolve",
        r"conv|convol(?:ve|ution)|correlate",
    ),
    _Rule(
        INDEXING,
        r"cupy_(?:take|getitem)|DeviceSelect|compute_grad_weight",
        r"index(?:ing)?(?!<)|gather|scatter|embedding|sort|top_?k",
    ),
    _Rule(PRODUCT, r"gemm|gemv|nvjet|^Cijk_|splitKreduce|^dot_kernel|cublasLt|^triton_tem_|csrm[vm]|coomv", "matmul"),
    _Rule(
        REDUCTION, r"nll_?loss|ClassNLL|^cupy_(?:m[ai][xn]|cub)", r"reduc(?:e|tion)|scan|b?sum|mean|var|arg(?:max|min)"
    ),
)


def class_of(full_name: str) -> str:
    return _classified(full_name)[0]


def is_a_librarys(full_name: str) -> bool:
    """As far as its name tells."""
    return _classified(full_name)[1]


@lru_cache(maxsize=1 << 14)
def _classified(full_name: str) -> tuple[str, bool]:
    in_a_namespace = bool(re.match(_NAMESPACES, signature(full_name)))
    name = signature(full_name) if in_a_namespace else function_of(full_name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    packaged = in_a_namespace or bool(re.match(_PACKAGES, signature(full_name)))
    if is_collective(full_name):
        return COMMUNICATION, True
    for rule in _RULES:
        if rule.spelling and re.search(rule.spelling, name, re.IGNORECASE):
            return rule.kind, True
        if rule.words and re.search(f"(?<![a-z])(?:{rule.words})(?![a-z])", words):
            return rule.kind, packaged
    return OTHER, packaged


def identified(kernels: pd.DataFrame) -> pd.DataFrame:
    """Rows of `trace.kernels` with the categories `kernel`, a readable name for each full name, and `class`."""
    import pandas as pd

    code, full_names = codes(kernels["full_name"]), list(kernels["full_name"].cat.categories)
    columns = {"kernel": readable_names(full_names), "class": list(map(class_of, full_names))}
    return kernels.assign(**{name: pd.Categorical(values)[code] for name, values in columns.items()})

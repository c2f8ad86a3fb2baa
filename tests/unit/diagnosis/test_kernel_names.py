"""Kernels' readable names and classes, for names as nsys and torch.profiler spell them."""

import pytest

from gapline.trace.kernel_classes import class_of
from gapline.trace.kernel_names import readable_names

AT, ARRAY = "at::native::", "std::array<char *, (unsigned long)2>"
LAMBDAS = "::[lambda() (instance 2)]::operator ()() const::[lambda(float) (instance 1)]"
KINETO_LAMBDAS = "::{lambda()#2}::operator()() const::{lambda(float)#1}"
MUL = f"{AT}binary_internal::MulFunctor<float>"


def elementwise(functor):
    return f"void {AT}vectorized_elementwise_kernel<(int)4, {AT}{functor}, {ARRAY}>(int, T2, T3)"


KNOWN = [
    (
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>(T1::Params)",
        "cutlass_80_simt_sgemm_256x128_8x4_nn_align1",
        "matrix product",
    ),
    (
        "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x64x8_stage3_warpsize2x2x1_ffma_aligna4_alignc4_execute_kernel__5x_cublas",
        "sm80_xmma_gemm_f32f32_f32_tn_n_128x64x8_ffma",
        "matrix product",
    ),
    (
        "void cutlass__5x_cudnn::Kernel<cutlass_tensorop_s1688fprop_optimized_tf32_256x64_16x4_nhwc>(T1::Params)",
        "cutlass_tensorop_s1688fprop_optimized_tf32_256x64_16x4_nhwc",
        "convolution",
    ),
    (elementwise(f"tanh_kernel_cuda(at::TensorIteratorBase &){LAMBDAS}"), "tanh<float32>", "element-wise"),
    (elementwise(f"tanh_kernel_cuda(at::TensorIteratorBase&){KINETO_LAMBDAS}"), "tanh<float32>", "element-wise"),
    (elementwise("CUDAFunctor_add<c10::BFloat16>"), "add<bfloat16>", "element-wise"),
    (
        f"void {AT}reduce_kernel<(int)512, (int)1, {AT}ReduceOp<c10::Half, {AT}MeanOps<c10::Half, float>, int>>(T3)",
        "Mean<float16>",
        "reduction",
    ),
    (
        "void cudnn::engines_precompiled::nchwToNhwcKernel<__half, __half, float, (bool)0>(const T1 *, T2 *)",
        "nchwToNhwcKernel",
        "layout",
    ),
    (
        f"void {AT}<unnamed>::multi_tensor_apply_kernel<{AT}TensorListMetadata<(int)2>, {AT}Sqrt<float>>(T1, T2)",
        "foreach Sqrt<float32>",
        "optimiser",
    ),
    (
        "void cudnn::bn_fw_tr_1C11_kernel_NCHW<float, (int)128>(T1)",
        "bn_fw_tr_1C11_kernel_NCHW",
        "normalisation",
    ),
    (
        "fmha_cutlassF_f32_aligned_64x64_rf_sm80(Attention<float>::Params)",
        "fmha_cutlassF_f32_aligned_64x64_rf_sm80",
        "attention",
    ),
    ("ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)", "ncclDevKernel_AllReduce_Sum_f32", "communication"),
    ("triton_poi_fused_convolution_relu_1", "triton_poi_fused_convolution_relu_1", "element-wise"),
    ("my_matmul::step[abi:v1,cw51cXTL](Array<float, (int)1>)", "step", "other"),
    ("void smooth<(int)128>(const float *)", "smooth<128>", "other"),
    ("_ZN7cutlass6KernelINS_4conv23ImplicitGemmConvolutionILi64EEEEvT_", "ImplicitGemmConvolution", "convolution"),
]


@pytest.mark.parametrize(("full_name", "name", "kind"), KNOWN, ids=[name for _, name, _ in KNOWN])
def test_a_kernel_is_named_by_what_it_does(full_name, name, kind):
    assert (readable_names([full_name]), class_of(full_name)) == ([name], kind)


@pytest.mark.parametrize(
    "full_names",
    [
        [elementwise(f"{kind}Functor<float, float, float, {MUL}>") for kind in ("AUnary", "Binary")],
        [f"void each<step(grid &)::[lambda(int) (instance {number})]>(T1)" for number in (1, 2, 3)],
        ["a::run(int)", "b::run(int)", "run(float)", "", "(", "<", "_Z", "_Z999x"],
    ],
)
def test_different_kernels_never_share_a_name(full_names):
    assert len(set(readable_names(full_names))) == len(full_names)


def test_a_type_is_shown_where_it_tells_two_kernels_apart():
    full_names = ["void relax<float>(T1 *)", "void relax<double>(T1 *)", "void smooth<float>(T1 *)"]
    assert readable_names(full_names) == ["relax<float32>", "relax<float64>", "smooth"]

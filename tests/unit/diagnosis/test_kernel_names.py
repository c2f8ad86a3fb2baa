"""Kernels' readable names and classes, for names as nsys and torch.profiler spell them."""

import dataclasses

import pytest
from support.machine import run

import gapline
from gapline.trace.kernel_classes import class_of
from gapline.trace.kernel_names import readable_names
from gapline.trace.rates import rates_of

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


@pytest.mark.parametrize("name", ["convect", "adams_bashforth", "whirlpool_step", "scanline", "resort_cells"])
def test_part_of_a_word_tells_no_class(name):
    assert class_of(f"{name}(float*)") == "other"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("wall_reduce", True),
        ("update_spins", True),
        ("log_barrier_step", True),
        ("spin_kernel", False),
        ("cub::DeviceScanKernel", False),
    ],
)
def test_only_a_librarys_grid_or_a_waiting_one_may_be_small(tmp_path, name, found):
    machine = run(lambda machine: [machine.launch(900, name=name, blocks=40) for _ in range(9)])
    trace = machine.export.read(tmp_path)
    trace = dataclasses.replace(
        trace,
        devices=trace.devices.assign(sm_count=132),
        kernels=trace.kernels.assign(block_x=256, block_y=1, block_z=1, grid_y=1, grid_z=1),
    )
    assert ("small_grid" in set(gapline.diagnose(trace).findings["pattern"])) == found


@pytest.mark.parametrize(
    ("name", "capability", "size", "peaks"),
    [
        ("NVIDIA A10G", (8, 6), 80, {"tf32": 35e12, "fp16": 70e12, "bytes_per_s": 0.6e12}),
        ("NVIDIA L40", (8, 9), 142, {"tf32": 90.5e12}),
        ("NVIDIA L40S", (8, 9), 142, {"tf32": 183e12}),
        ("NVIDIA H20", (9, 0), 78, {"fp64": 1e12, "fp16": 148e12, "bytes_per_s": 4e12}),
        ("NVIDIA H200", (9, 0), 132, {"bytes_per_s": 4.8e12}),
        ("NVIDIA H100 PCIe", (9, 0), 114, {"bytes_per_s": 2e12}),
    ],
)
def test_a_cards_rates_follow_its_makers_sheet(name, capability, size, peaks):
    device = {"name": name, "compute_major": capability[0], "compute_minor": capability[1], "sm_count": size}
    rates = rates_of(device | {"warp_size": 32, "clock_hz": -1, "memory_bytes_per_s": -1}, {})._asdict()
    assert {rate: rates[rate] / 0.9 for rate in peaks} == pytest.approx(peaks, rel=0.02)

"""Attention in float16, `softmax(q @ k.T / sqrt(depth)) @ v`, with and without its matrix of scores.

The scores are far larger than the inputs. Written as three steps, attention sends them through memory four times.
The tiled kernel, after Dao et al.'s FlashAttention, never stores them, and the tensor cores set its pace instead.
"""

import math
from functools import partial

import _optional  # noqa: F401
import cupy as cp
import numpy as np
import torch
import triton
import triton.language as tl
from _cuda import Launch, ceil_div, compile_file, require, require_capability
from _hopper import GROUP_ROWS, WARP_ROWS, persistent, require_hopper, tensor_map
from _host import Walk, in_strips, on_all_cores, on_one_core
from triton.tools.tensor_descriptor import TensorDescriptor

from gapline import Workload

QUERIES_PER_WARP = 16
KEYS = 64
STAGES = 3
HOPPER_TILE = 128
DEPTH = 128  # of the tiles in CUDA C++


def inputs(
    rng: np.random.Generator, batch: int = 2, heads: int = 16, length: int = 2048, depth: int = 128
) -> dict[str, np.ndarray]:
    shape = (batch, heads, length, depth)
    arrays = {name: rng.standard_normal(shape, np.float32).astype(np.float16) for name in "qkv"}
    return {**arrays, "out": np.empty(shape, np.float16)}


def exponentials(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores - scores.max(axis=1, keepdims=True))


def attend(q: np.ndarray, k: np.ndarray, v: np.ndarray, walk: Walk = on_all_cores) -> np.ndarray:
    out = np.empty_like(q)
    for head in np.ndindex(q.shape[:2]):
        scores = (q[head] / math.sqrt(q.shape[-1])) @ k[head].T
        weights = in_strips(exponentials, scores, out=scores, walk=walk)
        out[head] = weights @ v[head] / weights.sum(axis=1, keepdims=True)
    return out


workload = Workload(
    inputs,
    attend,
    bytes=lambda batch, heads, length, depth: 8 * batch * heads * length * depth,
    flops=lambda batch, heads, length, depth: 4 * batch * heads * length**2 * depth,
    tolerance=2e-2,  # The unfused variant rounds its scores to float16 before it takes their exponentials.
    precision="fp16",
)


@workload.variant("cpu")
def numpy(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Launch:
    """One head at a time, in float32, as BLAS has no float16. The products use all the CPU's cores."""
    q, k, v = (array.astype(np.float32) for array in (q, k, v))
    return partial(attend, q, k, v, on_one_core)


@workload.variant("library")
def torch_sdpa(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray) -> Launch:
    """`scaled_dot_product_attention`, which picks a fused kernel that was written for this GPU."""
    return partial(torch.nn.functional.scaled_dot_product_attention, *map(torch.from_dlpack, (q, k, v)))


@workload.variant("plain")
def unfused(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray, depth: int) -> Launch:
    """The formula as written: a product, a softmax and a product, with the scores in memory between them."""
    q, k, v = map(torch.from_dlpack, (q, k, v))
    return lambda: torch.softmax((q / math.sqrt(depth)) @ k.mT, dim=-1) @ v


@triton.jit
def running_softmax(scores: tl.tensor, largest: tl.tensor, total: tl.tensor, scale: tl.constexpr) -> tuple:
    """A tile's weights under the new maximum, and the factor by which all that was summed before must shrink."""
    new_largest = tl.maximum(largest, tl.max(scores, axis=1) * scale)
    shrink = tl.exp2(largest - new_largest)
    weights = tl.exp2(scores * scale - new_largest[:, None])
    return weights.to(tl.float16), shrink[:, None], new_largest, total * shrink + tl.sum(weights, axis=1)


@triton.jit
def attend_tiled(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    scale: tl.constexpr,
    length: tl.constexpr,
    depth: tl.constexpr,
    padded_depth: tl.constexpr,
    queries: tl.constexpr,
    keys: tl.constexpr,
) -> None:
    head = tl.program_id(1).to(tl.int64) * length * depth
    query = tl.program_id(0) * queries + tl.arange(0, queries)[:, None]
    key = tl.arange(0, keys)
    column = tl.arange(0, padded_depth)[None, :]
    own = (query < length) & (column < depth)
    q_tile = tl.load(q + head + query * depth + column, mask=own, other=0.0)

    largest = tl.full((queries,), -float("inf"), tl.float32)
    total = tl.zeros((queries,), tl.float32)
    result = tl.zeros((queries, padded_depth), tl.float32)
    for start in range(0, length, keys):
        at = head + start * depth + (key[:, None] * depth + column)
        inside = column < depth
        if length % keys != 0:
            inside = inside & (start + key[:, None] < length)
        scores = tl.dot(q_tile, tl.trans(tl.load(k + at, mask=inside, other=0.0)))
        if length % keys != 0:
            scores = tl.where(start + key[None, :] < length, scores, -float("inf"))
        weights, shrink, largest, total = running_softmax(scores, largest, total, scale)
        result = tl.dot(weights, tl.load(v + at, mask=inside, other=0.0), result * shrink)
    tl.store(out + head + query * depth + column, (result * (1 / total)[:, None]).to(tl.float16), mask=own)


def constants(q: cp.ndarray) -> tuple[float, int, int]:
    """The scale of the scores, for the GPU's exponential to base 2; the length; and the depth of a tile."""
    *_, length, depth = q.shape
    return math.log2(math.e) / math.sqrt(depth), length, max(16, triton.next_power_of_2(depth))


@workload.variant("tuned", sweep={"block": [64, 128, 256, 512]})
def triton_tiled(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """A block keeps a tile of queries and walks over the keys, with a running maximum and sum for each query.

    More warps take more queries, and so share each tile of keys more widely, until the registers run out.
    """
    tensors = [torch.from_dlpack(array) for array in (q, k, v, out)]
    scale, length, padded_depth = constants(q)
    warps = block // 32
    queries = QUERIES_PER_WARP * warps
    sizes = (length, q.shape[-1], padded_depth, queries, KEYS)
    kernel = attend_tiled[triton.cdiv(length, queries), math.prod(q.shape[:2])]

    def launch() -> None:
        kernel(*tensors, scale, *sizes, num_warps=warps, num_stages=STAGES)

    return launch


@triton.jit
def attend_described(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    scale: tl.constexpr,
    length: tl.constexpr,
    depth: tl.constexpr,
    queries: tl.constexpr,
    keys: tl.constexpr,
) -> None:
    head, first = tl.program_id(1), tl.program_id(0) * queries
    q_tile = q.load([head, first, 0]).reshape(queries, depth)

    largest = tl.full((queries,), -float("inf"), tl.float32)
    total = tl.zeros((queries,), tl.float32)
    result = tl.zeros((queries, depth), tl.float32)
    for start in range(0, length, keys):
        scores = tl.dot(q_tile, k.load([head, start, 0]).reshape(keys, depth).T)
        if length % keys != 0:
            scores = tl.where(start + tl.arange(0, keys)[None, :] < length, scores, -float("inf"))
        weights, shrink, largest, total = running_softmax(scores, largest, total, scale)
        result = tl.dot(weights, v.load([head, start, 0]).reshape(keys, depth), result * shrink)
    out.store([head, first, 0], (result * (1 / total)[:, None]).to(tl.float16).reshape(1, queries, depth))


@workload.variant("tuned", sweep={"block": [64, 128, 256]})
def triton_descriptors(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The same walk, with whole tiles asked for through tensor descriptors, which also take care of the edges.

    From Hopper on, a copy engine fetches them, and the threads spend nothing on addresses. On older cards Triton
    turns them into narrow loads, so the kernel before this one is the better there.
    """
    scale, length, padded_depth = constants(q)
    warps = block // 32
    queries = QUERIES_PER_WARP * warps
    tiles = [
        TensorDescriptor.from_tensor(torch.from_dlpack(array).flatten(0, 1), [1, rows, padded_depth])
        for array, rows in ((q, queries), (k, KEYS), (v, KEYS), (out, queries))
    ]
    kernel = attend_described[triton.cdiv(length, queries), math.prod(q.shape[:2])]

    def launch() -> None:
        kernel(*tiles, scale, length, padded_depth, queries, KEYS, num_warps=warps, num_stages=STAGES)

    return launch


@workload.variant("tuned", sweep={"block": [128, 256]})
def mma_tiled(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray, out: cp.ndarray, block: int) -> Launch:
    """The walk in CUDA C++ for an RTX 3070, on `mma.sync`, after FlashAttention-2. A warp has 32 queries.

    A row's sums are rescaled only when its maximum has grown by much, which after the first tile is rare. On Hopper,
    Triton's kernels are the faster, as they get `wgmma` there.
    """
    require_capability(8.0)
    batch, heads, length, depth = q.shape
    require(depth <= DEPTH and depth % 8 == 0, f"a depth of {DEPTH} at most that is a multiple of 8")
    sizes = {"SEQUENCE": length, "HEAD_WIDTH": depth, "SCALE": f"{constants(q)[0]}f", "WARPS": block // 32}
    kernel, queries = compile_file("attention.cu", **sizes).get_function("attend_mma"), block
    kernel.max_dynamic_shared_size_bytes = shared_bytes = (queries + 2 * KEYS) * DEPTH * q.itemsize
    grid = ceil_div(length, queries), batch * heads
    return partial(kernel, grid, (block,), (q, k, v, out), shared_mem=shared_bytes)


@workload.variant("tuned", sweep={"cluster": [1, 2]})
def wgmma_overlapped(q: cp.ndarray, k: cp.ndarray, v: cp.ndarray, out: cp.ndarray, cluster: int) -> Launch:
    """Hopper's own, in CUDA C++, after FlashAttention-3: the products run while the threads work at the softmax.

    One thread orders the copies. Two warpgroups take turns to start the next scores and the last weights' product with
    the values, and take their exponentials meanwhile. The blocks of a cluster share one copy of the keys and values.
    Only a row's first tile is searched for its maximum. A later one whose weights come out too large is done again,
    so scores that keep rising steeply along a row would cost much more than these random ones.
    """
    require_hopper()
    batch, heads, length, depth = q.shape
    require(depth <= DEPTH, f"a depth of {DEPTH} at most")
    rows = (GROUP_ROWS, HOPPER_TILE, HOPPER_TILE, WARP_ROWS)
    arguments = (*map(tensor_map, (q, k, v, out), rows), np.int32(batch * heads))
    tiles = batch * heads * ceil_div(length, cluster * HOPPER_TILE) * cluster
    sizes = {"SEQUENCE": length, "SCALE": f"{constants(q)[0]}f"}
    return persistent("attention_hopper.cu", "attend_hopper", tiles, cluster, *arguments, **sizes)


if __name__ == "__main__":
    workload.main()

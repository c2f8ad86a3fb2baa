"""The variants that all four stencils share. Each output is a weighted sum of its neighbours, with zeros outside."""

from functools import cache, partial
from typing import Any

import cupy as cp
import numpy as np
from _cuda import BLOCKS_2D, Launch, Shape, aligned, compile_file, grid_2d
from _host import SIDE, Walk, on_all_cores, on_one_core, uniform
from _numba import DeviceArray, bind
from cupyx.scipy import ndimage
from numba import cuda, float32, uintp

from gapline import Workload

WARP = 32
SHUFFLE_BLOCKS = [(16, 8), (16, 16), (32, 4), (32, 8), (32, 16), (64, 4), (128, 2)]
# The rows of a thread's register tile, by the stencil's radius.
TILE_ROWS = {1: 4, 2: 4, 3: 6}


def square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), bool)


def cross(radius: int) -> np.ndarray:
    footprint = ~square(radius)
    footprint[radius, :] = footprint[:, radius] = True
    return footprint


def describe(weights: cp.ndarray) -> tuple[int, bool]:
    """The stencil's radius, and whether it is a cross."""
    return len(weights) // 2, bool(weights[0, 0] == 0)


def correlate(image: np.ndarray, weights: np.ndarray, out: np.ndarray, walk: Walk = on_one_core) -> np.ndarray:
    padded = np.pad(image, len(weights) // 2)
    taps = np.argwhere(weights).tolist()
    # In the flattened image a neighbour is a fixed distance away, so each tap is one contiguous pass.
    flat, pitch = padded.ravel(), padded.shape[1]

    def fill(strip: slice) -> None:
        sums = np.zeros((strip.stop - strip.start, pitch), image.dtype)
        total = sums.ravel()[: sums.size - (pitch - image.shape[1])]
        term = np.empty_like(total)
        for dy, dx in taps:
            start = (strip.start + dy) * pitch + dx
            total += np.multiply(flat[start : start + total.size], weights[dy, dx], out=term)
        out[strip] = sums[:, : image.shape[1]]

    walk(fill, image)
    return out


def numpy(image: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """One shifted multiply and add for each weight, on strips of rows that stay in the CPU's cache."""
    correlate(image, weights, out)


def cupyx_correlate(image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray) -> None:
    """A general kernel: one output a thread, which loads every weight and tests every neighbour against the edges."""
    ndimage.correlate(image, weights, output=out, mode="constant")


@cuda.jit(device=True)
def weighted_sum(
    image: DeviceArray, weights: DeviceArray, y: int, x: int, radius: int, is_cross: bool, near_edge: bool
) -> float:
    total = float32(0)
    for dy in range(2 * radius + 1):
        for dx in range(2 * radius + 1):
            row, column = y + dy - radius, x + dx - radius
            inside = not near_edge or (0 <= row < image.shape[0] and 0 <= column < image.shape[1])
            if inside and (not is_cross or dy == radius or dx == radius):
                # With signed indices, Numba would test each one for Python's counting from the end.
                total += weights[dy, dx] * image[uintp(row), uintp(column)]
    return total


@cache
def plain_kernel(radius: int, is_cross: bool) -> Any:
    @cuda.jit(cache=True)
    def stencil_plain(image: DeviceArray, weights: DeviceArray, out: DeviceArray) -> None:
        x, y = cuda.grid(2)
        rows, columns = image.shape
        if radius <= y < rows - radius and radius <= x < columns - radius:
            out[y, x] = weighted_sum(image, weights, y, x, radius, is_cross, False)
        elif y < rows and x < columns:
            out[y, x] = weighted_sum(image, weights, y, x, radius, is_cross, True)

    return stencil_plain


def numba_plain(image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """One output a thread, with every neighbour read through the cache.

    The block's shape matters: a warp in a narrow block spans several rows, and each load touches a line in each.
    """
    return bind(plain_kernel(*describe(weights)), grid_2d(out, block), block, image, weights, out)


def by_value(weights: cp.ndarray) -> np.ndarray:
    """CuPy passes a NumPy array of one record by value."""
    return weights.get().ravel().view([("at", np.float32, weights.shape)])


def launcher(
    name: str, image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray, block: Shape, tile: Shape, shared_bytes: int = 0
) -> Launch:
    """Binds one of the CUDA C++ kernels, whose blocks each cover a tile of (columns, rows)."""
    radius, is_cross = describe(weights)
    module = compile_file(
        "_stencil.cu", RADIUS=radius, CROSS=int(is_cross), ROWS=TILE_ROWS[radius], ALIGNED=aligned(image.shape[1])
    )
    arguments = (image, by_value(weights), out, *map(np.int32, image.shape))
    return partial(module.get_function(name), grid_2d(out, tile), block, arguments, shared_mem=shared_bytes)


def shared_memory(image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """The block loads its tile and a halo into shared memory, and the weights come from constant memory.

    The edges are tested once a load instead of once a neighbour, but each neighbour is still a read of its own.
    """
    halo = len(weights) - 1
    return launcher("stencil_shared", image, weights, out, block, block, 4 * (block[0] + halo) * (block[1] + halo))


def warp_shuffle(image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """Each lane loads one column, and hands its weighted sums to its neighbours with shuffles.

    There is no barrier and no shared memory. The price is the lanes at a warp's ends, which load but have no output.
    """
    lanes = min(block[0], WARP)
    columns = block[0] // lanes * (lanes - (len(weights) - 1))
    return launcher("stencil_shuffle", image, weights, out, block, (columns, block[1]))


def register_tiles(image: cp.ndarray, weights: cp.ndarray, out: cp.ndarray, block: Shape) -> Launch:
    """Each thread computes four columns of several rows, from 16-byte loads.

    A value in a register serves every output of the tile that needs it, so few instructions are left but the
    multiply-adds, and each thread has many loads in flight. Only blocks at the image's edges check any bounds.
    """
    tile = (4 * block[0], TILE_ROWS[len(weights) // 2] * block[1])
    return launcher("stencil_registers", image, weights, out, block, tile)


def stencil_workload(footprint: np.ndarray, plain_blocks: list[Shape] = BLOCKS_2D) -> Workload:
    """The workload of a square or a cross, with random weights."""

    def inputs(rng: np.random.Generator, rows: int = SIDE, columns: int = SIDE) -> dict[str, np.ndarray]:
        weights = (rng.uniform(0.5, 1.5, footprint.shape) * footprint / footprint.sum()).astype(np.float32)
        return {"image": uniform(rng, rows, columns), "weights": weights, "out": np.empty((rows, columns), np.float32)}

    workload = Workload(
        inputs,
        lambda image, weights: correlate(image, weights, np.empty_like(image), on_all_cores),
        bytes=lambda rows, columns: 8 * rows * columns,
        flops=lambda rows, columns: 2 * int(footprint.sum()) * rows * columns,
    )
    workload.variant("cpu")(numpy)
    workload.variant("library")(cupyx_correlate)
    workload.variant("plain", sweep={"block": plain_blocks})(numba_plain)
    workload.variant("plain", sweep={"block": BLOCKS_2D})(shared_memory)
    workload.variant("plain", sweep={"block": SHUFFLE_BLOCKS})(warp_shuffle)
    workload.variant("tuned", sweep={"block": BLOCKS_2D})(register_tiles)
    return workload

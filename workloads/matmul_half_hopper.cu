// out = a @ b in float16 with float32 sums, for a of m × k and b of k × n, on Hopper.
// A block makes tiles of 128 × TILE_N outputs. The CLUSTER blocks of a cluster lie one above another, and share b.
#include "_hopper.cuh"

constexpr int CONSUMERS = 2;
constexpr int TILE_M = CONSUMERS * GROUP_ROWS, TILE_K = PANEL;
constexpr int BAND = 16;  // rows of tiles, and a multiple of CLUSTER

struct Stage {
    Panel<GROUP_ROWS> a[CONSUMERS];
    Panel<TILE_K> b[TILE_N / PANEL];
};

struct Shared {
    Ring<Stage, 192 * 1024 / sizeof(Stage)> stages;
    Outbox outboxes[CONSUMERS * GROUP_WARPS];
};

// The blocks stay, and take one tile after another. Tiles are numbered down the columns of a band of rows, so those
// in work at any time form a compact patch, whose operands stay in the L2 cache.
struct Tiling {
    int down, across;

    __device__ Tiling(int m, int n)
        : down((m + CLUSTER * TILE_M - 1) / (CLUSTER * TILE_M) * CLUSTER), across((n + TILE_N - 1) / TILE_N) {}

    __device__ int count() const { return down * across; }

    __device__ Corner corner(int tile) const {
        const int top = tile / (BAND * across) * BAND, inside = tile - top * across, height = min(BAND, down - top);
        return {0, (top + inside % height) * TILE_M, inside / height * TILE_N};
    }
};

// The producer runs ahead into the next tile while the consumers still write the last one.
__device__ inline void produce(Shared& shared, const TensorMap& a, const TensorMap& b, Tiling tiling, int k) {
    unsigned item = 0;
    for (int tile = blockIdx.x; tile < tiling.count(); tile += gridDim.x) {
        const Corner at = tiling.corner(tile);
        for (int start = 0; start < k; start += TILE_K, ++item) {
            Barrier& landed = shared.stages.claim(item);
#pragma unroll
            for (int i = 0; i < CONSUMERS; ++i)
                fetch(shared.stages[item].a[i], a, {0, at.row + i * GROUP_ROWS, start}, landed);
            fetch_together(shared.stages[item].b, b, {0, start, at.column}, landed);
        }
    }
    shared.stages.drain(item);
}

__device__ inline void consume(Shared& shared, const TensorMap& out, Tiling tiling, int k, int warp) {
    float sums[TILE_N / 2];
    unsigned item = 0;
    for (int tile = blockIdx.x; tile < tiling.count(); tile += gridDim.x) {
        for (int start = 0; start < k; start += TILE_K, ++item) {
            const Stage& stage = shared.stages[item];
            shared.stages.wait_for(item);
            begin_batch(sums);
#pragma unroll
            for (int step = 0; step < TILE_K; step += 16)
                multiply(sums, columns_from(stage.a + warp / GROUP_WARPS, step), rows_from(stage.b, step),
                         start + step > 0);
            end_batch();
            // Only the batch before this one is waited for, so the tensor cores always have work queued.
            wait_for_batches<1>();
            if (start > 0) shared.stages.release(item - 1);
        }
        const Corner at = tiling.corner(tile);
        wait_for_batches<0>();
        pin(sums);
        shared.stages.release(item - 1);
        shared.outboxes[warp].send(sums, out, {0, at.row + warp * WARP_ROWS, at.column});
    }
    Outbox::wait<0>();
}

extern "C" __global__ void __launch_bounds__((1 + CONSUMERS) * GROUP_THREADS, 1) __cluster_dims__(CLUSTER)
multiply_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                const __grid_constant__ TensorMap out, int m, int n, int k) {
    Shared& shared = shared_memory<Shared>();
    if (threadIdx.x == 0) shared.stages.set_up(CONSUMERS * GROUP_WARPS);
    publish_barriers();

    if (warp_index() < GROUP_WARPS) {
        give_up_registers();
        if (warp_index() == 0 && is_elected()) produce(shared, a, b, Tiling(m, n), k);
    } else {
        take_registers();
        consume(shared, out, Tiling(m, n), k, warp_index() - GROUP_WARPS);
    }
}

// out = a @ b in float16 with float32 sums, for a of M × K and b of K × N, on the tensor cores of sm_80 and later.
#include "_mma.cuh"

// Rounds and writes 16 × 8 sums. The rows' length is even, so a pair is inside or outside as a whole.
__device__ inline void write_sums(const float* sums, Half* out, int m, int n, int top, int left) {
    const int column = left + lane_index() % 4 * 2;
#pragma unroll
    for (int square = 0; square < 2; ++square) {
        const int row = top + 8 * square + lane_index() / 4;
        if (row < m && column < n)
            *reinterpret_cast<Pair*>(out + (size_t)row * n + column) =
                round_pair(sums[2 * square], sums[2 * square + 1]);
    }
}

// A warp makes 16 × 8 outputs, and each lane fetches its own elements of every fragment from global memory.
extern "C" __global__ void multiply_direct(const Half* __restrict__ a, const Half* __restrict__ b,
                                           Half* __restrict__ out, int m, int n, int k) {
    const int top = 16 * blockIdx.y, left = 8 * ((blockIdx.x * blockDim.x + threadIdx.x) / WARP);
    const int line = lane_index() / 4, along = lane_index() % 4 * 2;
    float sums[4] = {};
    for (int start = 0; start < k; start += 16) {
        Pair from_a[4] = {}, from_b[2] = {};
#pragma unroll
        for (int square = 0; square < 4; ++square) {
            const int row = top + square % 2 * 8 + line, i = start + square / 2 * 8 + along;
            if (row < m && i < k) from_a[square] = *reinterpret_cast<const Pair*>(a + (size_t)row * k + i);
        }
#pragma unroll
        for (int square = 0; square < 2; ++square) {
            const int column = left + line, i = start + square * 8 + along;
            if (column < n && i < k) from_b[square] = b[(size_t)i * n + column] | b[(size_t)(i + 1) * n + column] << 16;
        }
        multiply_add(sums, from_a, from_b);
    }
    write_sums(sums, out, m, n, top, left);
}

// A block is WARPS_DOWN × WARPS_ACROSS warps, each with PATCH × PATCH outputs in its registers.
constexpr int PATCH = 64;
constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
constexpr int TILE_M = WARPS_DOWN * PATCH, TILE_N = WARPS_ACROSS * PATCH, TILE_K = 32;

struct Stage {
    Tile<TILE_M, TILE_K> a;
    Tile<TILE_K, TILE_N> b;
};

// A warp's operands for 16 steps along k. Each fragment of a meets all of b's, so it is used eight times.
struct Operands {
    Pair a[PATCH / 16][4], b[PATCH / 8][2];

    __device__ void read(Stage& stage, int top, int left, int step) {
#pragma unroll
        for (int i = 0; i < PATCH; i += 16) {
            stage.a.load(a[i / 16], top + i, step);
            stage.b.load_transposed(b[i / 8], step, left + i);
        }
    }

    __device__ void accumulate(float (&sums)[PATCH / 16][PATCH / 2]) const {
#pragma unroll
        for (int i = 0; i < PATCH / 16; ++i)
#pragma unroll
            for (int turn = 0; turn < PATCH / 8; ++turn) {
                // Back and forth, so that each product shares an operand with the one before.
                const int j = i % 2 ? PATCH / 8 - 1 - turn : turn;
                multiply_add(sums[i] + 4 * j, a[i], b[j]);
            }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
multiply_pipelined(const Half* __restrict__ a, const Half* __restrict__ b, Half* __restrict__ out) {
    extern __shared__ Stage stages[];
    const int top = blockIdx.y * TILE_M, left = blockIdx.x * TILE_N;
    const int own_top = warp_index() % WARPS_DOWN * PATCH, own_left = warp_index() / WARPS_DOWN * PATCH;
    const auto fill = [&](Stage& stage, int start) {
        fetch<THREADS, M, K>(stage.a, a, top, start);
        fetch<THREADS, K, N>(stage.b, b, start, left);
        commit_copies();
    };

    float sums[PATCH / 16][PATCH / 2] = {};
    Operands first, second;
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) fill(stages[stage], stage * TILE_K);
    wait_for_copies<STAGES - 1>();
    __syncthreads();
    first.read(stages[0], own_top, own_left, 0);

    // Later tiles and the next operands are on their way while these are multiplied.
#pragma unroll 1
    for (int start = 0, current = 0; start < K; start += TILE_K) {
        second.read(stages[current], own_top, own_left, 16);
        first.accumulate(sums);
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        const int next = current + 1 < STAGES ? current + 1 : 0;
        first.read(stages[next], own_top, own_left, 0);
        fill(stages[current], start + STAGES * TILE_K);
        second.accumulate(sums);
        current = next;
    }
    wait_for_copies<0>();
    __syncthreads();

    auto& box = reinterpret_cast<Tile<16, PATCH>*>(stages)[warp_index()];
#pragma unroll
    for (int i = 0; i < PATCH; i += 16) write_strip<M, N>(sums[i / 16], box, out, top + own_top + i, left + own_left);
}

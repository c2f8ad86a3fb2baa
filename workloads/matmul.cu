// out = a @ b, for a of M × K and b of K × N.
// A block is BLOCK_X × BLOCK_Y threads, each with ROWS × COLUMNS outputs. It holds STAGES tiles, each TILE_K deep.
#include "_async_copy.cuh"
#include "_common.cuh"

constexpr int THREADS = BLOCK_X * BLOCK_Y;
constexpr int TILE_M = BLOCK_Y * ROWS, TILE_N = BLOCK_X * COLUMNS;
constexpr int RESIDENT_THREADS = 256;  // On each SM, which leaves a thread all the registers that it can name.
constexpr int WARP_X = 8;

// a's tile is stored transposed, so that a thread reads four of its rows at once. The padding spreads the
// transposing copies over the banks.
struct Tiles {
    alignas(16) float a[TILE_K][TILE_M + 4];
    alignas(16) float b[TILE_K][TILE_N];
};

// Eight neighbouring threads copy 32 contiguous bytes of one of a's rows.
__device__ inline void fetch_a(Tiles& tiles, const float* a, int start, unsigned thread) {
    const unsigned row = thread / 8, step = thread % 8, top = blockIdx.y * TILE_M;
    a += (size_t)(top + row) * K + step;
    a += start;
#pragma unroll
    for (int i = 0; i < TILE_M; i += THREADS / 8)
#pragma unroll
        for (int j = 0; j < TILE_K; j += 8)
            copy_async<1>(&tiles.a[step + j][row + i], a + (size_t)i * K + j,
                          (M % TILE_M == 0 || top + row + i < M) && fits<K, TILE_K>(start, step + j));
}

__device__ inline void fetch_b(Tiles& tiles, const float* b, int start, unsigned thread) {
    constexpr int WIDTH = ALIGNED ? 4 : 1, ACROSS = TILE_N / 4;
    const unsigned step = thread / ACROSS, column = thread % ACROSS * 4, left = blockIdx.x * TILE_N;
    b += step * N + left + column;
    b += (size_t)start * N;
#pragma unroll
    for (int i = 0; i < TILE_K; i += THREADS / ACROSS)
#pragma unroll
        for (int j = 0; j < 4; j += WIDTH)
            copy_async<WIDTH>(&tiles.b[step + i][column + j], b + (size_t)i * N + j,
                              (N % TILE_N == 0 || left + column + j < N) && fits<K, TILE_K>(start, step + i));
}

// Starts to copy this thread's share of the tiles that begin at `start` along K.
__device__ inline void fetch(Tiles& tiles, const float* a, const float* b, int start) {
    const unsigned thread = (threadIdx.y * BLOCK_X + threadIdx.x) % THREADS;
    fetch_a(tiles, a, start, thread);
    fetch_b(tiles, b, start, thread);
    commit_copies();
}

// One column of a's tile and one row of b's, as far as this thread needs them. A thread's outputs come in groups
// of four, a block's width apart, so that neighbouring threads read neighbouring banks.
struct Operands {
    alignas(16) float a[ROWS], b[COLUMNS];

    __device__ void read(const Tiles& tiles, int step, int x, int y) {
#pragma unroll
        for (int i = 0; i < ROWS; i += 4)
            *reinterpret_cast<float4*>(a + i) = *reinterpret_cast<const float4*>(&tiles.a[step][i * BLOCK_Y + 4 * y]);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 4)
            *reinterpret_cast<float4*>(b + j) = *reinterpret_cast<const float4*>(&tiles.b[step][j * BLOCK_X + 4 * x]);
    }

    __device__ void accumulate(float (&sums)[ROWS][COLUMNS]) const {
#pragma unroll
        for (int i = 0; i < ROWS; ++i)
#pragma unroll
            for (int turn = 0; turn < COLUMNS; ++turn) {
                // Back and forth, so that each multiply-add shares an operand with the one before.
                const int j = i % 2 ? COLUMNS - 1 - turn : turn;
                sums[i][j] += a[i] * b[j];
            }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_THREADS / THREADS)
multiply_registers(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ out) {
    extern __shared__ Tiles tiles[];

    // A warp takes a compact patch of the block's outputs, so that it reads few distinct values.
    const unsigned thread = threadIdx.y * BLOCK_X + threadIdx.x;
    const int x = thread % WARP_X + thread / (WARP_X * BLOCK_Y) * WARP_X, y = thread / WARP_X % BLOCK_Y;

    float sums[ROWS][COLUMNS] = {};
    Operands operands[2];
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) fetch(tiles[stage], a, b, stage * TILE_K);
    wait_for_copies<STAGES - 1>();
    __syncthreads();
    operands[0].read(tiles[0], 0, x, y);

    // Later tiles and the next operands are on their way while these are multiplied.
#pragma unroll 1
    for (int start = 0, current = 0; start < K; start += TILE_K) {
#pragma unroll
        for (int step = 0; step < TILE_K; ++step) {
            if (step == TILE_K - 1) {
                wait_for_copies<STAGES - 2>();
                __syncthreads();
                fetch(tiles[current], a, b, start + STAGES * TILE_K);
                current = current + 1 < STAGES ? current + 1 : 0;
            }
            operands[(step + 1) % 2].read(tiles[current], (step + 1) % TILE_K, x, y);
            operands[step % 2].accumulate(sums);
        }
    }
    wait_for_copies<0>();

#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        const int row = blockIdx.y * TILE_M + (i / 4 * BLOCK_Y + y) * 4 + i % 4;
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 4) {
            // A 16-byte store needs four registers in a row. Sums that lay so would share their register banks with
            // b's values, and every multiply-add would wait. Adding zero lets the compiler put them anywhere.
            const float* own = sums[i] + j;
            const float moved[4] = {own[0] + 0.0f, own[1] + 0.0f, own[2] + 0.0f, own[3] + 0.0f};
            if (M % TILE_M == 0 && N % TILE_N == 0)
                store4(moved, out + (size_t)row * N + blockIdx.x * TILE_N + j * BLOCK_X + 4 * x);
            else
                store4(moved, out + (size_t)row * N, blockIdx.x * TILE_N + j * BLOCK_X + 4 * x, row < M ? N : 0);
        }
    }
}

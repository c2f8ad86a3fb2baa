// A stencil on an image of HEIGHT × WIDTH, with a register tile that is fed from shared memory.
// A block is WARPS warps, one below another. Each thread has ROWS × 4 outputs.
#include "_async_copy.cuh"
#include "_common.cuh"

constexpr int SPAN = 2 * RADIUS + 1;
constexpr int TILE_COLUMNS = 4 * WARP, TILE_ROWS = WARPS * ROWS, LINES = TILE_ROWS + 2 * RADIUS;
// Copies are faster into lines that begin on 128 bytes. The halo lies in the margins between the lines.
constexpr int MARGIN = 32, PITCH = TILE_COLUMNS + MARGIN;
static_assert(2 * LINES <= WARPS * WARP, "each end of a line needs a thread");

struct Weights {
    float at[SPAN][SPAN];
};

// Four pixels, with zeros for those outside the image.
__device__ inline void fetch(float* to, const float* image, int y, int x) {
    constexpr int RUN = ALIGNED ? 4 : 1;
#pragma unroll
    for (int j = 0; j < 4; j += RUN)
        copy_async<RUN>(to + j, image + (long long)y * WIDTH + x + j, within(y, HEIGHT) && within(x + j, WIDTH));
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP, 1024 / (WARPS * WARP))
stencil_staged(const float* __restrict__ image, const Weights weights, float* __restrict__ out) {
    __shared__ __align__(128) float memory[MARGIN + LINES * PITCH];
    float* const tile = memory + MARGIN;
    const int left = blockIdx.x * TILE_COLUMNS, top = blockIdx.y * TILE_ROWS, column = 4 * threadIdx.x;
    const int thread = threadIdx.y * WARP + threadIdx.x;
#pragma unroll
    for (int i = 0; i < LINES; i += WARPS)
        if (const int line = i + threadIdx.y; i + WARPS <= LINES || line < LINES)
            fetch(tile + line * PITCH + column, image, top - RADIUS + line, left + column);
    if (const int line = thread / 2, side = thread % 2 ? TILE_COLUMNS : -4; line < LINES)
        fetch(tile + line * PITCH + side, image, top - RADIUS + line, left + side);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();

    const int y = top + threadIdx.y * ROWS, columns_left = max(0, WIDTH - left - column);
    const unsigned own = __cvta_generic_to_shared(tile + threadIdx.y * ROWS * PITCH + column - 4);
    out += (size_t)y * WIDTH + left + column;
    float sums[ROWS][4] = {};
#pragma unroll
    for (int i = 0; i < ROWS + 2 * RADIUS; ++i) {
        float line[12];  // From four columns before the thread's own. Narrower loads would meet in the banks.
#pragma unroll
        for (int j = 0; j < 12; j += 4)
            asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(line[j]), "=f"(line[j + 1]), "=f"(line[j + 2]), "=f"(line[j + 3])
                         : "r"(own + 4 * (i * PITCH + j))
                         : "memory");
#pragma unroll
        for (int dy = 0; dy < SPAN; ++dy)
#pragma unroll
            for (int dx = 0; dx < SPAN; ++dx)
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    if (within(i - dy, ROWS)) sums[i - dy][j] += weights.at[dy][dx] * line[4 + j + dx - RADIUS];

        const int finished = i - 2 * RADIUS;
        if (finished < 0) continue;
        if (HEIGHT % TILE_ROWS == 0 && WIDTH % TILE_COLUMNS == 0)
            store4(sums[finished], out + finished * WIDTH);
        else
            store4(sums[finished], out + finished * WIDTH, 0, y + finished < HEIGHT ? columns_left : 0);
    }
}

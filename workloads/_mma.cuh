// What feeds the tensor cores from sm_80 on: a warp's product, and tiles on their way in and out.
// A matrix has HEIGHT × WIDTH elements, and WIDTH is a multiple of 8.
#include "_async_copy.cuh"
#include "_fragments.cuh"

// sums (16 × 8) += a (16 × 16) @ b (16 × 8), by a whole warp.
__device__ inline void multiply_add(float* sums, const Pair* a, const Pair* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Starts this thread's share of the copy of a tile, whose corner is at (top, left) in the matrix.
template <int THREADS, int HEIGHT, int WIDTH, int ROWS, int COLUMNS>
__device__ inline void fetch(Tile<ROWS, COLUMNS>& tile, const Half* matrix, int top, int left) {
    constexpr int ACROSS = COLUMNS / 8;
    const int row = threadIdx.x % THREADS / ACROSS, column = threadIdx.x % ACROSS * 8;
    matrix += (size_t)(top + row) * WIDTH + left + column;
#pragma unroll
    for (int i = 0; i < ROWS; i += THREADS / ACROSS)
        copy_async<8>(tile.piece(row + i % 8, column) + i / 8 * 8 * COLUMNS, matrix + (size_t)i * WIDTH,
                      fits<HEIGHT, ROWS>(top, row + i) && fits<WIDTH, COLUMNS>(left, column));
}

// Rounds and writes a warp's 16 rows of sums. A lane has only two neighbours of a row, so they pass through a `box`
// in shared memory, and leave it as whole lines.
template <int HEIGHT, int WIDTH, int COLUMNS>
__device__ inline void write_strip(const float* sums, Tile<16, COLUMNS>& box, Half* out, int top, int left) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i += 2)
        reinterpret_cast<Pair*>(box.piece(i / 2 % 2 * 8 + lane_index() / 4, i / 4 * 8))[lane_index() % 4] =
            round_pair(sums[i], sums[i + 1]);
    __syncwarp();
    constexpr int ACROSS = COLUMNS / 8;
#pragma unroll
    for (int i = 0; i < 16; i += WARP / ACROSS) {
        const int row = i + lane_index() / ACROSS, column = lane_index() % ACROSS * 8;
        if (fits<HEIGHT, 16>(top, row) && fits<WIDTH, COLUMNS>(left, column))
            *reinterpret_cast<uint4*>(out + (size_t)(top + row) * WIDTH + left + column) =
                *reinterpret_cast<uint4*>(box.piece(row, column));
    }
    __syncwarp();
}

// Tensor cores work on fragments: small matrices that are spread over the registers of a warp.
//
// All are made of 8 × 8 squares, in which a lane has two neighbouring elements: row lane / 4, from column
// 2 * (lane % 4). In float16 that is one register, and in float32 two. The squares of a fragment with 16 rows go down
// first, then across. Sums and left operands both have this layout, so one product's result can feed the next.
#include "_common.cuh"

using Half = unsigned short;  // Only tensor cores do arithmetic on these, so their bits are enough.
using Pair = unsigned;

__device__ inline unsigned lane_index() { return threadIdx.x % WARP; }

// The shuffle tells the compiler that all lanes agree, so it keeps one copy of whatever follows from the index.
__device__ inline unsigned warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline Pair round_pair(float first, float second) {
    Pair pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

template <int COUNT>
__device__ inline void round_all(Pair (&pairs)[COUNT], const float (&sums)[2 * COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) pairs[i] = round_pair(sums[2 * i], sums[2 * i + 1]);
}

__device__ inline void load_squares(Pair* to, unsigned address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// A matrix in shared memory. A square is 16 bytes from each of eight rows, which would all lie in the same banks.
// So the 16-byte pieces of every 128 bytes change places, by an XOR with the row's number: a swizzle.
template <int ROWS, int COLUMNS>
struct alignas(1024) Tile {
    Half elements[ROWS][COLUMNS];

    __device__ Half* piece(unsigned row, unsigned column) {
        const unsigned shift = COLUMNS == 32 ? row / 2 % 4 : row % 8;
        return &elements[row][column ^ shift * 8];
    }

    // 16 × 16 elements move in one instruction, for which each lane names one row of one square. The swizzle repeats
    // every 8 rows and 64 columns, so whole periods are added after it, where they cost no instruction.
    __device__ unsigned address(unsigned row, unsigned column, unsigned own_row, unsigned own_column) {
        const unsigned periods = (row * COLUMNS + column / 64 * 64) * sizeof(Half);
        return shared_address(piece(own_row, column % 64 + own_column)) + periods;
    }

    __device__ unsigned rows_of_squares(unsigned row, unsigned column) {
        return address(row, column, lane_index() % 16, lane_index() / 16 * 8);
    }

    __device__ void load(Pair* to, unsigned row, unsigned column) { load_squares(to, rows_of_squares(row, column)); }

    // With the squares going across first, as those of a right operand do that is stored transposed.
    __device__ void load_across(Pair* to, unsigned row, unsigned column) {
        load_squares(to, address(row, column, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2 * 8));
    }

    // With each square transposed, as a right operand's are.
    __device__ void load_transposed(Pair* to, unsigned row, unsigned column) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(rows_of_squares(row, column))
                     : "memory");
    }
};

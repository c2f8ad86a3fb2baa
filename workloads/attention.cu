// Attention on the tensor cores of sm_80 and later, for heads of SEQUENCE rows and HEAD_WIDTH columns, 128 at most.
// A block is WARPS warps, which share each tile of keys and values.
#include "_mma.cuh"
#include "_softmax.cuh"

constexpr int STRIPS = 2;  // of 16 queries, in each warp. They share every fragment of keys and of values.
constexpr int THREADS = WARPS * WARP, QUERIES = WARPS * STRIPS * 16, KEYS = 64, DEPTH = 128;

struct Shared {
    Tile<QUERIES, DEPTH> queries;
    Tile<KEYS, DEPTH> keys, values;
};

template <int ROWS>
__device__ inline void fetch_rows(Tile<ROWS, DEPTH>& tile, const Half* head, int top) {
    fetch<THREADS, SEQUENCE, HEAD_WIDTH>(tile, head, top, 0);
    commit_copies();
}

// After this the last tile is there, and no warp still reads the other.
__device__ inline void wait_for_tile() {
    wait_for_copies<0>();
    __syncthreads();
}

// sums += left @ right, for 16 columns from `column` on.
template <int COUNT>
__device__ inline void accumulate(float (&sums)[STRIPS][COUNT], int column, const Pair (&left)[STRIPS][4],
                                  const Pair* right) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        multiply_add(sums[strip] + column / 2, left[strip], right);
        multiply_add(sums[strip] + column / 2 + 4, left[strip], right + 2);
    }
}

// The queries are read again for every tile, as the sums leave them no registers.
__device__ inline void add_scores(float (&scores)[STRIPS][KEYS / 2], Shared& shared, int own_top) {
#pragma unroll
    for (int step = 0; step < DEPTH; step += 16) {
        Pair queries[STRIPS][4], keys[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) shared.queries.load(queries[strip], own_top + 16 * strip, step);
#pragma unroll
        for (int key = 0; key < KEYS; key += 16) {
            shared.keys.load_across(keys, key, step);
            accumulate(scores, key, queries, keys);
        }
    }
}

// One branch serves all strips, so that the compiler can spread the exponentials among the products after it.
__device__ inline void weigh(Softmax (&softmax)[STRIPS], float (&scores)[STRIPS][KEYS / 2],
                             float (&result)[STRIPS][DEPTH / 2], int first_key) {
    bool outgrown = false;
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        mask(scores[strip], first_key);
        outgrown |= softmax[strip].is_outgrown_by(scores[strip]);
    }
    if (__any_sync(ALL_LANES, outgrown)) {
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip) {
            softmax[strip].rebase();
            scale_rows(result[strip], softmax[strip].shrink);
        }
    }
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) softmax[strip].weigh(scores[strip]);
}

__device__ inline void add_values(float (&result)[STRIPS][DEPTH / 2], const float (&weights)[STRIPS][KEYS / 2],
                                  Shared& shared) {
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) {
        Pair rounded[STRIPS][4], values[4];
#pragma unroll
        for (int strip = 0; strip < STRIPS; ++strip)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                rounded[strip][i] = round_pair(weights[strip][key / 2 + 2 * i], weights[strip][key / 2 + 2 * i + 1]);
#pragma unroll
        for (int column = 0; column < DEPTH; column += 16) {
            shared.values.load_transposed(values, key, column);
            accumulate(result, column, rounded, values);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
attend_mma(const Half* __restrict__ q, const Half* __restrict__ k, const Half* __restrict__ v, Half* __restrict__ out) {
    extern __shared__ Shared memory[];
    Shared& shared = *memory;
    const size_t head = (size_t)blockIdx.y * SEQUENCE * HEAD_WIDTH;
    const int top = blockIdx.x * QUERIES, own_top = warp_index() * STRIPS * 16;
    fetch_rows(shared.queries, q + head, top);
    fetch_rows(shared.keys, k + head, 0);

    // The values arrive while the keys are multiplied, and the next keys while the values are.
    Softmax softmax[STRIPS];
    float result[STRIPS][DEPTH / 2] = {};
#pragma unroll 1
    for (int first_key = 0; first_key < SEQUENCE; first_key += KEYS) {
        float scores[STRIPS][KEYS / 2] = {};
        wait_for_tile();
        fetch_rows(shared.values, v + head, first_key);
        add_scores(scores, shared, own_top);
        wait_for_tile();
        fetch_rows(shared.keys, k + head, first_key + KEYS);
        weigh(softmax, scores, result, first_key);
        add_values(result, scores, shared);
    }
    wait_for_copies<0>();

    auto& box = reinterpret_cast<Tile<16, DEPTH>&>(shared.queries.elements[own_top]);
#pragma unroll
    for (int strip = 0; strip < STRIPS; ++strip) {
        softmax[strip].normalise(result[strip]);
        write_strip<SEQUENCE, HEAD_WIDTH>(result[strip], box, out + head, top + own_top + 16 * strip, 0);
    }
}

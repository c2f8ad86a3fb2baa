// Attention's softmax, on a warp's fragments of scores: 16 queries, and one tile of the SEQUENCE keys at a time.
// SCALE turns a score into a power of two.
#include "_fragments.cuh"

constexpr float HEADROOM = 8;  // A weight may reach 2 to this power, which float16 holds with ease.

// A thread has elements of two rows, each of which it shares with three neighbours.
__device__ constexpr int row_of(int element) { return element / 2 % 2; }

template <typename Op>
__device__ inline float row_reduce(float value) {
    value = Op::combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return Op::combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

template <int COUNT>
__device__ inline void scale_rows(float (&sums)[COUNT], const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sums[i] *= factor[row_of(i)];
}

__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// Gives no weight to the keys past the end, in the tile that begins at `first_key`.
template <int COUNT>
__device__ inline void mask(float (&scores)[COUNT], int first_key) {
    if (SEQUENCE % (2 * COUNT) && first_key + 2 * COUNT > SEQUENCE) {
        const int left = SEQUENCE % (2 * COUNT) - lane_index() % 4 * 2;
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            if (i / 4 * 8 + i % 2 >= left) scores[i] = Max::identity();
    }
}

// Any base may be subtracted from a row's scores, if all get the same. So the base follows the maximum only when the
// weights would outgrow their headroom, as in FlashAttention-4, and most tiles need no shuffles and no correction of
// what was summed before.
struct Softmax {
    float base[2] = {Max::identity(), Max::identity()}, total[2] = {}, largest[2], shrink[2];

    // As far as this thread can see.
    template <int COUNT>
    __device__ bool is_outgrown_by(const float (&scores)[COUNT]) {
        // Four chains, since each step of one must wait for the last.
        float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < COUNT; ++i) chains[i % 4] = fmaxf(chains[i % 4], scores[i]);
        largest[0] = SCALE * fmaxf(chains[0], chains[1]), largest[1] = SCALE * fmaxf(chains[2], chains[3]);
        return largest[0] > base[0] + HEADROOM || largest[1] > base[1] + HEADROOM;
    }

    // For the whole warp. All that was summed before must then be scaled by `shrink`.
    __device__ void rebase() {
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const float higher = fmaxf(base[row], row_reduce<Max>(largest[row]));
            shrink[row] = power_of_two(base[row] - higher);
            total[row] *= shrink[row];
            base[row] = higher;
        }
    }

    __device__ float weight(float score, int row) const { return power_of_two(SCALE * score - base[row]); }

    // Turns scores into their weights.
    template <int COUNT>
    __device__ void weigh(float (&scores)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            scores[i] = weight(scores[i], row_of(i));
            total[row_of(i)] += scores[i];
        }
    }

    template <int COUNT>
    __device__ void normalise(float (&result)[COUNT]) const {
        scale_rows(result, {__fdividef(1, row_reduce<Sum>(total[0])), __fdividef(1, row_reduce<Sum>(total[1]))});
    }
};

// Attention on Hopper, for heads of SEQUENCE rows and up to 128 columns. SCALE turns a score into a power of two.
// A block stays, and takes 128 queries at a time. A cluster's CLUSTER blocks share one head's keys and values.
#include "_hopper.cuh"

constexpr int CONSUMERS = 2;
constexpr int QUERIES = CONSUMERS * GROUP_ROWS, KEYS = 128, DEPTH = 128;
constexpr int KEY_TILES = (SEQUENCE + KEYS - 1) / KEYS;
constexpr int QUERY_TILES = (SEQUENCE + CLUSTER * QUERIES - 1) / (CLUSTER * QUERIES) * CLUSTER;
constexpr float HEADROOM = 8;  // A weight may reach 2 to this power, which float16 holds with ease.

struct Shared {
    Ring<Panel<GROUP_ROWS>[CONSUMERS][DEPTH / PANEL], 1> queries;
    Ring<Panel<KEYS>[DEPTH / PANEL], 5> keys_and_values;  // Even items are keys, and odd ones their values.
    Outbox outboxes[CONSUMERS * GROUP_WARPS];
};

__device__ inline Corner corner(unsigned tile, int row) {
    return {int(tile / QUERY_TILES), int(tile % QUERY_TILES * QUERIES + row), 0};
}

__device__ inline void produce(Shared& shared, const TensorMap& q, const TensorMap& k, const TensorMap& v, int tiles) {
    unsigned taken = 0, item = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x, ++taken) {
        const Corner at = corner(tile, 0);
        Barrier& landed = shared.queries.claim(taken);
#pragma unroll
        for (int i = 0; i < CONSUMERS; ++i)
#pragma unroll
            for (int j = 0; j < DEPTH / PANEL; ++j)
                fetch(shared.queries[taken][i][j], q, {at.matrix, at.row + i * GROUP_ROWS, j * PANEL}, landed);
#pragma unroll 1
        for (int i = 0; i < 2 * KEY_TILES; ++i, ++item)
            fetch_together(shared.keys_and_values[item], i % 2 ? v : k, {at.matrix, i / 2 * KEYS, 0},
                           shared.keys_and_values.claim(item));
    }
    shared.queries.drain(taken);
    shared.keys_and_values.drain(item);
}

// A thread has elements of two rows, each of which it shares with three neighbours.
__device__ constexpr int row_of(int element) { return element / 2 % 2; }

template <typename Op>
__device__ inline float row_reduce(float value) {
    value = Op::combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
    return Op::combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// A softmax over keys that come one tile at a time. Any base may be subtracted from a row's scores, if all get the
// same. So the base follows the maximum only when the weights would outgrow their headroom, as in FlashAttention-4,
// and most tiles need no shuffles and no correction of what was summed before.
struct Softmax {
    float base[2] = {Max::identity(), Max::identity()}, total[2] = {}, shrink[2] = {};
    bool rebased = false;

    // Turns the scores of the keys from `first_key` on into their weights.
    __device__ void weigh(float (&scores)[KEYS / 2], int first_key) {
        if (SEQUENCE % KEYS && first_key + KEYS > SEQUENCE) {
#pragma unroll
            for (int i = 0; i < KEYS / 2; ++i)
                if (first_key + i / 4 * 8 + lane_index() % 4 * 2 + i % 2 >= SEQUENCE) scores[i] = Max::identity();
        }
        // Four chains, since each step of one must wait for the last.
        float largest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < KEYS / 2; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores[i]);
        const float own[2] = {SCALE * fmaxf(largest[0], largest[1]), SCALE * fmaxf(largest[2], largest[3])};

        rebased = __any_sync(ALL_LANES, own[0] > base[0] + HEADROOM || own[1] > base[1] + HEADROOM);
        if (rebased) {
#pragma unroll
            for (int row = 0; row < 2; ++row) {
                const float higher = fmaxf(base[row], row_reduce<Max>(own[row]));
                shrink[row] = power_of_two(base[row] - higher);
                total[row] *= shrink[row];
                base[row] = higher;
            }
        }
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) {
            scores[i] = power_of_two(SCALE * scores[i] - base[row_of(i)]);
            total[row_of(i)] += scores[i];
        }
    }
};

// One warp's 16 queries, and all that it knows about them, in registers.
struct Consumer {
    Shared& shared;
    const int warp;
    Pair queries[DEPTH / 4], weights[KEYS / 4];
    float scores[KEYS / 2], result[DEPTH / 2];
    unsigned taken = 0, item = 0;  // the next tile of queries, and the next of keys

    __device__ Consumer(Shared& shared, int warp) : shared(shared), warp(warp) {}

    __device__ void take_queries() {
        shared.queries.wait_for(taken);
#pragma unroll
        for (int column = 0; column < DEPTH; column += 16)
            shared.queries[taken][warp / GROUP_WARPS][column / PANEL].load(
                queries + column / 4, warp % GROUP_WARPS * WARP_ROWS, column % PANEL);
        ++taken;
    }

    __device__ void start_scores() {
        shared.keys_and_values.wait_for(item);
        begin_batch(scores);
#pragma unroll
        for (int step = 0; step < DEPTH; step += 16)
            multiply(scores, queries + step / 4, columns_from(shared.keys_and_values[item], step), step > 0);
        end_batch();
    }

    template <int STILL_RUNNING>
    __device__ void finish_scores() {
        wait_for_batches<STILL_RUNNING>();
        pin(scores);
        shared.keys_and_values.release(item);
    }

    // Also waits for these keys' values, so that the next two products can start back to back.
    __device__ void weigh_scores(Softmax& softmax, int first_key) {
        softmax.weigh(scores, first_key);
        pin(scores);
        shared.keys_and_values.wait_for(item + 1);
    }

    // The values that belong to the keys before those in work.
    __device__ void start_values() {
        begin_batch(result);
#pragma unroll
        for (int step = 0; step < KEYS; step += 16)
            multiply(result, weights + step / 4, rows_from(shared.keys_and_values[item - 1], step), true);
        end_batch();
    }

    __device__ void finish_values() {
        wait_for_batches<0>();
        pin(result);
        shared.keys_and_values.release(item - 1);
    }

    __device__ void keep_weights() {
#pragma unroll
        for (int i = 0; i < KEYS / 4; ++i) weights[i] = round_pair(scores[2 * i], scores[2 * i + 1]);
        item += 2;
    }

    __device__ void scale_result(const float (&factor)[2]) {
#pragma unroll
        for (int i = 0; i < DEPTH / 2; ++i) result[i] *= factor[row_of(i)];
    }

    __device__ void clear_result() {
#pragma unroll
        for (int i = 0; i < DEPTH / 2; ++i) result[i] = 0;
    }

    __device__ void send_result(const Softmax& softmax, const TensorMap& out, int tile) {
        const float totals[2] = {row_reduce<Sum>(softmax.total[0]), row_reduce<Sum>(softmax.total[1])};
        scale_result({__fdividef(1, totals[0]), __fdividef(1, totals[1])});
        shared.outboxes[warp].send(result, out, corner(tile, warp * WARP_ROWS));
    }

    // The values' product is one step behind the scores', so it runs during the softmax. That holds from one tile of
    // queries to the next too: the pipeline fills once, and empties once.
    __device__ void run(const TensorMap& out, int tiles) {
        Softmax softmax;
        take_queries();
        start_scores();
        finish_scores<0>();
        weigh_scores(softmax, 0);

        int tile = blockIdx.x;
        for (;; tile += gridDim.x) {
            shared.queries.release(taken - 1);
            keep_weights();
            clear_result();
#pragma unroll 1
            for (int key = KEYS; key < SEQUENCE; key += KEYS) {
                start_scores();
                start_values();
                finish_scores<1>();
                weigh_scores(softmax, key);
                // With one wait before the branch instead, the compiler would put the exponentials after it.
                if (softmax.rebased) {
                    wait_for_batches<0>();
                    pin(result);
                    scale_result(softmax.shrink);
                }
                finish_values();
                keep_weights();
            }
            if (tile + gridDim.x >= tiles) break;

            Softmax next;
            take_queries();
            start_scores();
            start_values();
            finish_scores<1>();
            weigh_scores(next, 0);
            finish_values();
            send_result(softmax, out, tile);
            softmax = next;
        }
        start_values();
        finish_values();
        send_result(softmax, out, tile);
        Outbox::wait<0>();
    }
};

extern "C" __global__ void __launch_bounds__((1 + CONSUMERS) * GROUP_THREADS, 1) __cluster_dims__(CLUSTER)
attend_hopper(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
              const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap out, int heads) {
    Shared& shared = shared_memory<Shared>();
    if (threadIdx.x == 0) {
        shared.queries.set_up(CONSUMERS * GROUP_WARPS);
        shared.keys_and_values.set_up(CONSUMERS * GROUP_WARPS);
    }
    publish_barriers();

    if (warp_index() < GROUP_WARPS) {
        give_up_registers();
        if (warp_index() == 0 && is_elected()) produce(shared, q, k, v, heads * QUERY_TILES);
    } else {
        take_registers();
        Consumer(shared, warp_index() - GROUP_WARPS).run(out, heads * QUERY_TILES);
    }
}

// Attention on Hopper, for heads of SEQUENCE rows and up to 128 columns. SCALE turns a score into a power of two.
// A block stays, and takes 128 queries at a time. A cluster's CLUSTER blocks share one head's keys and values.
#include "_hopper.cuh"
#include "_mma.cuh"
#include "_softmax.cuh"

constexpr int CONSUMERS = 2;
constexpr int QUERIES = CONSUMERS * GROUP_ROWS, KEYS = 128, DEPTH = 128;
constexpr int KEY_TILES = (SEQUENCE + KEYS - 1) / KEYS;
constexpr int QUERY_TILES = (SEQUENCE + CLUSTER * QUERIES - 1) / (CLUSTER * QUERIES) * CLUSTER;
constexpr float LARGEST_SUM = 4096;  // of a thread's weights in one tile, well inside float16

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

// One warp's 16 queries, and all that it knows about them, in registers.
struct Consumer {
    Shared& shared;
    const unsigned warp;
    Pair queries[DEPTH / 4], weights[KEYS / 4];
    float scores[KEYS / 2], result[DEPTH / 2];
    unsigned taken = 0, item = 0;  // the next tile of queries, and the next of keys

    __device__ Consumer(Shared& shared, unsigned warp) : shared(shared), warp(warp) {}

    // The warpgroups start their products in turns, so that one's softmax falls into the other's products.
    __device__ void wait_for_turn() { asm volatile("bar.sync %0, 256;" ::"r"(1 + warp / GROUP_WARPS) : "memory"); }
    __device__ void pass_turn() { asm volatile("bar.arrive %0, 256;" ::"r"(2 - warp / GROUP_WARPS) : "memory"); }

    __device__ void take_queries() {
        shared.queries.wait_for(taken);
        // All addresses follow from the first, as the swizzle is an XOR. There are no registers to keep each in.
        auto& panels = shared.queries[taken][warp / GROUP_WARPS];
        const unsigned first = panels[0].rows_of_squares(warp % GROUP_WARPS * WARP_ROWS, 0);
#pragma unroll
        for (int column = 0; column < DEPTH; column += 16)
            load_squares(queries + column / 4,
                         (first ^ column % PANEL * sizeof(Half)) + column / PANEL * sizeof(panels[0]));
        ++taken;
    }

    __device__ void start_scores() {
        shared.keys_and_values.wait_for(item);
        wait_for_turn();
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
    }

    // A warp alone cannot use wgmma, but mma.sync takes the same fragments.
    __device__ void redo_scores() {
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) scores[i] = 0;
#pragma unroll
        for (int step = 0; step < DEPTH; step += 16)
#pragma unroll
            for (int key = 0; key < KEYS; key += 16) {
                Pair keys[4];
                shared.keys_and_values[item][step / PANEL].load_across(keys, key, step % PANEL);
                multiply_add(scores + key / 2, queries + step / 4, keys);
                multiply_add(scores + key / 2 + 4, queries + step / 4, keys + 2);
            }
    }

    // Gives whether the base has moved.
    __device__ bool weigh_with_care(Softmax& softmax, int first_key) {
        mask(scores, first_key);
        const bool outgrown = __any_sync(ALL_LANES, softmax.is_outgrown_by(scores));
        if (outgrown) softmax.rebase();
        softmax.weigh(scores);
        return outgrown;
    }

    // Looks for no maximum: where the sum of the weights is small, so is each. Only if it is not, the tile is redone.
    __device__ void weigh_on_trust(Softmax& softmax, int first_key) {
        mask(scores, first_key);
        float sum[2];
#pragma unroll
        for (int i = 0; i < KEYS / 2; ++i) {
            scores[i] = softmax.weight(scores[i], row_of(i));
            sum[row_of(i)] = i == 0 || i == 2 ? scores[i] : sum[row_of(i)] + scores[i];
        }
        if (__any_sync(ALL_LANES, fmaxf(sum[0], sum[1]) > LARGEST_SUM)) {
            wait_for_batches<0>();
            pin(result);
            redo_scores();
            if (weigh_with_care(softmax, first_key)) scale_rows(result, softmax.shrink);
        } else {
            softmax.total[0] += sum[0], softmax.total[1] += sum[1];
        }
    }

    // Also waits for these keys' values, so that the next two products can start back to back.
    __device__ void leave_keys() {
        shared.keys_and_values.release(item);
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
        round_all(weights, scores);
        item += 2;
    }

    __device__ void clear_result() {
#pragma unroll
        for (int i = 0; i < DEPTH / 2; ++i) result[i] = 0;
    }

    __device__ void send_result(const Softmax& softmax, const TensorMap& out, int tile) {
        Pair rounded[DEPTH / 4];
        softmax.normalise(result);
        round_all(rounded, result);
        shared.outboxes[warp].send(rounded, out, corner(tile, warp * WARP_ROWS));
    }

    // The values' product is one step behind the scores', so it runs during the softmax. That holds from one tile of
    // queries to the next too: the pipeline fills once, and empties once.
    __device__ void run(const TensorMap& out, int tiles) {
        Softmax softmax;
        if (warp >= GROUP_WARPS) pass_turn();
        take_queries();
        start_scores();
        pass_turn();
        finish_scores<0>();
        weigh_with_care(softmax, 0);
        leave_keys();

        int tile = blockIdx.x;
        for (;; tile += gridDim.x) {
            shared.queries.release(taken - 1);
            keep_weights();
            clear_result();
#pragma unroll 1
            for (int key = KEYS; key < SEQUENCE; key += KEYS) {
                start_scores();
                start_values();
                pass_turn();
                finish_scores<1>();
                weigh_on_trust(softmax, key);
                leave_keys();
                finish_values();
                keep_weights();
            }
            if (tile + gridDim.x >= tiles) break;

            Softmax next;
            take_queries();
            start_scores();
            start_values();
            pass_turn();
            finish_scores<1>();
            weigh_with_care(next, 0);
            leave_keys();
            finish_values();
            send_result(softmax, out, tile);
            softmax = next;
        }
        if (warp < GROUP_WARPS) wait_for_turn();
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

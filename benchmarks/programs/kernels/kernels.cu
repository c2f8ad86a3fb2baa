#define KERNEL extern "C" __global__ void
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL copy(const float* a, float* out, int n) {
    int i = ID;
    if (i < n) out[i] = a[i];
}

KERNEL copy_strided_grid(const float* a, float* out, int n) {
    for (int i = ID; i < n; i += gridDim.x * blockDim.x) out[i] = 2.f * a[i];
}

KERNEL copy_in_chunks(const float* a, float* out, int chunk) {
    int start = ID * chunk;
    for (int k = 0; k < chunk; k++) out[start + k] = 2.f * a[start + k];  // uncoalesced_access
}

KERNEL add_by_columns(const float* a, const float* b, float* out, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    int column = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < n && column < n) out[row * n + column] = a[row * n + column] + b[row * n + column];  // uncoalesced_access
}

KERNEL add_by_rows(const float* a, const float* b, float* out, int n) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n && column < n) out[row * n + column] = a[row * n + column] + b[row * n + column];
}

KERNEL row_sums(const float* a, float* out, int columns) {
    int row = ID;
    float sum = 0.f;
    for (int k = 0; k < columns; k++) sum += a[row * columns + k];  // uncoalesced_access
    out[row] = sum;
}

KERNEL column_sums(const float* a, float* out, int rows, int columns) {
    int column = ID;
    float sum = 0.f;
    for (int k = 0; k < rows; k++) sum += a[k * columns + column];
    out[column] = sum;
}

KERNEL one_field(const float* records, float* out, int fields) {
    int i = ID;
    out[i] = records[i * fields] * 2.f;  // uncoalesced_access
}

KERNEL grey(const float* rgb, float* out) {
    int i = ID;
    out[i] = 0.3f * rgb[3 * i] + 0.6f * rgb[3 * i + 1] + 0.1f * rgb[3 * i + 2];
}

KERNEL gather(const float* a, const int* at, float* out) {
    int i = ID;
    out[i] = a[at[i]];
}

KERNEL sparse_product(const int* starts, const int* columns, const float* values, const float* x, float* y) {
    int row = ID;
    float sum = 0.f;
    for (int k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
    y[row] = sum;
}

KERNEL transpose_directly(const float* a, float* out, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    out[x * n + y] = a[y * n + x];  // uncoalesced_access
}

template <typename T, int SIDE, int PADDING>
__global__ void transpose(const T* a, T* out, int n) {
    __shared__ T tile[SIDE][SIDE + PADDING];
    int x = blockIdx.x * SIDE, y = blockIdx.y * SIDE;
    for (int row = threadIdx.y; row < SIDE; row += blockDim.y) tile[row][threadIdx.x] = a[(y + row) * n + x + threadIdx.x];
    __syncthreads();
    for (int row = threadIdx.y; row < SIDE; row += blockDim.y)
        out[(x + row) * n + y + threadIdx.x] = tile[threadIdx.x][row];  // bank_conflicts
}

KERNEL product(const float* a, const float* b, float* c, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0.f;
    for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
    c[y * n + x] = sum;
}

KERNEL product_in_memory(float* a, float* b, float* c, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < n && y < n) {
        c[y * n + x] = 0.f;
        for (int k = 0; k < n; k++) {
            c[y * n + x] += a[y * n + k] * b[k * n + x];  // accumulates_in_memory
        }
    }
}

template <int PADDING>
__global__ void product_transposed(const float* a, const float* b, float* c, int n) {
    __shared__ float left[32][32], right[32][32 + PADDING];
    int x = threadIdx.x, y = threadIdx.y;
    float sum = 0.f;
    for (int start = 0; start < n; start += 32) {
        left[y][x] = a[(blockIdx.y * 32 + y) * n + start + x];
        right[y][x] = b[(blockIdx.x * 32 + y) * n + start + x];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += left[y][k] * right[x][k];  // bank_conflicts
        __syncthreads();
    }
    c[(blockIdx.y * 32 + y) * n + blockIdx.x * 32 + x] = sum;
}

KERNEL filter_in_memory(const float* signal, const float* taps, float* out, int count) {
    int i = ID;
    for (int k = 0; k < count; k++) out[i] += signal[i + k] * taps[k];  // accumulates_in_memory
}

KERNEL filter_restricted(const float* __restrict__ signal, const float* __restrict__ taps, float* __restrict__ out, int count) {
    int i = ID;
    for (int k = 0; k < count; k++) out[i] += signal[i + k] * taps[k];
}

KERNEL decay(const float* a, float* out) {
    int i = ID;
    float x = a[i];
    for (int k = 0; k < 32; k++) x = exp(-0.5 * x) + 0.1 * sin(x);  // accidental_double
    out[i] = x;
}

KERNEL decay_float(const float* a, float* out) {
    int i = ID;
    float x = a[i];
    for (int k = 0; k < 32; k++) x = expf(-0.5f * x) + 0.1f * sinf(x);
    out[i] = x;
}

KERNEL decay_double(const double* a, double* out) {
    int i = ID;
    double x = a[i];
    for (int k = 0; k < 32; k++) x = exp(-0.5 * x) + 0.1 * sin(x);
    out[i] = x;
}

KERNEL logistic(const float* a, float* out, int turns) {
    int i = ID;
    float x = a[i];
    for (int k = 0; k < turns; k++) x = 2.9 * x * (1.0 - x);  // accidental_double
    out[i] = x;
}

KERNEL logistic_float(const float* a, float* out, int turns) {
    int i = ID;
    float x = a[i];
    for (int k = 0; k < turns; k++) x = 2.9f * x * (1.f - x);
    out[i] = x;
}

KERNEL one_double(const float* a, float* out) {
    int i = ID;
    out[i] = a[i] * 0.1;
}

KERNEL sum_atomically(const float* a, float* total, int n) {
    int i = ID;
    if (i < n) atomicAdd(total, a[i] * a[i]);  // atomic_contention
}

KERNEL sum_by_warps(const float* a, float* total, int n) {
    float sum = 0.f;
    for (int i = ID; i < n; i += gridDim.x * blockDim.x) sum += a[i] * a[i];
    for (int offset = 16; offset; offset /= 2) sum += __shfl_down_sync(~0u, sum, offset);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

KERNEL sum_by_blocks(const float* a, float* total, int n) {
    __shared__ float parts[256];
    float sum = 0.f;
    for (int i = ID; i < n; i += gridDim.x * blockDim.x) sum += a[i];
    parts[threadIdx.x] = sum;
    __syncthreads();
    for (int half = blockDim.x / 2; half; half /= 2) {
        if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
        __syncthreads();
    }
    if (threadIdx.x == 0) atomicAdd(total, parts[0]);
}

KERNEL count_bright(const float* a, int* count) {
    if (a[ID] > 0.5f) atomicAdd(count, 1);  // atomic_contention
}

KERNEL largest(const int* a, int* record) {
    atomicMax(record, a[ID]);  // atomic_contention
}

KERNEL histogram(const int* values, unsigned* bins) {
    atomicAdd(&bins[values[ID]], 1u);  // atomic_contention
}

KERNEL histogram_shared(const int* values, unsigned* bins, int n) {
    __shared__ unsigned own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int i = ID; i < n; i += gridDim.x * blockDim.x) atomicAdd(&own[values[i]], 1u);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}

KERNEL scatter_add(const float* a, const int* at, float* out) {
    int i = ID;
    atomicAdd(&out[at[i]], a[i]);  // atomic_contention
}

KERNEL row_totals(const float* a, float* out, int columns) {
    int i = ID;
    atomicAdd(&out[i / columns], a[i]);  // atomic_contention
}

KERNEL column_totals(const float* a, float* out, int columns) {
    int i = ID;
    atomicAdd(&out[i % columns], a[i]);  // atomic_contention
}

template <bool UNROLLED>
__global__ void smooth_privately(const float* a, float* out, int turns) {
    int i = ID;
    float cells[48];  // register_spills
#pragma unroll(UNROLLED ? 48 : 1)
    for (int k = 0; k < 48; k++) cells[k] = a[i] + k;
    for (int turn = 0; turn < turns; turn++)
#pragma unroll(UNROLLED ? 48 : 1)
        for (int k = 1; k < 48; k++) cells[k] = 0.5f * (cells[k] + cells[k - 1]);  // register_spills
    out[i] = cells[47];
}

template <int THREADS, int BLOCKS>
__global__ void __launch_bounds__(THREADS, BLOCKS) many_sums(const float* a, float* out, int turns) {  // register_spills
    int i = ID;
    float sums[64], x = a[i];
#pragma unroll
    for (int k = 0; k < 64; k++) sums[k] = x * k;
    for (int turn = 0; turn < turns; turn++)
#pragma unroll
        for (int k = 0; k < 64; k++) sums[k] = sums[k] * x + sums[(k + 1) % 64] * 0.01f;  // register_spills
    float total = 0.f;
#pragma unroll
    for (int k = 0; k < 64; k++) total += sums[k];
    out[i] = total;
}

KERNEL escape_times(int* out, int n, int most) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    float re = 3.f * x / n - 2.f, im = 3.f * y / n - 1.5f, a = 0.f, b = 0.f;
    int k = 0;
    for (; k < most && a * a + b * b < 4.f; k++) {
        float next = a * a - b * b + re;
        b = 2.f * a * b + im;
        a = next;
    }
    out[y * n + x] = k;
}

KERNEL attract(const float4* bodies, float4* pull, int n) {
    float4 own = bodies[ID], sum = {0.f, 0.f, 0.f, 0.f};
    for (int k = 0; k < n; k++) {
        float4 other = bodies[k];
        float x = other.x - own.x, y = other.y - own.y, z = other.z - own.z;
        float near = rsqrtf(x * x + y * y + z * z + 0.01f), weight = other.w * near * near * near;
        sum.x += x * weight, sum.y += y * weight, sum.z += z * weight;
    }
    pull[ID] = sum;
}

KERNEL block_totals(const float* a, float* out) {
    atomicAdd(&out[blockIdx.x], threadIdx.x % 32 ? 0.f : a[ID]);
}

KERNEL reverse_in_blocks(const float* a, float* out) {
    out[ID] = a[blockIdx.x * blockDim.x + blockDim.x - 1 - threadIdx.x];
}

KERNEL fixed_width(const float* a, float* out) {
    int i = blockIdx.x * 32 + threadIdx.x;
    out[i] = a[i] + 1.f;
}

KERNEL neighbours_in_shared(const float* a, float* out) {
    __shared__ float row[32];
    row[threadIdx.x] = a[ID];
    __syncthreads();
    out[ID] = row[threadIdx.x] + row[(threadIdx.x + 1) % 32];
}

KERNEL first_of_block_marks(const float* a, float* out) {
    int i = ID;
    out[i] = a[i] > 2.f && threadIdx.x == 0 ? -1.f : a[i];
}

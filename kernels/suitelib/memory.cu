KERNEL triad(i64 n, const double* b, double scale, const double* c, double* a) {
    i64 i = thread_index();
    if (i < n) a[i] = b[i] + scale * c[i];
}

__device__ inline int before(int i, int n) { return i > 0 ? i - 1 : n - 1; }
__device__ inline int after(int i, int n) { return i < n - 1 ? i + 1 : 0; }

__device__ inline float around_in_plane(const float* plane, int n, int y, int x) {
    return plane[y * n + before(x, n)] + plane[y * n + after(x, n)]
           + plane[before(y, n) * n + x] + plane[after(y, n) * n + x];
}

KERNEL stencil_naive(i64 n, const float* field, float* out) {
    i64 i = thread_index(), area = n * n;
    if (i >= area * n) return;
    int z = i / area, at = i - z * area, y = at / (int)n, x = at - y * n;
    out[i] = around_in_plane(field + z * area, n, y, x) + field[before(z, n) * area + at]
             + field[after(z, n) * area + at] - 6 * field[i];
}

// A thread walks one column, and keeps the values below and above in registers.
KERNEL stencil_marching(i64 n, const float* field, float* out) {
    i64 at = thread_index(), area = n * n;
    if (at >= area) return;
    int y = at / n, x = at % n;
    float below = field[(n - 1) * area + at], centre = field[at];
    for (int z = 0; z < n; z++) {
        float above = field[after(z, n) * area + at];
        out[z * area + at] = around_in_plane(field + z * area, n, y, x) + below + above - 6 * centre;
        below = centre, centre = above;
    }
}

KERNEL transpose_naive(i64 n, const float* matrix, float* out) {
    i64 i = thread_index();
    if (i < n * n) out[i % n * n + i / n] = matrix[i];
}

// Through shared memory, so that the writes coalesce as well as the reads.
constexpr int TILE = 32;

KERNEL transpose_tiled(i64 n, const float* matrix, float* out) {
    __shared__ float tile[TILE][TILE + 1];  // the spare column spreads a column over all banks
    i64 tiles = (n + TILE - 1) / TILE;
    i64 top = blockIdx.x / tiles * TILE, left = blockIdx.x % tiles * TILE;
    int x = threadIdx.x % TILE;
    for (int y = threadIdx.x / TILE; y < TILE; y += BLOCK_THREADS / TILE)
        if (top + y < n && left + x < n) tile[y][x] = matrix[(top + y) * n + left + x];
    __syncthreads();
    for (int y = threadIdx.x / TILE; y < TILE; y += BLOCK_THREADS / TILE)
        if (left + y < n && top + x < n) out[(left + y) * n + top + x] = tile[x][y];
}

KERNEL gemm_naive(i64 n, const float* a, const float* b, float* c) {
    i64 i = thread_index(), row = i / n, column = i % n;
    if (row >= n) return;
    float sum = 0;
    for (i64 k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[i] = sum;
}

// A block makes one tile of c, and each of its 16 x 16 threads keeps 4 x 4 entries in registers.
constexpr int TILE = 64, SIDE = 16, OWN = TILE / SIDE;
static_assert(SIDE * SIDE == BLOCK_THREADS, "the threads of a block form a square");

KERNEL gemm_tiled(i64 n, const float* a, const float* b, float* c) {
    __shared__ float a_strip[TILE][SIDE], b_strip[SIDE][TILE];
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    i64 tiles = (n + TILE - 1) / TILE;
    i64 top = blockIdx.x / tiles * TILE + y, left = blockIdx.x % tiles * TILE + x;
    float sum[OWN][OWN] = {};
    for (i64 start = 0; start < n; start += SIDE) {
        for (int i = 0; i < TILE; i += SIDE) {
            a_strip[y + i][x] = top + i < n && start + x < n ? a[(top + i) * n + start + x] : 0;
            b_strip[y][x + i] = start + y < n && left + i < n ? b[(start + y) * n + left + i] : 0;
        }
        __syncthreads();
        for (int k = 0; k < SIDE; k++)
            for (int i = 0; i < OWN; i++)
                for (int j = 0; j < OWN; j++)
                    sum[i][j] += a_strip[y + i * SIDE][k] * b_strip[k][x + j * SIDE];
        __syncthreads();
    }
    for (int i = 0; i < OWN; i++)
        for (int j = 0; j < OWN; j++) {
            i64 row = top + i * SIDE, column = left + j * SIDE;
            if (row < n && column < n) c[row * n + column] = sum[i][j];
        }
}

__device__ inline void attract(float4 body, float4 other, float softening, float3& pull) {
    float x = other.x - body.x, y = other.y - body.y, z = other.z - body.z;
    float inverse = rsqrtf(x * x + y * y + z * z + softening * softening);
    float strength = other.w * inverse * inverse * inverse;
    pull.x += strength * x, pull.y += strength * y, pull.z += strength * z;
}

KERNEL nbody_naive(i64 n, float softening, const float4* bodies, float3* acceleration) {
    i64 i = thread_index();
    if (i >= n) return;
    float4 body = bodies[i];
    float3 pull = {};
    for (int j = 0; j < n; j++) attract(body, bodies[j], softening, pull);
    acceleration[i] = pull;
}

KERNEL nbody_tiled(i64 n, float softening, const float4* bodies, float3* acceleration) {
    __shared__ float4 tile[BLOCK_THREADS];
    i64 i = thread_index();
    float4 massless = {}, body = i < n ? bodies[i] : massless;
    float3 pull = {};
    for (i64 start = 0; start < n; start += BLOCK_THREADS) {
        tile[threadIdx.x] = start + threadIdx.x < n ? bodies[start + threadIdx.x] : massless;
        __syncthreads();
        for (int j = 0; j < BLOCK_THREADS; j++) attract(body, tile[j], softening, pull);
        __syncthreads();
    }
    if (i < n) acceleration[i] = pull;
}

KERNEL mriq(i64 n, const float3* voxels, i64 frequencies, const float4* waves, float2* total) {
    i64 i = thread_index();
    if (i >= n) return;
    float3 voxel = voxels[i];
    float2 sum = {};
    for (int k = 0; k < frequencies; k++) {
        float4 wave = waves[k];
        float sine, cosine;
        sincosf(wave.x * voxel.x + wave.y * voxel.y + wave.z * voxel.z, &sine, &cosine);
        sum.x += wave.w * cosine, sum.y += wave.w * sine;
    }
    total[i] = sum;
}

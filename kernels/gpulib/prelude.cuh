// Precedes every .cu file.

typedef long long i64;

#define KERNEL extern "C" __global__ void

__device__ inline i64 thread_index() { return (i64)blockIdx.x * BLOCK_THREADS + threadIdx.x; }

#define MATRIX i64 n, const i64* first, const int* target, const double* weight

KERNEL spmv_thread(MATRIX, const double* vector, double* out) {
    i64 row = thread_index();
    if (row >= n) return;
    double sum = 0;
    for (i64 k = first[row]; k < first[row + 1]; k++) sum += weight[k] * vector[target[k]];
    out[row] = sum;
}

KERNEL spmv_warp(MATRIX, const double* vector, double* out) {
    i64 row = thread_index() / 32;
    int lane = threadIdx.x % 32;
    if (row >= n) return;  // the whole warp
    double sum = 0;
    for (i64 k = first[row] + lane; k < first[row + 1]; k += 32)
        sum += weight[k] * vector[target[k]];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(0xFFFFFFFF, sum, step);
    if (lane == 0) out[row] = sum;
}

typedef unsigned long long u64;

#define GRAPH const i64* first, const int* target, i64 is_weighted, const int* weight, int* distance
#define ROUND i64 is_counting, u64* tally, i64 threads, i64 round

// Offer each neighbour the path through `vertex`, and report those that it brings closer.
template <typename Report>
__device__ void relax(GRAPH, i64 is_counting, u64* tally, int vertex, Report report) {
    int own = distance[vertex];
    for (i64 k = first[vertex]; k < first[vertex + 1]; k++) {
        int other = target[k], offer = own + (is_weighted ? weight[k] : 1);
        if (offer < distance[other] && offer < atomicMin(distance + other, offer)) report(other);
    }
    if (is_counting) {
        atomicAdd(tally + 1, (u64)1);
        atomicAdd(tally + 2, (u64)(first[vertex + 1] - first[vertex]));
    }
}

// A vertex is due if it is stamped with this round's number.
KERNEL relax_topology(GRAPH, ROUND, const int* stamp, int* next_stamp, int* found_any) {
    i64 vertex = thread_index();
    if (vertex == 0 && is_counting) tally[0]++;
    if (vertex >= threads || stamp[vertex] != round) return;
    relax(first, target, is_weighted, weight, distance, is_counting, tally, vertex, [=](int other) {
        next_stamp[other] = round + 1;
        *found_any = 1;
    });
}

// The stamp keeps a vertex from entering the queue twice in a round.
KERNEL relax_frontier(GRAPH, ROUND, const int* queue, int* next_queue, int* found, int* stamp) {
    i64 i = thread_index();
    if (i == 0 && is_counting) tally[0]++;
    if (i >= threads) return;
    relax(first, target, is_weighted, weight, distance, is_counting, tally, queue[i], [=](int other) {
        if (atomicExch(stamp + other, (int)round) != round) next_queue[atomicAdd(found, 1)] = other;
    });
}

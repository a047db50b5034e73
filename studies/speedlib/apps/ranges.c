/* Prints the nanoseconds that one range takes, in the fastest and the median of many batches. */
#include <dvfs.h>
#include <time.h>
#ifdef WITH_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

enum { ROUNDS = 250, NAMES = 4, PAUSE_NS = 10000000 };

static const char *const names[NAMES] = {"FindNeighbors", "Density", "MomentumEnergy", "Timestep"};

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static int by_size(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(void) {
    double cost_ns[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start_ns = now_ns();
        for (int i = 0; i < ROUNDS * NAMES; i++) {
            const char *name = names[i % NAMES];
            RANGE;
        }
        cost_ns[batch] = (now_ns() - start_ns) / (ROUNDS * NAMES);
        nanosleep(&(struct timespec){0, PAUSE_NS}, NULL); /* for the reader to empty the ring */
    }
    qsort(cost_ns, BATCHES, sizeof *cost_ns, by_size);
    printf("{\"best\": %f, \"median\": %f}\n", cost_ns[0], cost_ns[BATCHES / 2]);
}

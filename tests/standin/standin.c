/* A stand-in libnvidia-ml.so.1, whose GPUs work through a queue of synthetic kernels in real time.
 *
 * All processes share one state file, named by $STANDIN_STATE. Every call first advances the GPU
 * to the present, so no background process is needed. Entry points that are absent here reach
 * pynvml as FunctionNotFound, as they would on an older driver.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { GPUS = 8, TAGS = 8, QUEUE = 8, FIRST_BUS = 7 };
enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, DENIED = 4, TOO_SMALL = 7, NO_DRIVER = 9, NO_LIBRARY = 12 };
enum { LOW_MHZ = 300, TOP_MHZ = 1500, STEP_MHZ = 100, LOW_MEM_MHZ = 800, TOP_MEM_MHZ = 1600 };
enum { IDLE_W = 50, MIN_LIMIT_W = 100, MAX_LIMIT_W = 400 };
typedef unsigned int uint;

static const double COUNTER_STEP_S = 0.02, SETTER_S = 0.001, LAG_S = 0.004;

/* What a test can read and set, by name. A lock of 0 is no lock.
 * The last line is for fake/amdsmi.py: with `rocm` set, NVIDIA's driver is absent. */
#define KNOBS(X) \
    X(core_lock_mhz) X(mem_lock_mhz) X(limit_w) X(ecc) X(ecc_pending) \
    X(writes) X(lowest_limit_w) X(lowest_mem_mhz) X(kernels) X(joules) X(counter_j) \
    X(no_permission) X(no_driver) X(no_counter) X(no_power) X(counter_frozen) X(lock_ignored) \
    X(mem_switches) X(mig) X(processes) X(other_model) X(first_pid) X(last_pid) \
    X(step_s) X(counter_rate) X(reading_w) X(now_core_mhz) X(now_mem_mhz) X(throttled) \
    X(gpm) X(gpm_samples) X(gh200) X(switch_delay_s) \
    X(rocm) X(amd_model) X(level) X(core_floor_mhz) X(mem_floor_mhz) X(hidden) X(hip_rank) X(fail_write)

typedef struct { int tag; double left, top_s, core_share, mem_share, top_w; } Kernel;

typedef struct {
#define X(name) double name;
    KNOBS(X)
#undef X
    int index, core_mhz, mem_mhz, head, tail;
    double now_s, switch_at_s, step_at_s, stepped_j, flop_s, bandwidth_s;
    Kernel queue[QUEUE];
    struct { double calls, time_s, energy_j, mhz_s; } tags[TAGS];
} Gpu;

static struct { pthread_mutex_t lock; int gpus; Gpu gpu[GPUS]; } *S;

static double now_s(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static Kernel *running(Gpu *g) { return g->head == g->tail ? NULL : &g->queue[g->tail % QUEUE]; }

static double kernel_w(const Gpu *g, const Kernel *k, int mhz) {
    double core = pow((double)mhz / TOP_MHZ, 2.5), mem = (double)g->mem_mhz / TOP_MEM_MHZ;
    return IDLE_W + (k->top_w - IDLE_W) * (0.8 * core + 0.2 * mem);
}

/* The power limit pulls the clock below the lock. */
static int achieved_mhz(Gpu *g) {
    int mhz = g->core_mhz;
    while (running(g) && mhz > LOW_MHZ && kernel_w(g, running(g), mhz) > g->limit_w) mhz -= STEP_MHZ;
    return mhz;
}

static double kernel_s(Gpu *g, const Kernel *k) {
    double core = k->core_share * ((double)TOP_MHZ / achieved_mhz(g) - 1);
    return k->top_s * (1 + core + k->mem_share * ((double)TOP_MEM_MHZ / g->mem_mhz - 1));
}

static void advance(Gpu *g, double until_s) {
    while (g->now_s < until_s) {
        Kernel *k = running(g);
        double finish_s = k ? g->now_s + k->left * kernel_s(g, k) : INFINITY;
        double next_s = fmin(fmin(until_s, finish_s), fmin(g->switch_at_s, g->step_at_s));
        double span_s = next_s - g->now_s;
        double span_j = span_s * (k ? kernel_w(g, k, achieved_mhz(g)) : IDLE_W);
        g->joules += span_j, g->now_s = next_s;
        if (k) {
            g->tags[k->tag].time_s += span_s, g->tags[k->tag].energy_j += span_j;
            g->tags[k->tag].mhz_s += span_s * achieved_mhz(g);
            g->flop_s += span_s * k->core_share, g->bandwidth_s += span_s * k->mem_share;
            k->left = fmax(k->left - span_s / kernel_s(g, k), 0);
            if (next_s >= finish_s) g->tags[k->tag].calls++, g->kernels++, g->tail++;
        }
        if (next_s >= g->switch_at_s) {
            int locked = g->core_lock_mhz && !g->lock_ignored;
            int step_mhz = g->rocm ? 1 : STEP_MHZ;
            g->core_mhz = locked ? (int)g->core_lock_mhz / step_mhz * step_mhz : TOP_MHZ;
            g->mem_mhz = g->mem_lock_mhz ? g->mem_lock_mhz : TOP_MEM_MHZ;
            g->lowest_mem_mhz = fmin(g->lowest_mem_mhz, g->mem_mhz);
            g->switch_at_s = INFINITY;
        }
        if (next_s >= g->step_at_s) {
            if (!g->counter_frozen) g->counter_j += g->counter_rate * (g->joules - g->stepped_j);
            /* A real reading is never quite still. */
            g->reading_w = (g->joules - g->stepped_j) / g->step_s + 0.1 * sin(1e3 * next_s);
            g->stepped_j = g->joules, g->step_at_s += g->step_s;
        }
    }
    g->now_core_mhz = achieved_mhz(g), g->now_mem_mhz = g->mem_mhz;
    g->throttled = g->now_core_mhz < g->core_mhz;
}

static Gpu *enter(Gpu *g) {
    if (pthread_mutex_lock(&S->lock) == EOWNERDEAD) pthread_mutex_consistent(&S->lock);
    advance(g, now_s());
    return g;
}

static void leave(void) { pthread_mutex_unlock(&S->lock); }

/* ---- For tests and their applications ---- */

void standin_attach(const char *path) {
    int fd = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;
    if (fd < 0 || ftruncate(fd, sizeof *S)) perror("STANDIN_STATE"), abort();
    S = mmap(0, sizeof *S, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

void standin_create(int gpus) {
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&S->lock, &shared);
    S->gpus = gpus;
    for (int i = 0; i < GPUS; i++)
        S->gpu[i] = (Gpu){.index = i, .core_mhz = TOP_MHZ, .mem_mhz = TOP_MEM_MHZ, .ecc = 1,
                          .ecc_pending = 1, .limit_w = MAX_LIMIT_W, .lowest_limit_w = MAX_LIMIT_W,
                          .lowest_mem_mhz = TOP_MEM_MHZ, .now_s = now_s(), .switch_at_s = INFINITY,
                          .step_at_s = now_s() + COUNTER_STEP_S, .counter_j = 5e4, .reading_w = IDLE_W,
                          .step_s = COUNTER_STEP_S, .counter_rate = 1, .hip_rank = i};
}

void standin_set_gpus(int gpus) { S->gpus = gpus; }
int standin_gpus(void) { return S->gpus; }

static double *knob(Gpu *g, const char *name) {
#define X(each) if (!strcmp(name, #each)) return &g->each;
    KNOBS(X)
#undef X
    return NULL;
}

/* NaN for a name that does not exist. */
double standin_get(int gpu, const char *name) {
    double *found = knob(enter(&S->gpu[gpu]), name), value = found ? *found : NAN;
    leave();
    return value;
}

void standin_set(int gpu, const char *name, double value) {
    Gpu *g = enter(&S->gpu[gpu]);
    *knob(g, name) = value, g->switch_at_s = g->now_s;
    if (!strcmp(name, "step_s")) g->stepped_j = g->joules, g->step_at_s = g->now_s + value;
    leave();
}

/* As a driver's setter does: the clocks follow after a lag. */
void standin_request(int gpu, const char *name, double value) {
    Gpu *g = enter(&S->gpu[gpu]);
    *knob(g, name) = value, g->switch_at_s = g->now_s + LAG_S;
    g->lowest_limit_w = fmin(g->lowest_limit_w, g->limit_w);
    leave();
}

/* Calls, seconds, joules and MHz × seconds of the kernels with this tag. */
void standin_truth(int gpu, int tag, double *out) {
    Gpu *g = enter(&S->gpu[gpu]);
    memcpy(out, &g->tags[tag], sizeof g->tags[tag]);
    leave();
}

/* Returns with the lock held, once at most `count` kernels are left. */
static void wait_until(Gpu *g, int count) {
    while (enter(g), g->head - g->tail > count) {
        double nap_s = fmin(running(g)->left * kernel_s(g, running(g)), 2e-3);
        leave();
        usleep(nap_s * 1e6);
    }
}

/* Returns at once, unless the queue is full. The shares are of the time, at the top clocks. */
void standin_launch(int gpu, int tag, double top_s, double core_share, double mem_share, double top_w) {
    Gpu *g = &S->gpu[gpu];
    wait_until(g, QUEUE - 1);
    g->queue[g->head % QUEUE] = (Kernel){tag, 1, top_s, core_share, mem_share, top_w};
    g->head++;
    leave();
}

void standin_synchronize(int gpu) { wait_until(&S->gpu[gpu], 0), leave(); }

/* ---- NVML ---- */

#define GET(name, args, absent, ...) int name args { \
    if (absent) return UNSUPPORTED; \
    enter(g); __VA_ARGS__; leave(); return OK; }

/* Every attempt counts as a write, a denied one too. */
#define SET(name, args, ...) int name args { \
    usleep(SETTER_S * 1e6); \
    enter(g)->writes++; \
    if (!g->no_permission) { __VA_ARGS__; g->switch_at_s = g->now_s + LAG_S; } \
    leave(); return g->no_permission ? DENIED : OK; }

static int list(int low, int top, int step, uint *room, uint *out) {
    uint count = (top - low) / step + 1, fits = *room >= count;
    *room = count;
    for (uint i = 0; fits && i < count; i++) out[i] = top - i * step;
    return fits ? OK : TOO_SMALL;
}

int nvmlInitWithFlags(uint flags) {
    if (!S) standin_attach(getenv("STANDIN_STATE"));
    return S->gpu[0].rocm ? NO_LIBRARY : S->gpu[0].no_driver ? NO_DRIVER : OK;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *s, uint n) { snprintf(s, n, "stand-in"); return OK; }
int nvmlDeviceGetCount_v2(uint *n) { *n = S->gpus; return OK; }

int nvmlDeviceGetHandleByIndex_v2(uint i, Gpu **g) {
    *g = &S->gpu[i % GPUS];
    return i < (uint)S->gpus ? OK : INVALID;
}

typedef struct { char legacy[16]; uint domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
GET(nvmlDeviceGetPciInfo_v3, (Gpu *g, Pci *p), 0, *p = (Pci){.bus = FIRST_BUS + g->index})
GET(nvmlDeviceGetName, (Gpu *g, char *s, uint n), 0, snprintf(s, n, g->gh200 ? "Stand-in GH200" : g->other_model ? "Stand-in B" : "Stand-in A"))
GET(nvmlDeviceGetUUID, (Gpu *g, char *s, uint n), 0, snprintf(s, n, "GPU-%d000aaaa-bbbb-cccc-dddd-eeeeffff0000", g->index))
GET(nvmlDeviceGetMinorNumber, (Gpu *g, uint *minor), 0, *minor = g->index)
GET(nvmlDeviceGetArchitecture, (Gpu *g, uint *a), 0, *a = 7)
GET(nvmlDeviceGetMigMode, (Gpu *g, uint *current, uint *pending), 0, *current = *pending = g->mig)
GET(nvmlDeviceGetEccMode, (Gpu *g, uint *current, uint *pending), g->ecc < 0, *current = g->ecc, *pending = g->ecc_pending)
GET(nvmlDeviceGetTemperature, (Gpu *g, uint sensor, uint *c), 0, *c = 50)
GET(nvmlDeviceGetTotalEnergyConsumption, (Gpu *g, unsigned long long *mj), g->no_counter, *mj = g->counter_j * 1e3)
GET(nvmlDeviceGetPowerUsage, (Gpu *g, uint *mw), g->no_power, *mw = g->reading_w * 1e3)
GET(nvmlDeviceGetPowerManagementLimit, (Gpu *g, uint *mw), 0, *mw = g->limit_w * 1e3)
GET(nvmlDeviceGetPowerManagementDefaultLimit, (Gpu *g, uint *mw), 0, *mw = MAX_LIMIT_W * 1e3)
GET(nvmlDeviceGetPowerManagementLimitConstraints, (Gpu *g, uint *low, uint *high), 0, *low = MIN_LIMIT_W * 1e3, *high = MAX_LIMIT_W * 1e3)
GET(nvmlDeviceGetClockInfo, (Gpu *g, uint type, uint *mhz), 0, *mhz = type == 2 ? g->mem_mhz : achieved_mhz(g))
GET(nvmlDeviceGetCurrentClocksEventReasons, (Gpu *g, unsigned long long *bits), 0, *bits = !running(g) ? 1 : achieved_mhz(g) < g->core_mhz ? 4 : 0)

int nvmlDeviceGetSupportedMemoryClocks(Gpu *g, uint *n, uint *mhz) { return list(LOW_MEM_MHZ, TOP_MEM_MHZ, LOW_MEM_MHZ, n, mhz); }
int nvmlDeviceGetSupportedGraphicsClocks(Gpu *g, uint mem, uint *n, uint *mhz) { return list(LOW_MHZ, TOP_MHZ, STEP_MHZ, n, mhz); }

/* A process id of 0 is one from another container. */
typedef struct { uint pid; unsigned long long memory; uint gpu_instance, compute_instance; } Process;
int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *g, uint *n, Process *processes) {
    int fits = *n >= g->processes;
    *n = g->processes;
    for (uint i = 0; fits && i < *n; i++) processes[i] = (Process){i ? g->last_pid : g->first_pid};
    return fits ? OK : TOO_SMALL;
}

typedef struct { uint id, scope; long long stamp_us, latency_us; uint type, code; union { uint u32; unsigned long long u64; }; } Field;
int nvmlDeviceGetFieldValues(Gpu *g, int count, Field *f) {
    for (; count--; f++) {
        f->u64 = 0, f->type = 1, f->code = UNSUPPORTED;
        if (f->id == 186 && f->scope <= g->gh200) f->code = nvmlDeviceGetPowerUsage(g, &f->u32);
        if (f->id == 186 && f->scope < g->gh200) f->u32 /= 2; /* the chip without its module */
        if (f->id == 298) f->u32 = g->mem_switches ? 2 : 1, f->code = OK;
    }
    return OK;
}

/* GPM. A kernel keeps the FP32 pipe busy for its core share, and the memory for its memory share. */
typedef struct { double at_s, flop_s, bandwidth_s; } Sample;
typedef struct { uint id, code; double percent; char *names[3]; } Metric;
typedef struct { uint version, count; Sample *earlier, *later; Metric metrics[]; } Metrics;
int nvmlGpmQueryDeviceSupport(Gpu *g, uint *answer) { answer[1] = g->gpm; return OK; }
int nvmlGpmSampleAlloc(Sample **s) { *s = calloc(1, sizeof **s); return OK; }
GET(nvmlGpmSampleGet, (Gpu *g, Sample *s), !g->gpm, g->gpm_samples++, *s = (Sample){g->now_s, g->flop_s, g->bandwidth_s})

int nvmlGpmMetricsGet(Metrics *m) {
    double span_s = m->later->at_s - m->earlier->at_s;
    if (m->version != 1 || !m->earlier->at_s || span_s <= 0.1) return INVALID;
    double flop = 100 * (m->later->flop_s - m->earlier->flop_s) / span_s;
    double bandwidth = 100 * (m->later->bandwidth_s - m->earlier->bandwidth_s) / span_s;
    for (Metric *each = m->metrics; each < m->metrics + m->count; each++) {
        each->code = each->id == 13 ? UNSUPPORTED : OK; /* and then the value means nothing */
        each->percent = each->code ? 100 : each->id == 10 ? bandwidth : each->id == 12 ? flop : flop / 4;
    }
    return OK;
}

SET(nvmlDeviceSetGpuLockedClocks, (Gpu *g, uint low, uint high), g->core_lock_mhz = high)
SET(nvmlDeviceResetGpuLockedClocks, (Gpu *g), g->core_lock_mhz = 0)
SET(nvmlDeviceSetMemoryLockedClocks, (Gpu *g, uint low, uint high), g->mem_lock_mhz = high)
SET(nvmlDeviceResetMemoryLockedClocks, (Gpu *g), g->mem_lock_mhz = 0)
SET(nvmlDeviceSetPowerManagementLimit, (Gpu *g, uint mw), g->limit_w = mw / 1e3, g->lowest_limit_w = fmin(g->lowest_limit_w, g->limit_w))
SET(nvmlDeviceSetEccMode, (Gpu *g, uint on), g->ecc_pending = on)

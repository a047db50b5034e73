/* The library behind NVTX ranges and dvfs.h. It writes what dvfs/runtime/lane.py writes. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "constants.h" /* written by build.py */

#define EXPORT __attribute__((visibility("default")))

enum { MAX_NAME = 1024, MAX_FRAMES = 1 << 14, NOT_RECORDED = -1 };

typedef struct { const char *text; size_t length; uint64_t hash; } Name;

/* Which lap usually comes next. NULL is none. */
typedef struct { struct Node *lap; bool is_known, just_missed; } Habit;

/* What is known about a name in a scope. In the scope of a place, it may be a place itself. */
typedef struct Node {
    struct Node *chain;
    const void *scope;
    Name name;
    struct Node *place; /* what it counts as: itself, or an enclosing one. NULL until entered */
    struct Node *parent;
    uint32_t number, depth;
    bool is_judged, is_chosen; /* by --nvtx, in the scope of a domain */
    Habit first, next;         /* the first lap inside it, and the lap after it */
} Node;

typedef struct Domain { struct Domain *next; bool is_library, is_wanted; char name[]; } Domain;

typedef struct {
    const Domain *domain; /* NULL for dvfs_begin */
    uint64_t id;          /* of a started range; 0 if it was pushed */
    Node *node;           /* NULL if the range is not taken */
    Node *place;
    uint32_t nvtx_depth;
    /* The laps directly inside it. `pair` stands for the last two together. */
    Node *guess, *last, *pair;
    uint64_t lap_head; /* where the ring stood as the present lap began */
} Frame;

/* The calls that CUDA's driver and HIP's runtime have in common, and those that they do not. */
typedef struct {
    int (*get_device)(int *device);
    int (*get_address)(char *address, int size, int device);
    int (*is_capturing)(void *stream, int *status);
    int (*exchange_capture_mode)(int *mode);
    int (*wait_for_stream)(void *stream);
    int (*wait_for_device)(void);
    int (*hip_state)(int device, unsigned *flags, int *is_active);
    int (*hip_peek_error)(void), (*hip_take_error)(void);
} Driver;

typedef struct {
    Driver cuda, hip;
    int (*torch_stream)(int32_t device, void **stream);
    bool is_expected, hip_has_started, has_said_none;
    unsigned long long libraries_seen;
    uint64_t look_at_ns;
    const Driver *driver; /* with `device`, the GPU that was last noted */
    int device;
    uint8_t last_mark;
} Gpu;

typedef struct Lane {
    pthread_mutex_t lock; /* another thread may end a range that this one started */
    struct Lane *next;
    pthread_t owner;
    bool is_owned, has_no_ring;
    uint32_t number;
    uint64_t last_id; /* of the ranges that it has started */
    char name[48];
    uint64_t *words, head, last_ns;
    int last_waited;
    Node root, **buckets;
    size_t bucket_count, nodes;
    uint32_t places;
    uint64_t laps, missed_laps;
    Gpu gpu;
    Frame *top, frames[MAX_FRAMES]; /* the first is no region */
} Lane;

typedef struct {
    char *session, *patterns;
    uint64_t nvtx_depth;
    bool folds_numbers, waits_for_device;
} Options;

extern Options options;

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* notes.c */
bool may_grow_to(uint64_t file_bytes);
bool note_lane(const Lane *lane);
bool note_place(const Lane *lane, const Node *parent, const char *name);
void note_gpu(const Lane *lane, const char *address);
void note_notice(const Lane *lane, const char *what);
/* Once in a process. */
#define NOTICE(what) do { \
    static atomic_bool said; \
    if (!said && !atomic_exchange(&said, true)) note_notice(NULL, what); \
} while (0)

/* ring.c */
bool open_ring(Lane *lane);
void write_event(Lane *lane, uint64_t at_ns, const Node *place, int flags);

/* places.c */
Name read_name(const char *text, char buffer[MAX_NAME + 1]);
Node *find_node(Lane *lane, const void *scope, const Name *name);
Node *place_of(Lane *lane, Node *parent, Node *node);

/* gpu.c */
int wait_for_gpu(Lane *lane, const Node *place, int kind, uint64_t *at_ns);
void pause_looking(void), resume_looking(void), leave_gpu_to_parent(void);
bool missed_gpu(void);

/* threads.c */
extern atomic_bool ignores_nvtx;
extern bool is_forked;
Lane *take_own_lane(void);
Lane *take_lane_of(uint64_t id);
void give_back(Lane *lane);

/* ranges.c */
void begin_range(Lane *lane, const Domain *domain, uint64_t id, const Name *name);
void end_range(Lane *lane, const Domain *domain, uint64_t id);
void end_lap(Lane *lane, const Name *name);
void abandon_nvtx(Lane *lane);
void abandon_pushed(Lane *lane);

/* The options, a lane for each thread, and the calls behind dvfs.h. */
#include "native.h"

#include <errno.h>
#include <sys/mman.h>

enum { LANE_SHIFT = 40 }; /* the id of a started range begins with the number of its lane */

Options options;
atomic_bool ignores_nvtx;
bool is_forked;

static _Atomic(Lane *) lanes; /* never freed: a finished thread's lane goes to the next */
static atomic_uint lane_count;
static pthread_key_t thread_end;
static _Thread_local struct { Lane *lane; bool is_busy; int errno_before; } own;

/* A signal handler, or the driver during a wait, may mark a range while we are at another. */
static bool enter(void) {
    if (own.is_busy || !options.session) return false;
    own.is_busy = true, own.errno_before = errno;
    return true;
}

static Lane *locked(Lane *lane) {
    if (lane) pthread_mutex_lock(&lane->lock);
    else errno = own.errno_before, own.is_busy = false;
    return lane;
}

void give_back(Lane *lane) {
    pthread_mutex_unlock(&lane->lock);
    locked(NULL);
}

static Lane *adopt_lane(void) {
    Lane *lane;
    for (lane = lanes; lane; lane = lane->next) {
        if (pthread_mutex_trylock(&lane->lock)) continue;
        bool is_spare = !lane->is_owned && lane->top == lane->frames;
        if (is_spare) lane->is_owned = true, lane->owner = pthread_self(), lane->last_ns = 0;
        pthread_mutex_unlock(&lane->lock);
        if (is_spare) return lane;
    }
    if (!(lane = calloc(1, sizeof *lane))) return NULL;
    pthread_mutex_init(&lane->lock, NULL);
    lane->is_owned = true, lane->owner = pthread_self();
    lane->number = ++lane_count, lane->last_id = (uint64_t)lane->number << LANE_SHIFT;
    lane->top = lane->frames, lane->top->place = &lane->root, lane->places = 1;
    lane->next = lanes;
    while (!atomic_compare_exchange_weak(&lanes, &lane->next, lane)) continue;
    return lane;
}

/* These return the lane locked, for `give_back`, or NULL. */
Lane *take_own_lane(void) {
    if (!enter()) return NULL;
    if (!own.lane) pthread_setspecific(thread_end, own.lane = adopt_lane());
    return locked(own.lane);
}

Lane *take_lane_of(uint64_t id) {
    if (!enter()) return NULL;
    Lane *lane = own.lane && own.lane->number == id >> LANE_SHIFT ? own.lane : lanes;
    while (lane && lane->number != id >> LANE_SHIFT) lane = lane->next;
    return locked(lane);
}

static void end_thread(void *unused) {
    (void)unused;
    Lane *lane = own.lane ? take_own_lane() : NULL;
    if (!lane) return;
    abandon_pushed(lane);
    lane->is_owned = false, own.lane = NULL;
    give_back(lane);
}

__attribute__((destructor)) static void end_process(void) {
    end_thread(NULL);
    if (missed_gpu()) NOTICE("no-context");
    for (Lane *lane = lanes; lane; lane = lane->next) {
        if (pthread_mutex_trylock(&lane->lock)) continue;
        if (lane->top->place != &lane->root) NOTICE("never-ended");
        pthread_mutex_unlock(&lane->lock);
    }
}

/* A forked child must not write into its parent's rings, or keep them looking alive. */
static void start_child(void) {
    for (Lane *lane = lanes; lane; lane = lane->next)
        if (lane->words) munmap(lane->words, FILE_BYTES);
    lanes = NULL;
    own.lane = NULL, is_forked = true;
    leave_gpu_to_parent();
}

static char *option(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? strdup(value) : NULL;
}

__attribute__((constructor)) static void start_process(void) {
    const char *depth = getenv(DEPTH_VARIABLE), *folds = getenv(FOLD_VARIABLE);
    const char *wait = getenv(WAIT_VARIABLE);
    if (pthread_key_create(&thread_end, end_thread)) return;
    if (pthread_atfork(pause_looking, resume_looking, start_child)) return;
    options = (Options){
        .session = option(SESSION_VARIABLE),
        .patterns = option(NAMES_VARIABLE),
        .nvtx_depth = depth && *depth ? strtoull(depth, NULL, 10) : UINT64_MAX,
        .folds_numbers = folds && *folds,
        .waits_for_device = wait && !strcmp(wait, "device"),
    };
}

/* The application has marks of dvfs's own, which the Python runtime also says through this. */
EXPORT void dvfs_has_own_marks(void) {
    if (ignores_nvtx || options.patterns || atomic_exchange(&ignores_nvtx, true)) return;
    for (Lane *lane = lanes; lane && enter(); lane = lane->next) {
        abandon_nvtx(locked(lane));
        give_back(lane);
    }
}

/* `call` is as in dvfs.h: 0 begins, 1 ends, and 2 is a lap. */
EXPORT void dvfs_mark_1(int call, const char *text) {
    char buffer[MAX_NAME + 1];
    dvfs_has_own_marks();
    Lane *lane = take_own_lane();
    if (!lane) return;
    if (call == 1) {
        end_range(lane, NULL, 0);
    } else {
        Name name = read_name(text, buffer);
        if (call == 0) begin_range(lane, NULL, 0, &name);
        else end_lap(lane, text && *text ? &name : NULL);
    }
    give_back(lane);
}

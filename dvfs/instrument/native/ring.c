/* One thread's ring of events. */
#include "native.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/mman.h>

static uint64_t *map_ring(int folder, const char *name) {
    void *memory = MAP_FAILED;
    int file = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return NULL;
    /* A sparse file would SIGBUS on a full tmpfs. The lock lasts with the mapping, and tells the
     * agent that we live. */
    if (may_grow_to(FILE_BYTES) && !posix_fallocate(file, 0, FILE_BYTES) && !flock(file, LOCK_SH))
        memory = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (memory != MAP_FAILED) return memory;
    unlinkat(folder, name, 0);
    return NULL;
}

/* On the first range that is taken, so that a thread with none costs no shared memory. */
bool open_ring(Lane *lane) {
    if (lane->words || lane->has_no_ring) return !lane->has_no_ring;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    snprintf(lane->name, sizeof lane->name, "%d-%u-%" PRIx64, (int)getpid(), lane->number, now_ns());
    int folder = open(options.session, O_PATH | O_CLOEXEC);
    if (folder >= 0) {
        if ((lane->words = map_ring(folder, lane->name)))
            lane->words[WAIT_MARKED_ONLY] = !faccessat(folder, UNDRAINED_FILE, F_OK, 0);
        close(folder);
    }
    lane->has_no_ring = !lane->words || !note_lane(lane);
    if (lane->has_no_ring) NOTICE("no-shared-memory");
    pthread_setcancelstate(cancel_state, NULL);
    return !lane->has_no_ring;
}

void write_event(Lane *lane, uint64_t at_ns, const Node *place, int flags) {
    uint64_t *words = lane->words;
    lane->last_ns = at_ns, lane->last_waited = flags & WAITED;
    if (lane->head - __atomic_load_n(&words[TAIL], __ATOMIC_ACQUIRE) >= RING_WORDS) {
        words[DROPPED]++;
        return;
    }
    uint64_t *slot = &words[HEADER_WORDS + lane->head % RING_WORDS];
    slot[0] = at_ns;
    slot[1] = (uint64_t)place->number << PLACE_SHIFT | flags;
    __atomic_store_n(&words[HEAD], lane->head += 2, __ATOMIC_RELEASE);
}

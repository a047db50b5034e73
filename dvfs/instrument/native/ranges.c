/* The stack of ranges that a thread is in, and the laps inside them.
 *
 * A lap is named as it ends, but the agent needs a name on entry. So the name that usually comes
 * next is entered as a guess. A wrong guess is left again at the time at which it was entered, and
 * the true name is entered at that time too.
 */
#include "native.h"

enum { LAPS_PER_MISS = 20, FEW_MISSES = 3 };

static Node *inside(const Frame *frame) { return frame->guess ? frame->guess->place : frame->place; }

/* Returns whether it was written. */
static bool cross(Lane *lane, const Node *place, int kind) {
    uint64_t at_ns;
    int waited = wait_for_gpu(lane, place, kind, &at_ns);
    if (waited != NOT_RECORDED) write_event(lane, at_ns, place, waited | kind);
    return waited != NOT_RECORDED;
}

/* Work out a frame's place from the one below it. */
static void settle(Lane *lane, Frame *frame, const Name *name) {
    Node *parent = inside(frame - 1);
    frame->node = name ? find_node(lane, parent, name) : NULL;
    frame->place = frame->node ? place_of(lane, parent, frame->node) : parent;
    frame->nvtx_depth = frame[-1].nvtx_depth + (frame->node && frame->domain);
    frame->guess = frame->last = frame->pair = NULL;
}

static void settle_from(Lane *lane, Frame *frame) {
    for (; frame <= lane->top; frame++) settle(lane, frame, frame->node ? &frame->node->name : NULL);
}

/* ---- Laps ---- */

static void learn(Habit *habit, Node *lap) {
    bool missed = habit->lap != lap;
    if (!habit->is_known || (missed && habit->just_missed)) habit->lap = lap, missed = false;
    habit->is_known = true, habit->just_missed = missed; /* one exception changes no habit */
}

static void learn_lap(Frame *frame, Node *lap) {
    learn(frame->last ? &frame->last->next : &frame->place->first, lap);
    if (frame->pair) learn(&frame->pair->next, lap);
}

static Node *guess_lap(const Frame *frame) {
    if (frame->pair && frame->pair->next.is_known) return frame->pair->next.lap;
    return frame->last ? frame->last->next.lap : frame->place->first.lap;
}

/* The time since the last event belongs to `lap`, or to the frame itself if that is NULL. */
static void correct_guess(Lane *lane, Frame *frame, Node *lap) {
    int waited = lane->last_waited;
    if (frame->guess == lap || !lane->last_ns) return;
    if (lane->head != frame->lap_head && frame->guess) NOTICE("lap-around-range");
    /* Not marked WAITED, so that the call of no length is not measured. */
    if (frame->guess) write_event(lane, lane->last_ns, frame->place, EXIT);
    write_event(lane, lane->last_ns, lap ? lap->place : frame->place, waited | (lap ? ENTER : EXIT));
    frame->guess = lap;
}

static void count_lap(Lane *lane, const Frame *frame, const Node *lap) {
    lane->laps++;
    lane->missed_laps += frame->guess && frame->guess != lap;
    if (lane->missed_laps > FEW_MISSES + lane->laps / LAPS_PER_MISS) NOTICE("irregular-laps");
}

/* With no name, the interval belongs to the enclosing region. */
void end_lap(Lane *lane, const Name *name) {
    if (!open_ring(lane)) return;
    Frame *frame = lane->top;
    while (frame > lane->frames && !frame->node) frame--;
    Node *lap = name ? find_node(lane, frame->place, name) : NULL;
    if (lap) place_of(lane, frame->place, lap);
    count_lap(lane, frame, lap);
    correct_guess(lane, frame, lap);
    learn_lap(frame, lap);
    frame->pair = lap && frame->last ? find_node(lane, &frame->last->next, name) : NULL;
    frame->last = lap;

    uint64_t at_ns;
    Node *guess = guess_lap(frame);
    int waited = wait_for_gpu(lane, guess ? guess->place : frame->place, guess ? ENTER : EXIT, &at_ns);
    if (waited == NOT_RECORDED) return;
    write_event(lane, at_ns, frame->place, waited | EXIT);
    if (guess) write_event(lane, at_ns, guess->place, waited | ENTER);
    frame->guess = guess, frame->lap_head = lane->head;
    settle_from(lane, frame + 1);
}

/* ---- Ranges ---- */

/* With no name, the range is not taken, and is only there for its pop. */
void begin_range(Lane *lane, const Domain *domain, uint64_t id, const Name *name) {
    if (lane->top == &lane->frames[MAX_FRAMES - 1]) { /* the oldest will hardly be popped now */
        NOTICE("never-ended");
        lane->top -= MAX_FRAMES / 2;
        memcpy(lane->frames + 1, lane->top + 2, (lane->top - lane->frames) * sizeof(Frame));
    }
    Frame *frame = ++lane->top;
    frame->domain = domain, frame->id = id;
    settle(lane, frame, name && open_ring(lane) ? name : NULL);
    if (frame->node && cross(lane, frame->place, ENTER) && (frame->guess = guess_lap(frame)))
        write_event(lane, lane->last_ns, frame->guess->place, lane->last_waited | ENTER);
    frame->lap_head = lane->head;
}

/* Started ranges, and those of different domains, need not end in order. */
static void take_out(Lane *lane, Frame *frame) {
    if (frame == lane->top--) return;
    memmove(frame, frame + 1, (lane->top + 1 - frame) * sizeof *frame);
    settle_from(lane, frame);
}

void end_range(Lane *lane, const Domain *domain, uint64_t id) {
    Frame *frame = lane->top;
    while (frame > lane->frames && (frame->id != id || (!id && frame->domain != domain))) frame--;
    if (frame == lane->frames) {
        if (!is_forked) NOTICE("never-begun"); /* a child ends the ranges that it was born in */
        return;
    }
    bool was_taken = frame->node;
    if (frame == lane->top && (frame->last || frame->guess)) {
        count_lap(lane, frame, NULL);
        correct_guess(lane, frame, NULL);
        learn_lap(frame, NULL);
    }
    take_out(lane, frame);
    if (was_taken) cross(lane, inside(lane->top), EXIT);
}

/* Not marked WAITED, so that the broken calls are not measured. Returns whether there were any. */
static bool abandon(Lane *lane, bool (*is_meant)(const Frame *)) {
    bool were_any = false;
    Frame *kept = lane->frames;
    for (Frame *frame = kept + 1; frame <= lane->top; frame++) {
        if (is_meant(frame)) were_any |= frame->node != NULL;
        else *++kept = *frame;
    }
    if (kept == lane->top) return false;
    lane->top = kept;
    settle_from(lane, lane->frames + 1);
    if (were_any) write_event(lane, now_ns(), inside(lane->top), EXIT);
    return were_any;
}

static bool is_nvtx(const Frame *frame) { return frame->domain; }
static bool is_pushed(const Frame *frame) { return !frame->id; }

void abandon_nvtx(Lane *lane) {
    if (abandon(lane, is_nvtx)) NOTICE("nvtx-ignored");
}

/* As a thread ends. Its started ranges go on, since another thread may end them. */
void abandon_pushed(Lane *lane) {
    correct_guess(lane, lane->top, NULL);
    lane->frames->guess = lane->frames->last = lane->frames->pair = NULL;
    if (abandon(lane, is_pushed)) NOTICE("never-ended");
    lane->last_ns = 0; /* the next thread's first lap does not reach back to here */
}

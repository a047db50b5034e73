/* NVTX's calls. The few parts of its binary interface that we need are declared here, so that
 * building takes no NVTX headers. The tests use the real ones. */
#include "native.h"

#include <errno.h>
#include <fnmatch.h>
#include <wchar.h>

enum { CALLBACKS_TABLE = 1, CORE_MODULE = 1, CORE2_MODULE = 5 };
enum { ASCII = 1, WIDE = 2, REGISTERED = 3 };
enum { NO_TRACKING = -2 }; /* what push and pop return with no tool, and so with us */

typedef void (*Function)(void);
typedef struct { size_t size; int (*get_table)(int module, Function ***table, unsigned *size); } Callbacks;

typedef struct {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const void *message;
} Attributes;

static Domain default_domain = {.is_wanted = true};
static _Atomic(Domain *) domains;

static const char *narrow(const wchar_t *wide, char buffer[MAX_NAME + 1]) {
    char *out = buffer;
    for (; wide && *wide && out + 4 <= buffer + MAX_NAME; wide++) {
        uint32_t code = *wide & 0x1fffff;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *out++ = more ? 0xff80 >> more | code >> 6 * more : code;
        while (more--) *out++ = 0x80 | (code >> 6 * more & 0x3f);
    }
    *out = 0;
    return buffer;
}

/* ---- Which ranges to take ---- */

/* A pattern is NAME or DOMAIN:NAME, and only the second reaches into a library's domain. With no
 * name, whether any could match. Each pattern ends with a newline. */
static bool is_asked_for(const Domain *domain, const char *name) {
    size_t prefix = domain == &default_domain ? 0 : strlen(domain->name);
    char pattern[4 * MAX_NAME];
    for (const char *line = options.patterns, *end; (end = strchr(line, '\n')); line = end + 1) {
        snprintf(pattern, sizeof pattern, "%.*s", (int)(end - line), line);
        bool names_domain = prefix && !strncmp(pattern, domain->name, prefix) && pattern[prefix] == ':';
        if (names_domain && (!name || !fnmatch(pattern + prefix + 1, name, FNM_NOESCAPE))) return true;
        if (!domain->is_library && (!name || !fnmatch(pattern, name, FNM_NOESCAPE))) return true;
    }
    return false;
}

static bool is_taken(Lane *lane, const Domain *domain, const Name *name) {
    if (lane->top->nvtx_depth >= options.nvtx_depth) return false;
    if (!options.patterns) return true;
    Node *node = find_node(lane, domain, name);
    if (!node) return is_asked_for(domain, name->text);
    if (!node->is_judged) node->is_judged = true, node->is_chosen = is_asked_for(domain, name->text);
    return node->is_chosen;
}

static bool is_library(const char *name) {
    static const char *const patterns[] = {LIBRARY_DOMAINS, NULL};
    for (const char *const *pattern = patterns; *pattern; pattern++)
        if (!fnmatch(*pattern, name, FNM_CASEFOLD)) return true;
    return false;
}

/* ---- Ranges ---- */

static uint64_t begin(const Domain *domain, bool is_started, int type, const void *message) {
    char narrowed[MAX_NAME + 1], buffer[MAX_NAME + 1];
    uint64_t id = 0;
    if (!domain) domain = &default_domain;
    Lane *lane = domain->is_wanted ? take_own_lane() : NULL;
    if (!lane) return 0;
    if (ignores_nvtx) {
        NOTICE("nvtx-ignored");
    } else {
        const char *text = type == ASCII || type == REGISTERED ? message : NULL;
        Name name = read_name(type == WIDE ? narrow(message, narrowed) : text, buffer);
        bool takes = is_taken(lane, domain, &name);
        if (is_started && takes) id = ++lane->last_id;
        if (takes || !is_started) begin_range(lane, domain, id, takes ? &name : NULL);
    }
    give_back(lane);
    return id;
}

static void end(Lane *lane, const Domain *domain, uint64_t id) {
    if (!lane) return;
    if (!ignores_nvtx) end_range(lane, domain, id);
    give_back(lane);
}

static uint64_t begin_with(const Domain *domain, bool is_started, const Attributes *event) {
    if (!event || event->size < sizeof *event) return begin(domain, is_started, 0, NULL);
    return begin(domain, is_started, event->message_type, event->message);
}

static uint64_t start_in(const Domain *domain, const Attributes *event) { return begin_with(domain, true, event); }
static uint64_t start(const Attributes *event) { return start_in(NULL, event); }
static uint64_t start_ascii(const char *text) { return begin(NULL, true, ASCII, text); }
static uint64_t start_wide(const wchar_t *text) { return begin(NULL, true, WIDE, text); }
static void finish(uint64_t id) { end(id ? take_lane_of(id) : NULL, NULL, id); }
static void finish_in(const Domain *domain, uint64_t id) { (void)domain, finish(id); }

static int push_in(const Domain *domain, const Attributes *event) { return begin_with(domain, false, event), NO_TRACKING; }
static int push(const Attributes *event) { return push_in(NULL, event); }
static int push_ascii(const char *text) { return begin(NULL, false, ASCII, text), NO_TRACKING; }
static int push_wide(const wchar_t *text) { return begin(NULL, false, WIDE, text), NO_TRACKING; }

static int pop_in(const Domain *domain) {
    if (!domain) domain = &default_domain;
    if (domain->is_wanted) end(take_own_lane(), domain, 0);
    return NO_TRACKING;
}

static int pop(void) { return pop_in(NULL); }

/* ---- Handles, which last as long as the process ---- */

static char *register_ascii(const Domain *domain, const char *text) {
    int errno_before = errno;
    char *handle = strndup(text ? text : "", MAX_NAME);
    (void)domain, errno = errno_before;
    return handle;
}

static char *register_wide(const Domain *domain, const wchar_t *text) {
    char buffer[MAX_NAME + 1];
    return register_ascii(domain, narrow(text, buffer));
}

/* One name gives one handle, since one module may pop what another has pushed. */
static Domain *create_ascii(const char *name) {
    if (!name) return &default_domain;
    int errno_before = errno;
    Domain *first = domains, *found, *made = malloc(sizeof *made + strlen(name) + 1);
    if (made) {
        made->is_library = is_library(strcpy(made->name, name));
        made->is_wanted = options.patterns ? is_asked_for(made, NULL) : !made->is_library;
    }
    do {
        for (found = first; found && strcmp(found->name, name);) found = found->next;
    } while (!found && made && (made->next = first, !atomic_compare_exchange_weak(&domains, &first, made)));
    if (found) free(made);
    errno = errno_before;
    return found ? found : made;
}

static Domain *create_wide(const wchar_t *name) {
    char buffer[MAX_NAME + 1];
    return create_ascii(narrow(name, buffer));
}

/* Each module that holds a copy of NVTX calls this once. */
EXPORT int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t id)) {
#define HOOK(module, slot, function) {module##_MODULE, slot, (Function)function}
    static const struct { int module; unsigned slot; Function function; } hooks[] = {
        HOOK(CORE, 4, start),            HOOK(CORE, 5, start_ascii),     HOOK(CORE, 6, start_wide),
        HOOK(CORE, 7, finish),           HOOK(CORE, 8, push),            HOOK(CORE, 9, push_ascii),
        HOOK(CORE, 10, push_wide),       HOOK(CORE, 11, pop),            HOOK(CORE2, 2, start_in),
        HOOK(CORE2, 3, finish_in),       HOOK(CORE2, 4, push_in),        HOOK(CORE2, 5, pop_in),
        HOOK(CORE2, 10, register_ascii), HOOK(CORE2, 11, register_wide), HOOK(CORE2, 12, create_ascii),
        HOOK(CORE2, 13, create_wide),
    };
    const Callbacks *callbacks = get_export_table(CALLBACKS_TABLE);
    if (!options.session || !options.nvtx_depth || !callbacks) return 0;
    for (size_t i = 0; i < sizeof hooks / sizeof *hooks; i++) {
        Function **table;
        unsigned size;
        if (callbacks->get_table(hooks[i].module, &table, &size) && hooks[i].slot < size && table[hooks[i].slot])
            *table[hooks[i].slot] = hooks[i].function;
    }
    return 1;
}

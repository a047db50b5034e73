/* From names to the numbers of places. */
#include "native.h"

/* The agent keeps the whole path of each place, so ranges that are never popped need a limit. */
enum { MAX_DEPTH = 128, MAX_NODES = 4 * MAX_PLACES, FIRST_BUCKETS = 256 };

static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

Name read_name(const char *text, char buffer[MAX_NAME + 1]) {
    Name name = {buffer, 0, 0};
    if (!text || !*text) text = "(unnamed)";
    for (bool folds = options.folds_numbers; *text && name.length < MAX_NAME; text++) {
        char letter = *text;
        if (folds && is_digit(letter)) {
            if (is_digit(text[1])) continue;
            letter = '#';
        }
        buffer[name.length++] = letter;
        name.hash = name.hash * 33 + (unsigned char)letter;
    }
    buffer[name.length] = 0;
    return name;
}

static Node **bucket(const Lane *lane, const void *scope, const Name *name) {
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t mixed = ((uintptr_t)scope * golden ^ name->hash) * golden;
    return &lane->buckets[mixed >> 32 & (lane->bucket_count - 1)];
}

static void insert(Lane *lane, Node *node) {
    Node **first = bucket(lane, node->scope, &node->name);
    node->chain = *first, *first = node;
}

static bool grow(Lane *lane) {
    size_t old_count = lane->bucket_count, count = old_count ? 2 * old_count : FIRST_BUCKETS;
    Node **old = lane->buckets, **buckets = calloc(count, sizeof *buckets);
    if (!buckets) return false;
    lane->buckets = buckets, lane->bucket_count = count;
    for (size_t i = 0; i < old_count; i++)
        for (Node *node = old[i], *next; node; node = next) next = node->chain, insert(lane, node);
    free(old);
    return true;
}

static bool is_same(const Name *one, const Name *other) {
    return one->hash == other->hash && one->length == other->length &&
           !memcmp(one->text, other->text, one->length);
}

/* Adds it if it is new. NULL if there is no room. */
Node *find_node(Lane *lane, const void *scope, const Name *name) {
    Node *node = lane->buckets ? *bucket(lane, scope, name) : NULL;
    for (; node; node = node->chain)
        if (node->scope == scope && is_same(&node->name, name)) return node;
    if (lane->nodes < MAX_NODES && (lane->nodes < lane->bucket_count || grow(lane)))
        node = calloc(1, sizeof *node + name->length + 1);
    if (!node) {
        NOTICE("too-many-regions");
        return NULL;
    }
    node->scope = scope, node->name = *name;
    node->name.text = memcpy(node + 1, name->text, name->length);
    lane->nodes++;
    insert(lane, node);
    return node;
}

/* `node` was found in the scope of `parent`. */
Node *place_of(Lane *lane, Node *parent, Node *node) {
    if (node->place) return node->place;
    for (Node *outer = parent; outer->parent; outer = outer->parent) /* recursion reuses a place */
        if (is_same(&outer->name, &node->name)) return node->place = outer;
    if (lane->places == MAX_PLACES || parent->depth == MAX_DEPTH) {
        NOTICE("too-many-regions");
        return node->place = parent;
    }
    /* The agent must never meet a place that has no name. */
    if (!note_place(lane, parent, node->name.text)) return node->place = parent;
    node->parent = parent, node->depth = parent->depth + 1, node->number = lane->places++;
    return node->place = node;
}

/* The JSON lines that a thread appends to the session's notes. */
#include "native.h"

#include <fcntl.h>
#include <sys/resource.h>

typedef struct { FILE *file; char *text; size_t length; } Note;

/* Past `ulimit -f`, a write would kill the application with SIGXFSZ. */
bool may_grow_to(uint64_t file_bytes) {
    struct rlimit limit;
    return !getrlimit(RLIMIT_FSIZE, &limit) && file_bytes <= limit.rlim_cur;
}

/* Of the UTF-8 character that starts here, or 0 if none does. */
static int character_bytes(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80) return 1;
    if (*text < 0xc0 || *text > 0xf4) return 0;
    int bytes = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    uint32_t code = *text & 0x7f >> bytes;
    for (int i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    return code < least[bytes] || code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? 0 : bytes;
}

static void put_string(FILE *file, const char *string) {
    fputc('"', file);
    for (const unsigned char *text = (const unsigned char *)string; *text;) {
        int bytes = character_bytes(text);
        if (!bytes) fprintf(file, "\\\\x%02x", *text++);
        else if (*text < ' ' || *text == '"' || *text == '\\') fprintf(file, "\\u%04x", *text++);
        else fwrite(text, 1, bytes, file), text += bytes;
    }
    fputc('"', file);
}

static bool begin(Note *note, const Lane *lane) {
    if (!(note->file = open_memstream(&note->text, &note->length))) return false;
    fputc('{', note->file);
    if (lane) fprintf(note->file, "\"lane\": \"%s\", ", lane->name);
    return true;
}

/* One appended write, so that the lines of several processes never mix. The file is opened each
 * time, because an application may close descriptors that are not its own. */
static bool append(Note *note) {
    char *path;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    fputs("}\n", note->file);
    bool is_written = false, is_whole = !ferror(note->file);
    if (!fclose(note->file) && is_whole && asprintf(&path, "%s/" NOTES_FILE, options.session) > 0) {
        int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        if (file >= 0) {
            is_written = may_grow_to(lseek(file, 0, SEEK_END) + note->length) &&
                         write(file, note->text, note->length) == (ssize_t)note->length;
            close(file);
        }
        free(path);
    }
    free(note->text);
    pthread_setcancelstate(cancel_state, NULL);
    return is_written;
}

bool note_lane(const Lane *lane) {
    static const char *const variables[] = {LANE_VARIABLES, NULL};
    const char *comma = "", *value;
    Note note;
    if (!begin(&note, lane)) return false;
    fprintf(note.file, "\"version\": %d, \"pid\": %d, \"env\": {", VERSION, (int)getpid());
    for (const char *const *variable = variables; *variable; variable++) {
        if (!(value = getenv(*variable))) continue;
        fprintf(note.file, "%s\"%s\": ", comma, *variable);
        put_string(note.file, value);
        comma = ", ";
    }
    fputc('}', note.file);
    return append(&note);
}

bool note_place(const Lane *lane, const Node *parent, const char *name) {
    Note note;
    if (!begin(&note, lane)) return false;
    fprintf(note.file, "\"place\": %u, \"parent\": %u, \"name\": ", lane->places, parent->number);
    put_string(note.file, name);
    return append(&note);
}

void note_gpu(const Lane *lane, const char *address) {
    Note note;
    if (!begin(&note, lane)) return;
    fputs("\"gpus\": [", note.file);
    put_string(note.file, address);
    fputc(']', note.file);
    append(&note);
}

void note_notice(const Lane *lane, const char *what) {
    Note note;
    if (!begin(&note, lane)) return;
    fprintf(note.file, "\"notice\": \"%s\"", what);
    append(&note);
}

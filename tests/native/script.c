/* Makes the calls that its arguments name, such as `push=a pop`, and exits with 42 if none of them
 * changed errno. `[N ... ]` repeats, `{N ... }` runs N threads and `( ... )` a forked child. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <dvfs.h>
#include <locale.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

static nvtxRangeId_t ids[10];
static void *driver;
static __thread nvtxDomainHandle_t domain;
static __thread int round_number;

static nvtxEventAttributes_t *event(nvtxMessageType_t type, const void *message) {
    static __thread nvtxEventAttributes_t made = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    made.messageType = type, made.message.ascii = message;
    return &made;
}

static void call(const char *word) {
    char text[4096], symbol[64];
    wchar_t wide[4096];
    snprintf(text, sizeof text, strchr(word, '=') ? strchr(word, '=') + 1 : "", round_number);
    mbstowcs(wide, text, 4096);
    int number = atoi(text);
    nvtxRangeId_t *id = &ids[text[0] % 10];
#define IS(verb) (strcspn(word, "=") == strlen(verb) && !strncmp(word, verb, strlen(verb)))
    errno = EDOM;
    if (IS("push")) nvtxRangePushA(text);
    else if (IS("pushw")) nvtxRangePushW(wide);
    else if (IS("pushex")) nvtxRangePushEx(event(NVTX_MESSAGE_TYPE_UNICODE, wide));
    else if (IS("pushnull")) nvtxRangePushA(NULL);
    else if (IS("pop")) nvtxRangePop();
    else if (IS("start")) *id = nvtxRangeStartA(text);
    else if (IS("startw")) *id = nvtxRangeStartW(wide);
    else if (IS("startex")) *id = nvtxRangeStartEx(event(NVTX_MESSAGE_TYPE_ASCII, text));
    else if (IS("stop")) nvtxRangeEnd(*id);
    else if (IS("domain")) domain = nvtxDomainCreateA(text);
    else if (IS("domainw")) domain = nvtxDomainCreateW(wide);
    else if (IS("dpush")) nvtxDomainRangePushEx(domain, event(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(domain, text)));
    else if (IS("dpushw")) nvtxDomainRangePushEx(domain, event(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringW(domain, wide)));
    else if (IS("dpop")) nvtxDomainRangePop(domain);
    else if (IS("dstart")) *id = nvtxDomainRangeStartEx(domain, event(NVTX_MESSAGE_TYPE_ASCII, text));
    else if (IS("dstop")) nvtxDomainRangeEnd(domain, *id);
    else if (IS("begin")) dvfs_begin(text);
    else if (IS("end")) dvfs_end();
    else if (IS("lap")) dvfs_lap(*text ? text : NULL);
    else {
        if (IS("ms")) usleep(1000 * number);
        else if (IS("touch")) fclose(fopen(text, "w"));
        else if (IS("until")) for (int i = 0; i < 60000 && access(text, F_OK); i++) usleep(1000);
        else if (IS("load")) driver = dlopen(text, RTLD_NOW);
        else {
            snprintf(symbol, sizeof symbol, "fake_%.*s", (int)strcspn(word, "="), word);
            ((void (*)(int))dlsym(driver, symbol))(number);
        }
        return;
    }
    if (errno != EDOM) fprintf(stderr, "%s changed errno\n", word), exit(1);
}

static char **after(char **words) {
    for (int depth = 1; depth; words++) depth += !!strchr("[{(", **words) - !!strchr("]})", **words);
    return words;
}

static void *run(void *first) {
    for (char **words = first; *words && !strchr("]})", **words);) {
        char *word = *words++;
        int count = atoi(word + 1), status;
        pthread_t threads[64];
        if (*word == '[') {
            for (int i = 0; i < count; i++) round_number = i, run(words);
        } else if (*word == '{') {
            for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, words);
            for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
        } else if (*word == '(') {
            if (!fork()) run(words), exit(0);
            if (wait(&status) < 0 || status) exit(2);
        } else {
            call(word);
            continue;
        }
        words = after(words);
    }
    return NULL;
}

int main(int count, char **words) {
    setlocale(LC_ALL, "C.UTF-8");
    /* NVTX's own search for a tool changes errno when it finds none. */
    if (!getenv("NVTX_INJECTION64_PATH") || !getenv("DVFS_SESSION")) nvtxInitialize(NULL);
    run(words + 1);
    return 42;
}

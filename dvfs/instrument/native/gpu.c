/* Wait for the GPU by the rule of `Lane._wait`, through a driver that the application has loaded.
 *
 * Nothing here loads a driver, starts one or creates a context. No call can ask whether some
 * non-blocking stream is being captured, and a device-wide wait would invalidate that capture. So
 * the wait is for the legacy default stream, which takes in every blocking stream, and whose
 * captures can be asked about.
 */
#include "native.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>

enum { CAPTURE_MODE_RELAXED = 2, ERROR_CAPTURE_IMPLICIT = 906 }; /* the same in CUDA and HIP */
enum { CUDA_NO_CONTEXT = 201 };
enum { LOOK_EVERY_NS = 100000, LOOK_SHARE = 50 }; /* a driver takes far longer to start */

static atomic_bool has_context, lacked_context, is_off_limits;

/* The loader's lock would stay locked in a child that was forked while a thread looks. */
static pthread_rwlock_t looking = PTHREAD_RWLOCK_INITIALIZER;
void pause_looking(void) { pthread_rwlock_wrlock(&looking); }
void resume_looking(void) { pthread_rwlock_unlock(&looking); }

/* A context does not survive fork, and at exit the driver may be torn down before a range ends. */
static void leave_gpu(void) { is_off_limits = true; }

void leave_gpu_to_parent(void) {
    looking = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    is_off_limits = has_context;
}

/* As with JAX, whose own threads launch the work. */
bool missed_gpu(void) { return lacked_context && !has_context; }

typedef struct { Gpu *gpu; bool has_begun; char *cuda, *hip, *torch; } Search;

static int see_library(struct dl_phdr_info *library, size_t size, void *data) {
    Search *search = data;
    (void)size;
    if (!search->has_begun && library->dlpi_adds == search->gpu->libraries_seen) return 1;
    search->has_begun = true, search->gpu->libraries_seen = library->dlpi_adds;
    const char *name = basename(library->dlpi_name);
#define IS(start) !strncmp(name, start, sizeof start - 1)
    char **path = IS("libcuda.so") ? &search->cuda : IS("libamdhip64") ? &search->hip
                : IS("libtorch_cuda.so") || IS("libtorch_hip.so") ? &search->torch : NULL;
    if (path && !*path) *path = strdup(library->dlpi_name);
    search->gpu->is_expected |= path || IS("libcudart");
    return 0;
}

/* The handle is kept, so that the library stays for as long as we may call it. */
static void *hold(char *path) {
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    free(path);
    return library;
}

#define BIND(pointer, symbol) (*(void **)&(pointer) = dlsym(library, symbol))

static void bind_drivers(Gpu *gpu) {
    Search search = {.gpu = gpu};
    Driver cuda = {0}, hip = {0};
    void *library;
    if (pthread_rwlock_tryrdlock(&looking)) return;
    dl_iterate_phdr(see_library, &search);
    resume_looking();
    if ((library = hold(search.cuda)) && BIND(cuda.get_device, "cuCtxGetDevice") &&
        BIND(cuda.get_address, "cuDeviceGetPCIBusId") &&
        BIND(cuda.is_capturing, "cuStreamIsCapturing") &&
        BIND(cuda.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode") &&
        BIND(cuda.wait_for_stream, "cuStreamSynchronize") &&
        BIND(cuda.wait_for_device, "cuCtxSynchronize"))
        gpu->cuda = cuda;
    else if (library) NOTICE("old-driver");
    if ((library = hold(search.hip)) && BIND(hip.get_device, "hipGetDevice") &&
        BIND(hip.get_address, "hipDeviceGetPCIBusId") &&
        BIND(hip.is_capturing, "hipStreamIsCapturing") &&
        BIND(hip.exchange_capture_mode, "hipThreadExchangeStreamCaptureMode") &&
        BIND(hip.wait_for_stream, "hipStreamSynchronize") &&
        BIND(hip.wait_for_device, "hipDeviceSynchronize") &&
        BIND(hip.hip_state, "hipDevicePrimaryCtxGetState") &&
        BIND(hip.hip_peek_error, "hipPeekAtLastError") && BIND(hip.hip_take_error, "hipGetLastError"))
        gpu->hip = hip;
    else if (library) NOTICE("old-driver");
    if ((library = hold(search.torch))) BIND(gpu->torch_stream, "aoti_torch_get_current_cuda_stream");
}

/* Any HIP call starts the runtime, which then reads HIP_VISIBLE_DEVICES before the application has
 * set it. A runtime that has started holds /dev/kfd open. */
static bool holds_kfd(void) {
    DIR *files = opendir("/proc/self/fd");
    bool holds = false;
    char path[PATH_MAX];
    for (struct dirent *file; files && !holds && (file = readdir(files));) {
        ssize_t length = readlinkat(dirfd(files), file->d_name, path, sizeof path);
        holds = length >= 4 && !memcmp(path + length - 4, "/kfd", 4);
    }
    if (files) closedir(files);
    return holds;
}

static void look_for_drivers(Gpu *gpu, uint64_t *at_ns) {
    uint64_t pause_ns = LOOK_EVERY_NS;
    bind_drivers(gpu);
    *at_ns = now_ns();
    if (gpu->hip.get_device && !gpu->hip_has_started) {
        uint64_t start_ns = *at_ns;
        gpu->hip_has_started = holds_kfd(), *at_ns = now_ns();
        pause_ns += LOOK_SHARE * (*at_ns - start_ns);
    }
    gpu->look_at_ns = *at_ns + (pause_ns < 100 * LOOK_EVERY_NS ? pause_ns : 100 * LOOK_EVERY_NS);
}

static const Driver *current_gpu(const Gpu *gpu, int *device) {
    unsigned flags;
    int is_active = 0;
    if (gpu->cuda.get_device) {
        int error = gpu->cuda.get_device(device);
        if (!error) return &gpu->cuda;
        if (error == CUDA_NO_CONTEXT && !lacked_context) lacked_context = true;
    }
    if (gpu->hip_has_started && !gpu->hip.get_device(device))
        gpu->hip.hip_state(*device, &flags, &is_active);
    return is_active ? &gpu->hip : NULL;
}

static bool is_captured(const Driver *driver, void *stream) {
    int status = 0;
    return driver->is_capturing(stream, &status) == ERROR_CAPTURE_IMPLICIT || status;
}

static int drain(const Driver *driver, void *torch_stream) {
    if (options.waits_for_device) return driver->wait_for_device();
    NOTICE("stream-wait");
    /* In any other mode, a wait counts as unsafe during a capture on any stream. */
    int mode = CAPTURE_MODE_RELAXED, error = driver->exchange_capture_mode(&mode);
    if (error) return error;
    error = driver->wait_for_stream(NULL);
    if (!error && torch_stream) error = driver->wait_for_stream(torch_stream);
    driver->exchange_capture_mode(&mode);
    return error;
}

static int wait_in_context(Lane *lane, const Node *place, int kind) {
    Gpu *gpu = &lane->gpu;
    int device;
    const Driver *driver = current_gpu(gpu, &device);
    bool is_own = lane->is_owned && pthread_equal(lane->owner, pthread_self());
    if (!is_own && gpu->driver && (driver != gpu->driver || device != gpu->device)) {
        NOTICE("ended-elsewhere");
        return 0;
    }
    if (!driver) {
        if (!gpu->has_said_none) note_notice(lane, "no-context-yet"), gpu->has_said_none = true;
        return WAITED;
    }
    if (driver != gpu->driver || device != gpu->device) {
        char address[32] = "";
        gpu->driver = driver, gpu->device = device;
        if (!driver->get_address(address, sizeof address - 1, device)) note_gpu(lane, address);
        if (!atomic_exchange(&has_context, true)) atexit(leave_gpu);
    }
    void *torch_stream = NULL;
    if (gpu->torch_stream) gpu->torch_stream(device, &torch_stream);
    if (is_captured(driver, NULL) || (torch_stream && is_captured(driver, torch_stream))) {
        NOTICE("captured");
        return NOT_RECORDED;
    }
    const volatile uint64_t *words = lane->words;
    uint8_t mark = ((const volatile uint8_t *)words)[MARKS_OFFSET + place->number];
    bool changes = mark && mark != gpu->last_mark;
    bool ends_window = kind == ENTER && place->number == words[WAIT_PLACE];
    if (mark) gpu->last_mark = mark;
    if (!changes && !ends_window && words[WAIT_MARKED_ONLY]) return 0;
    if (!drain(driver, torch_stream)) return WAITED;
    NOTICE("wait-failed"); /* the error is sticky: the application meets it at its next call */
    return 0;
}

/* WAITED, 0 or NOT_RECORDED, and the time afterwards. */
int wait_for_gpu(Lane *lane, const Node *place, int kind, uint64_t *at_ns) {
    Gpu *gpu = &lane->gpu;
    *at_ns = now_ns();
    if (is_off_limits) return gpu->driver ? 0 : WAITED;
    if (*at_ns >= gpu->look_at_ns) look_for_drivers(gpu, at_ns);
    if (!gpu->is_expected) return WAITED;
    /* HIP keeps the last error for the application to fetch. It is neither lost nor added to. */
    if (gpu->hip_has_started && gpu->hip.hip_peek_error()) {
        NOTICE("wait-failed");
        return 0;
    }
    int waited = wait_in_context(lane, place, kind);
    if (gpu->hip_has_started) gpu->hip.hip_take_error();
    *at_ns = now_ns();
    return waited;
}

/* libcuda.so.1, or with -DHIP libamdhip64.so.6, on top of the stand-in. Its `fake_` calls are the
 * application's. Captures follow CUDA's rules: a wait that conflicts with one invalidates it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

enum { NOT_STARTED = 3, NO_CONTEXT = 201, FAULT = 700, UNSUPPORTED = 900, IMPLICIT = 906 };
enum { NO_CAPTURE, BLOCKING, NON_BLOCKING, RELAXED = 2, FIRST_BUS = 7 };

void standin_attach(const char *path);
void standin_launch(int gpu, int tag, double top_s, double core, double memory, double top_w);
void standin_synchronize(int gpu);

static int has_started, capture, is_broken, waits, device_waits, invalidated, early_calls;
static __thread int device = -1, mode, last_error;

void fake_use(int index) {
    if (!has_started++) standin_attach(getenv("STANDIN_STATE")), open("kfd", O_CREAT, 0600);
    device = index;
}

/* 0 follows the core clock, and 1 the memory's, as in standin/gpu.py. */
void fake_launch(int tag) { standin_launch(device, tag, 0.03, !tag, tag * 0.9, tag ? 200 : 300); }
void fake_finish(void) { standin_synchronize(device); }
void fake_capture(int kind) { capture = kind; }
void fake_break(void) { is_broken = 1; }
void fake_fail_once(void) { last_error = 1; }

void fake_report(void) {
    printf("{\"waits\": %d, \"device_waits\": %d, \"invalidated\": %d, \"early_calls\": %d, "
           "\"mode\": %d, \"last_error\": %d}\n",
           waits, device_waits, invalidated, early_calls, mode, last_error);
}

#ifdef HIP
#define CALL(cuda, hip, arguments, result) \
    int hip arguments { return early_calls += !has_started, last_error = (result); }
#else
#define CALL(cuda, hip, arguments, result) \
    int cuda arguments { return has_started ? (result) : NOT_STARTED; }
#endif

static int wait_unless(int conflicts, int *count) {
    if (conflicts) return invalidated++, UNSUPPORTED;
    if (is_broken) return FAULT;
    return ++*count, standin_synchronize(device), 0;
}

static int exchange(int *other) {
    int before = mode;
    return mode = *other, *other = before, 0;
}

CALL(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *text, int size, int index),
     (snprintf(text, size, "0000:%02X:00.0", FIRST_BUS + index), 0))
CALL(cuStreamIsCapturing, hipStreamIsCapturing, (void *stream, int *status),
     (*status = stream && capture, !stream && capture == BLOCKING ? IMPLICIT : 0))
CALL(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *other), exchange(other))
CALL(cuStreamSynchronize, hipStreamSynchronize, (void *stream),
     wait_unless(capture == BLOCKING || (capture && (stream || mode != RELAXED)), &waits))
CALL(cuCtxSynchronize, hipDeviceSynchronize, (void), wait_unless(capture, &device_waits))

#ifdef HIP
CALL(, hipGetDevice, (int *index), (*index = device < 0 ? 0 : device, 0))
CALL(, hipDevicePrimaryCtxGetState, (int index, unsigned *flags, int *active), (*active = index == device, 0))
int hipPeekAtLastError(void) { return early_calls += !has_started, last_error; }
int hipGetLastError(void) {
    int error = hipPeekAtLastError();
    return last_error = 0, error;
}
#else
CALL(cuCtxGetDevice, , (int *index), (*index = device) < 0 ? NO_CONTEXT : 0)
#endif

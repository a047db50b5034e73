// As much of CUDA as the workloads use. Blocks run one after another. The threads of a block are
// coroutines that take turns, and change over at each barrier.
#include <math.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__ static
#define __shared__ static

struct float2 { float x, y; };
struct float3 { float x, y, z; };
struct float4 { float x, y, z, w; };

static struct { unsigned x; } threadIdx, blockIdx;

#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
template <class T> T atomicExch(T* at, T value) { T old = *at; *at = value; return old; }
template <class T> T atomicAdd(T* at, T value) { return atomicExch(at, *at + value); }
template <class T> T atomicMin(T* at, T value) { return atomicExch(at, value < *at ? value : *at); }

namespace emulated {
constexpr int MAX_THREADS = 1024, STACK_BYTES = 32768;
static struct { ucontext_t context; bool is_waiting; char stack[STACK_BYTES]; } threads[MAX_THREADS];
static ucontext_t scheduler;
static void (*body)();
static void** arguments;

// One coroutine runs threads to their ends until one of them waits: changing over is slow.
static unsigned started, block_threads;
static void run_threads() {
    while (started < block_threads) { threadIdx.x = started++; body(); }
}

static void run_block() {
    static ucontext_t fresh;
    for (started = 0; started < block_threads;) {
        getcontext(&fresh);
        fresh.uc_stack = {threads[started].stack, 0, STACK_BYTES}, fresh.uc_link = &scheduler;
        makecontext(&fresh, run_threads, 0);
        swapcontext(&scheduler, &fresh);
    }
    for (bool any = true; any;) {
        any = false;
        for (unsigned i = 0; i < block_threads; i++) {
            if (!threads[i].is_waiting) continue;
            any = true, threads[i].is_waiting = false, threadIdx.x = i;
            swapcontext(&scheduler, &threads[i].context);
        }
    }
}

template <class... Types, size_t... Index>
void call(void (*kernel)(Types...), std::index_sequence<Index...>) {
    kernel(*(Types*)arguments[Index]...);
}
template <class... Types> void call(void (*kernel)(Types...)) {
    call(kernel, std::index_sequence_for<Types...>());
}

// A letter for each type of argument, and a capital for a pointer to it.
template <class T> constexpr char code = 'f';  // float and its vectors
template <> constexpr char code<double> = 'd';
template <> constexpr char code<int> = 'i';
template <> constexpr char code<long long> = 'l';
template <> constexpr char code<unsigned long long> = 'u';
template <class T> constexpr char code<T*> = code<std::remove_const_t<T>> - 'a' + 'A';
template <class... Types> const char* signature(void (*)(Types...)) {
    static const char codes[] = {code<Types>..., 0};
    return codes;
}
}

static void __syncthreads() {
    auto& thread = emulated::threads[threadIdx.x];
    thread.is_waiting = true;
    swapcontext(&thread.context, &emulated::scheduler);
}

static double __shfl_down_sync(unsigned, double value, int step) {
    static double offered[emulated::MAX_THREADS];
    offered[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x % 32 + step < 32) value = offered[threadIdx.x + step];
    __syncthreads();
    return value;
}

#define ENTRY(name)                                                                     \
    const char* signature_##name = emulated::signature(name);                           \
    extern "C" void launch_##name(unsigned blocks, unsigned threads, void** arguments) { \
        emulated::arguments = arguments, emulated::block_threads = threads;             \
        emulated::body = [] { emulated::call(name); };                                  \
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) emulated::run_block();  \
    }

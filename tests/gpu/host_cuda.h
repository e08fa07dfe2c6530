// Just enough of CUDA to run a kernel's unchanged source on the host.
//
// Each thread of a block is a fibre, which runs until it must wait at a barrier or a shuffle. They
// take their turns forwards or backwards, and a missing barrier makes the two give other results.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
using std::min;

static struct {
    unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

namespace host {

struct Barrier {
    unsigned waiting = 0, round = 0;
};

struct Fibre {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(1 << 15);
    const Barrier* barrier = nullptr;
    unsigned round = 0;
    bool done = false;
};

static ucontext_t scheduler;
static std::vector<Fibre> fibres;
static std::function<void()> body;
static Barrier block, warps[32];

inline void wait(Barrier& barrier, unsigned count) {
    Fibre& own = fibres[threadIdx.x];
    own.barrier = &barrier, own.round = barrier.round;
    if (++barrier.waiting == count) barrier.waiting = 0, ++barrier.round;
    swapcontext(&own.context, &scheduler);
}

// Returns false if threads are left waiting for ever. A warp runs as far ahead as it can.
inline bool run_block(bool backwards) {
    for (Fibre& fibre : fibres) {
        getcontext(&fibre.context);
        fibre.context.uc_stack = {fibre.stack.data(), 0, fibre.stack.size()};
        fibre.context.uc_link = &scheduler, fibre.barrier = nullptr, fibre.done = false;
        makecontext(&fibre.context, [] { body(), fibres[threadIdx.x].done = true; }, 0);
    }
    for (unsigned turn = 0; turn < blockDim.x; ++turn) {
        threadIdx.x = backwards ? blockDim.x - 1 - turn : turn;
        Fibre& fibre = fibres[threadIdx.x];
        if (fibre.done || (fibre.barrier && fibre.barrier->round == fibre.round)) continue;
        const unsigned block_round = block.round, warp_round = warps[threadIdx.x / 32].round;
        swapcontext(&scheduler, &fibre.context);
        if (warps[threadIdx.x / 32].round != warp_round) turn = turn / 32 * 32 - 1;
        if (block.round != block_round) turn = -1;
    }
    return std::all_of(fibres.begin(), fibres.end(), [](Fibre& fibre) { return fibre.done; });
}

// As on a GPU, an argument is just its bytes.
template <class T>
T argument(const long long& bytes) {
    static_assert(sizeof(T) == sizeof bytes);
    T value;
    return std::memcpy(&value, &bytes, sizeof bytes), value;
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), const long long* arguments, std::index_sequence<I...>) {
    kernel(argument<T>(arguments[I])...);
}

template <class... T>
bool launch(void (*kernel)(T...), const unsigned* shape, const long long* arguments,
            unsigned n_arguments, bool backwards) {
    if (n_arguments != sizeof...(T)) return false;
    gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    fibres.resize(blockDim.x);
    body = [=] { call(kernel, arguments, std::index_sequence_for<T...>()); };
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
            if (!run_block(backwards)) return false;
    return true;
}

}  // namespace host

inline void __syncthreads() { host::wait(host::block, blockDim.x); }

// These two alternate between two slots, so that a thread which runs ahead overwrites nothing.
inline int __syncthreads_or(int vote) {
    static int votes[2][1024];
    int* own = votes[host::block.round % 2];
    own[threadIdx.x] = vote;
    __syncthreads();
    return std::any_of(own, own + blockDim.x, [](int one) { return one; });
}

inline double __shfl_sync(unsigned, double value, int lane) {
    static double values[2][1024];
    host::Barrier& warp = host::warps[threadIdx.x / 32];
    double* own = values[warp.round % 2];
    own[threadIdx.x] = value;
    host::wait(warp, 32);
    return own[threadIdx.x / 32 * 32 + lane];
}

inline double __shfl_xor_sync(unsigned mask, double value, int distance) {
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance);
}

// Runs a kernel's threads as fibers, one block at a time. A warp runs alone until it reaches a barrier, and
// the order of warps and blocks alternates between launches, so a missing barrier gives a wrong result.
#undef _FORTIFY_SOURCE // which forbids _longjmp to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <memory>

#include "cuda_runtime.h"
#include "threads.h"

namespace {

constexpr unsigned WARP_SIZE = 32;
constexpr size_t STACK_BYTES = 33 << 10; // not a power of two, which would map every stack to one cache set

enum class fiber_state { READY, AT_EXCHANGE, AT_BARRIER, FINISHED };

struct async_copy {
    void *shared;
    const void *global;
    int byte_count;
};

struct fiber {
    jmp_buf context;
    std::unique_ptr<char[]> stack;
    fiber_state state;
    unsigned exchange_count;
    std::vector<async_copy> pending_copies;
};

fiber fibers[MAX_BLOCK_THREADS];
jmp_buf scheduler_context;
const std::function<void()> *current_function;
lane_value exchanged_values[2][WARP_SIZE]; // a lane may write the next value while others still read this one
float4 shared_memory[MAX_SHARED_BYTES / sizeof(float4) + 1];

void require(bool condition, const char *message) {
    if (condition)
        return;
    fprintf(stderr, "CUDA emulation: %s\n", message);
    abort();
}

void suspend_fiber(fiber_state state) {
    fibers[threadIdx.x].state = state;
    if (_setjmp(fibers[threadIdx.x].context) == 0)
        _longjmp(scheduler_context, 1);
}

[[noreturn]] void run_fiber() {
    for (;;) {
        (*current_function)();
        suspend_fiber(fiber_state::FINISHED);
    }
}

// _setjmp switches without a system call, so ucontext only starts a fiber.
[[gnu::noinline]] void resume_fiber(unsigned index) {
    threadIdx.x = index;
    fiber &f = fibers[index];
    if (_setjmp(scheduler_context) != 0)
        return;
    if (f.stack)
        _longjmp(f.context, 1);
    f.stack = std::make_unique_for_overwrite<char[]>(STACK_BYTES);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {f.stack.get(), 0, STACK_BYTES};
    makecontext(&start, run_fiber, 0);
    setcontext(&start);
}

// Returns whether any lane waits at a barrier.
bool run_warp(unsigned first_thread) {
    for (;;) {
        unsigned state_counts[4] = {};
        for (unsigned i = first_thread; i < first_thread + WARP_SIZE; i++) {
            if (fibers[i].state != fiber_state::FINISHED)
                resume_fiber(i);
            state_counts[int(fibers[i].state)]++;
        }
        const unsigned exchanging_count = state_counts[int(fiber_state::AT_EXCHANGE)];
        if (exchanging_count == 0)
            return state_counts[int(fiber_state::AT_BARRIER)] > 0;
        require(exchanging_count == WARP_SIZE, "only some lanes of a warp reached a shuffle");
    }
}

void run_block(size_t shared_bytes, bool is_reversed) {
    char *const shared_end = reinterpret_cast<char *>(shared_memory) + shared_bytes;
    memset(shared_memory, POISON_BYTE, shared_bytes);
    *shared_end = 0;
    for (unsigned i = 0; i < blockDim.x; i++) {
        fibers[i].state = fiber_state::READY;
        fibers[i].exchange_count = 0;
        fibers[i].pending_copies.clear();
    }
    for (bool is_at_barrier = true; is_at_barrier;) {
        is_at_barrier = false;
        for (unsigned i = 0; i < blockDim.x; i += WARP_SIZE)
            is_at_barrier |= run_warp(is_reversed ? blockDim.x - WARP_SIZE - i : i);
    }
    require(*shared_end == 0, "a kernel wrote past its dynamic shared memory");
}

uint32_t get_element(const uint32_t *words, unsigned index) {
    return words[index / 2] >> index % 2 * 16 & 0xffff;
}

const lane_value *exchange_rows(const void *shared_row) {
    const uint4 row = *static_cast<const uint4 *>(shared_row);
    return exchange_in_warp({row.x, row.y, row.z, row.w});
}

} // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread_function) {
    static bool is_reversed = false;
    is_reversed = !is_reversed;
    current_function = &thread_function;
    gridDim = grid;
    blockDim = block;
    threadIdx = {0, 0, 0};
    const unsigned block_count = grid.x * grid.y * grid.z;
    for (unsigned i = 0; i < block_count; i++) {
        const unsigned index = is_reversed ? block_count - 1 - i : i;
        blockIdx = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y};
        run_block(shared_bytes, is_reversed);
    }
}

void __syncthreads() { suspend_fiber(fiber_state::AT_BARRIER); }

const lane_value *exchange_in_warp(const lane_value &value) {
    lane_value *const values = exchanged_values[fibers[threadIdx.x].exchange_count++ % 2];
    values[threadIdx.x % WARP_SIZE] = value;
    suspend_fiber(fiber_state::AT_EXCHANGE);
    return values;
}

float4 *get_dynamic_shared_memory() { return shared_memory; }

void copy_async(void *shared, const void *global, int byte_count) {
    require((uintptr_t(shared) | uintptr_t(global)) % 16 == 0, "cp.async has a misaligned address");
    memset(shared, POISON_BYTE, 16);
    fibers[threadIdx.x].pending_copies.push_back({shared, global, byte_count});
}

void wait_for_async_copies() {
    for (const async_copy &copy : fibers[threadIdx.x].pending_copies)
        memcpy(memset(copy.shared, 0, 16), copy.global, size_t(copy.byte_count));
    fibers[threadIdx.x].pending_copies.clear();
}

// The fragment layouts are those of the PTX ISA's sections on ldmatrix and mma.m16n8k16.
uint4 load_matrices(const void *shared_row) {
    const unsigned lane = threadIdx.x % WARP_SIZE;
    const lane_value *const rows = exchange_rows(shared_row);
    const auto load = [&](unsigned matrix) { return rows[8 * matrix + lane / 4].words[lane % 4]; };
    return {load(0), load(1), load(2), load(3)};
}

uint4 load_transposed_matrices(const void *shared_row) {
    const unsigned lane = threadIdx.x % WARP_SIZE;
    const lane_value *const rows = exchange_rows(shared_row);
    const auto load = [&](unsigned matrix) {
        const lane_value *const pair = rows + 8 * matrix + lane % 4 * 2;
        return get_element(pair[0].words, lane / 4) | get_element(pair[1].words, lane / 4) << 16;
    };
    return {load(0), load(1), load(2), load(3)};
}

void multiply_fragments(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
    const unsigned lane = threadIdx.x % WARP_SIZE;
    const lane_value *const lanes = exchange_in_warp({a.x, a.y, a.z, a.w, b0, b1});
    const auto get_value = [&](unsigned row, unsigned word, unsigned k) {
        return __uint_as_float(get_element(&lanes[4 * row + k % 8 / 2].words[word], k % 2) << 16);
    };
    for (unsigned i = 0; i < 4; i++)
        for (unsigned k = 0; k < 16; k++)
            c[i] += get_value(lane / 4, i / 2 + k / 8 * 2, k) * get_value(lane % 4 * 2 + i % 2, 4 + k / 8, k);
}

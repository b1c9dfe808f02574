#include "ptx/run/host.h"

#include "ptx/run/heap.h"
#include "ptx/run/print.h"
#include "ptx/run/runner.h"

#include <fenv.h>
#include <math.h>
#include <string.h>
#include <time.h>

static u64 nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

u64 host_clock(void)
{
    return nanoseconds(CLOCK_MONOTONIC);
}

static u64 wall_time(void)
{
    return nanoseconds(CLOCK_REALTIME);
}

static _Noreturn void fault(struct block *block, enum fault fault)
{
    static const struct {
        CUresult result;
        const char *cause;
    } faults[] = {
        [FAULT_STOPPED] = {CUDA_ERROR_LAUNCH_FAILED, "it was stopped"},
        [FAULT_TRAP] = {CUDA_ERROR_LAUNCH_FAILED, "it executed a trap"},
        [FAULT_MISALIGNED] = {CUDA_ERROR_MISALIGNED_ADDRESS,
                              "it used an address that is not a multiple of the access's size"},
        [FAULT_STACK] = {CUDA_ERROR_LAUNCH_FAILED, "its stack overflowed. Raise cudaLimitStackSize"},
        [FAULT_BAD_CALL] = {CUDA_ERROR_INVALID_PC, "it called a pointer that is no function of its module"},
    };
    runner_fail((struct runner *)block, faults[fault].result, faults[fault].cause);
}

/* The volatile accesses keep the arithmetic between the two changes of mode. */
static f64 directed(enum directed operation, enum rounding rounding, f64 a, f64 b, f64 c)
{
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    volatile f64 value = a;
    fesetround(modes[rounding]);
    if (operation == DIRECTED_FMA)
        value = fma(value, b, c);
    else if (operation == DIRECTED_SQRT)
        value = sqrt(value);
    else
        value = operation == DIRECTED_DIV ? value / b : value * b;
    fesetround(FE_TONEAREST);
    return value;
}

/* __assertfail(message, file, line, function, size of a character), in the words that a GPU uses. */
static void assertion(struct block *block, u8 *const *arguments)
{
    const char *message = *(char **)arguments[0];
    const char *file = *(char **)arguments[1];
    const char *function = *(char **)arguments[3];
    const u32 *tid = block->caller->tid;
    char line[4096]; /* format it first: a bad pointer must not fault while stderr is locked */
    (void)snprintf(line, sizeof line, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.", file,
                   *(u32 *)arguments[2], function, block->ctaid[0], block->ctaid[1], block->ctaid[2], tid[0], tid[1],
                   tid[2], message);
    (void)fprintf(stderr, "%s\n", line);
    runner_fail((struct runner *)block, CUDA_ERROR_ASSERT, "an assertion did not hold");
}

/* cudaGraphSetConditional(handle, value). The driver makes each handle the address of its condition. */
static void set_condition(struct block *block, u8 *const *arguments)
{
    (void)block;
    **(u32 **)arguments[0] = *(u32 *)arguments[1];
}

static void texture(struct block *block, struct texture_access *access)
{
    struct runner *runner = (struct runner *)block;
    const struct ptx_launch *launch = runner->run->launch;
    const char *cause = "it used a texture or a surface, and there are none";
    CUresult result = launch->texture ? launch->texture(access, &cause) : CUDA_ERROR_ILLEGAL_ADDRESS;
    if (result != CUDA_SUCCESS)
        runner_fail(runner, result, cause);
}

const struct host host_functions = {
    .fault = fault,
    .clock = host_clock,
    .time = wall_time,
    .directed = directed,
    .texture = texture,
    .print = host_print,
    .assertion = assertion,
    .allocate = heap_allocate,
    .release = heap_free,
    .set_condition = set_condition,
};

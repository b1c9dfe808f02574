#include "ptx/run/runner.h"

#include "ptx/common/job.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SIGNAL_STACK_BYTES = 128 * 1024, LOCAL_GUARD_BYTES = 1 << 20, PAGE_BYTES = 64 * 1024 };

/* Frames here also hold registers and are larger than a GPU's, so recursion gets a multiple of the stack limit. */
enum { DEFAULT_STACK_BYTES = 1024, STACK_FACTOR = 16, MAX_STACK_BYTES = 2 << 20 };

enum { ESCAPE_FAILURE = 1, ESCAPE_SIGNAL };

static const int fault_signals[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier_actions[2];
static pthread_key_t runner_key;

void runner_fail(struct runner *runner, CUresult result, const char *cause)
{
    runner->result = ptx_error_set(&runner->cause, result, "%s", cause);
    siglongjmp(runner->escape, ESCAPE_FAILURE);
}

static void on_fault(int signal, siginfo_t *info, void *context)
{
    struct runner *runner = pthread_getspecific(runner_key); /* unlike a _Thread_local, this never allocates */
    if (runner && runner->working && info->si_code > 0) {
        runner->fault_address = info->si_addr;
        siglongjmp(runner->escape, ESCAPE_SIGNAL);
    }
    const struct sigaction *earlier = &earlier_actions[signal == SIGBUS];
    if (earlier->sa_flags & SA_SIGINFO) {
        earlier->sa_sigaction(signal, info, context);
    } else {
        sigaction(signal, earlier, NULL);
        (void)raise(signal);
    }
}

static void unmap(struct mapping *mapping)
{
    if (mapping->start)
        munmap(mapping->start, mapping->size);
    *mapping = (struct mapping){0};
}

/* Returns `size` usable bytes between two inaccessible guards, or NULL. */
static u8 *map(struct mapping *mapping, size_t size, size_t guard)
{
    size_t total = round_up_to(size, PAGE_BYTES) + 2 * guard;
    u8 *start = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    *mapping = (struct mapping){start, total};
    if (mprotect(start + guard, size, PROT_READ | PROT_WRITE) == 0)
        return start + guard;
    unmap(mapping);
    return NULL;
}

static void destroy_runner(void *pointer)
{
    struct runner *runner = pointer;
    if (runner->signal_stack.start)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    unmap(&runner->signal_stack);
    unmap(&runner->shared);
    unmap(&runner->local);
    free(runner);
}

static void install_handlers(void)
{
    pthread_key_create(&runner_key, destroy_runner);
    /* With SA_NODEFER, leaving the handler by a jump leaves no signal blocked. */
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < 2; i++)
        sigaction(fault_signals[i], &action, &earlier_actions[i]);
}

static bool prepare_for_signals(struct runner *runner)
{
    sigset_t faults;
    sigemptyset(&faults);
    for (size_t i = 0; i < 2; i++)
        sigaddset(&faults, fault_signals[i]);
    pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && !(stack.ss_flags & SS_DISABLE))
        return true;
    stack = (stack_t){.ss_sp = map(&runner->signal_stack, SIGNAL_STACK_BYTES, 0), .ss_size = SIGNAL_STACK_BYTES};
    return stack.ss_sp && sigaltstack(&stack, NULL) == 0;
}

struct runner *runner_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    struct runner *runner = pthread_getspecific(runner_key);
    if (runner)
        return runner;
    runner = calloc(1, sizeof *runner);
    if (!runner)
        return NULL;
    if (!map(&runner->shared, SHARED_BYTES + sizeof(u32[SIMD_LANES]), SHARED_GUARD_BYTES) ||
        !prepare_for_signals(runner) || pthread_setspecific(runner_key, runner) != 0) {
        destroy_runner(runner);
        return NULL;
    }
    return runner;
}

static size_t stack_bytes(const struct run *run)
{
    size_t limit = run->launch->stack_bytes > DEFAULT_STACK_BYTES ? run->launch->stack_bytes : DEFAULT_STACK_BYTES;
    size_t extra = limit < MAX_STACK_BYTES / STACK_FACTOR ? limit * STACK_FACTOR : MAX_STACK_BYTES;
    return run->needs.stack_bytes + (run->needs.stack_grows ? extra : 0);
}

/* Local memory holds the kernel's frames and then the stacks. If threads never suspend they run one after another, and
 * share one frame and one stack. */
static bool lay_out_threads(struct runner *runner)
{
    const struct run *run = runner->run;
    const u32 *shape = run->block.ntid;
    runner->thread_count = shape[0] * shape[1] * shape[2];
    runner->warp_count = (runner->thread_count + PTX_WARP_SIZE - 1) / PTX_WARP_SIZE;
    size_t stride = run->needs.frame_stride;
    size_t copies = stride ? runner->warp_count * PTX_WARP_SIZE : 1;
    size_t stack = stack_bytes(run);
    size_t size = round_up_to(copies * (run->needs.frame_bytes + stack), PAGE_BYTES);
    if (runner->local.size < size + 2 * LOCAL_GUARD_BYTES) {
        unmap(&runner->local);
        if (!map(&runner->local, size, LOCAL_GUARD_BYTES))
            return false;
    }
    runner->block.local = runner->local.start + LOCAL_GUARD_BYTES;
    runner->block.local_bytes = size;

    for (size_t index = 0; index < runner->warp_count; index++)
        runner->warps[index] = (struct warp){.threads = &runner->threads[index * PTX_WARP_SIZE],
                                             .frames = runner->block.local + index * PTX_WARP_SIZE * stride};
    u8 *stacks = runner->block.local + copies * run->needs.frame_bytes;
    struct thread *t = runner->threads;
    for (u32 z = 0; z < shape[2]; z++) {
        for (u32 y = 0; y < shape[1]; y++) {
            for (u32 x = 0; x < shape[0]; x++, t++) {
                u32 rank = t - runner->threads;
                u8 *own = stacks + (stride ? rank * stack : 0);
                *t = (struct thread){.tid = {x, y, z}, .rank = rank, .stack = own, .stack_end = own + stack};
            }
        }
    }
    return true;
}

CUresult runner_work(struct runner *runner, void (*work)(struct runner *runner))
{
    runner->block.shared = runner->shared.start + SHARED_GUARD_BYTES;
    if (!lay_out_threads(runner))
        return ptx_error_set(&runner->cause, CUDA_ERROR_OUT_OF_MEMORY, "no memory is left for its threads' stacks");
    runner->result = CUDA_SUCCESS;
    switch (sigsetjmp(runner->escape, 0)) {
    case 0:
        runner->working = true;
        work(runner);
        break;
    case ESCAPE_SIGNAL:
        runner->result = ptx_error_set(&runner->cause, CUDA_ERROR_ILLEGAL_ADDRESS, "it used the illegal address %#lx",
                                       (uintptr_t)runner->fault_address);
        break;
    default:
        break;
    }
    runner->working = false;
    return runner->result;
}

#include "worker/dormancy.h"

#include "account/account.h"
#include "base/deadline.h"
#include "base/log.h"
#include "worker/checkpoint/calls.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/checkpoint/gauge.h"
#include "worker/checkpoint/history.h"
#include "worker/checkpoint/trial.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/helper.h"
#include "worker/journal/captures.h"
#include "worker/memory/stash.h"
#include "worker/memory/swap.h"
#include "worker/mirror/coherence.h"
#include "worker/profile/timing.h"

#include <sys/param.h>
#include <unistd.h>

enum { TRIAL_RETRY_US = 10000000 };

static uint64_t most_taken; /* of host memory, by any checkpoint so far */
static bool has_failed;

static void decline(const char *reason, const char *object)
{
    log_info("worker %d keeps its context, since %s%s.", getpid(), reason, object);
    gauge_stop();
    account_checkpoint_slot()->state = CHECKPOINT_DECLINED;
}

static bool has_object(enum handle_kind kind)
{
    const struct object *object;
    for (uint32_t cursor = 0; (object = handle_next(&objects, &cursor));)
        if (object_kind(object) == kind)
            return true;
    return false;
}

/* Some drivers restore a program's own virtual memory in such a way that it can no longer be exported. */
static const char *find_obstacle(void)
{
    return !calls_exist()                ? "the driver has no checkpoint"
           : !history_is_kept()          ? "it began while checkpoint-after was off"
           : has_failed                  ? "the driver has refused a checkpoint before"
           : device_count() != 1         ? "it has several devices"
           : account_own_block()         ? "it may spill"
           : coherence_is_active()       ? "it has mirrored memory"
           : captures_open               ? "it is capturing a graph"
           : timing_is_on()              ? "it is being profiled"
           : has_object(KIND_GREEN)      ? "it has a green context"
           : has_object(KIND_ALLOCATION) ? "it has virtual memory of its own"
                                         : NULL;
}

/* The driver keeps a stack for each thread that the device can hold. */
static uint64_t stacks_size(CUcontext context)
{
    size_t stack = 0;
    int cores = 0, threads = 0;
    CUcontext before = context_enter(context);
    driver.cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE);
    context_enter(before);
    driver.cuDeviceGetAttribute(&cores, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
    driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);
    return (uint64_t)stack * (uint64_t)cores * (uint64_t)threads;
}

/* What the process still has on the device, from above. A context's share already covers stacks of the usual size. */
static uint64_t estimate_size(void)
{
    const uint64_t half = CHECKPOINT_CONTEXT_BYTES / 2;
    uint64_t size = account_swap_slot()->fixed + (uint64_t)history_own_contexts() * CHECKPOINT_CONTEXT_BYTES;
    uint32_t cursor = 0;
    for (const struct object *context; (context = object_next_context(&cursor));)
        size += half + MAX(half, stacks_size((CUcontext)context->raw));
    return MAX(size, most_taken ? most_taken + half : 0);
}

static void offer(struct checkpoint_slot *slot)
{
    const char *obstacle = find_obstacle();
    if (history_obstacle()) {
        decline("it has used ", history_obstacle());
    } else if (obstacle) {
        decline(obstacle, "");
    } else {
        slot->size = estimate_size();
        slot->state = CHECKPOINT_OFFERED;
    }
}

static void save(const struct checkpoint_slot *slot)
{
    uint64_t taken;
    stash_unpin();
    if (!checkpoint_save(slot->size, &taken)) {
        has_failed = !checkpoint_is_held();
        decline(has_failed ? "the driver refuses the checkpoint" : "it is being moved", "");
        return;
    }
    most_taken = MAX(most_taken, taken);
    /* The swap-size may not cover more than was offered. The next offer will be large enough. */
    if (taken > slot->size)
        swap_bring_back();
}

static void leave(const struct checkpoint_slot *slot)
{
    static int64_t next_trial;
    enum trial_outcome trial = trial_poll();
    uint64_t free_bytes;
    if (trial == TRIAL_RUNNING || (trial == TRIAL_UNTRIED && (deadline_left(next_trial) || account_is_frozen(0))))
        return;
    if (trial == TRIAL_FAILED) {
        decline("a trial of the driver's checkpoint has failed", "");
    } else if (!gauge_read(&free_bytes)) {
        decline("NVML does not give the device's free memory", "");
    } else if (trial == TRIAL_PASSED) {
        save(slot);
    } else {
        next_trial = deadline_in(TRIAL_RETRY_US);
        if (free_bytes >= CHECKPOINT_CONTEXT_BYTES)
            trial_start();
    }
}

/* No call runs while the memory is out, so what the offer has found still holds when the server allows it. */
void dormancy_advance(void)
{
    if (!stash_is_out() || !helper_is_idle())
        return;
    struct checkpoint_slot *slot = account_checkpoint_slot();
    if (checkpoint_is_out()) {
        if (checkpoint_is_held())
            swap_bring_back();
    } else if (!account_swap_terms()->dormant || checkpoint_is_held()) {
        checkpoint_want_back();
    } else if (slot->state == CHECKPOINT_NONE) {
        offer(slot);
    } else if (slot->state == CHECKPOINT_ALLOWED && !account_swap_terms()->awaits_host) {
        leave(slot);
    }
}

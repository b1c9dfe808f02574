#include "worker/api/wait.h"

#include "base/pace.h"
#include "generated/worker.h"
#include "worker/core/activity.h"
#include "worker/core/commands.h"
#include "worker/sync/callback.h"
#include "worker/sync/completion.h"

/* For this long a wait does not look at the command lane: that takes a system call, and most waits end sooner. */
enum { LANE_IGNORED_US = 10 };

bool wait_pause(int64_t since_us)
{
    if (commands_have_backlog())
        return false;
    callback_look_ahead();
    if (pace_now_us() - since_us < LANE_IGNORED_US)
        return true;
    if (!pace_spin(since_us, COMMANDS_SPIN_US)) {
        activity_poll(false);
        lane_wait(commands_lane(), pace_nap_us(since_us));
    }
    return !commands_poll();
}

CUresult wait_conclude(CUresult result)
{
    if (result != CUDA_ERROR_NOT_READY)
        completion_sweep();
    return result;
}

/* No call of CUDA's only waits for a context and is allowed while a stream of it captures. But freeing pinned memory
 * waits, and in the relaxed mode that is allowed. */
CUresult worker_ydWaitContext(struct job *job)
{
    void *memory;
    CUresult result = driver.cuMemAllocHost_v2(&memory, 1);
    return result ? result : driver.cuMemFreeHost(memory);
}

/* Checkpoints, of the calling process only. This device's memory is host memory already, so one moves nothing. Its
 * states, its refusals and the blocking of other calls are those of NVIDIA's driver. */
#include "cpu/core/region.h"
#include "cpu/core/task.h"

#include <unistd.h>

static CUprocessState
    state; /* guarded by the driver's lock, which these functions take without waiting for an unlock */

#define CHECKPOINT_ENTER(pid, needed)                                                                                  \
    __attribute__((cleanup(driver_leave))) const CUresult driver_entered = driver_enter_even_if_blocked();             \
    TRY(driver_entered);                                                                                               \
    TRY((pid) == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);                                                  \
    TRY((needed) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE)

CUresult cuCheckpointProcessGetState(int pid, CUprocessState *out)
{
    CHECKPOINT_ENTER(pid, true);
    REQUIRE(out);
    *out = state;
    return CUDA_SUCCESS;
}

/* Returns whether all work has ended within that time. With 0 there is no limit. */
static bool await_idleness(unsigned milliseconds)
{
    uint64_t end = driver_now_ns() + milliseconds * 1000000ULL;
    while (tasks_are_pending() && (!milliseconds || driver_now_ns() < end)) {
        pthread_mutex_unlock(&driver_lock);
        usleep(1000);
        pthread_mutex_lock(&driver_lock);
    }
    return !tasks_are_pending();
}

CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs *args)
{
    CHECKPOINT_ENTER(pid, state == CU_PROCESS_STATE_RUNNING);
    driver_block_calls(true);
    bool is_idle = await_idleness(args ? args->timeoutMs : 0);
    driver_block_calls(is_idle);
    state = is_idle ? CU_PROCESS_STATE_LOCKED : CU_PROCESS_STATE_RUNNING;
    return is_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *args)
{
    CHECKPOINT_ENTER(pid, state == CU_PROCESS_STATE_LOCKED);
    if ((args && args->customStorageInfo_out) || regions_include_managed_or_shared())
        return CUDA_ERROR_NOT_SUPPORTED;
    state = CU_PROCESS_STATE_CHECKPOINTED;
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *args)
{
    CHECKPOINT_ENTER(pid, state == CU_PROCESS_STATE_CHECKPOINTED);
    if (args && (args->gpuPairsCount || args->customStorageInfo_out))
        return CUDA_ERROR_NOT_SUPPORTED;
    state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs *args)
{
    (void)args; /* it has only reserved fields */
    CHECKPOINT_ENTER(pid, state == CU_PROCESS_STATE_LOCKED);
    state = CU_PROCESS_STATE_RUNNING;
    driver_block_calls(false);
    return CUDA_SUCCESS;
}

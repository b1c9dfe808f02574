#include "worker/checkpoint/trial.h"

#include "base/log.h"
#include "worker/checkpoint/calls.h"
#include "worker/checkpoint/child.h"
#include "worker/core/device.h"
#include "worker/core/driver.h"

#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_S = 60, STATUS_NO_ROOM = 3, SAMPLE = 0x5eed1e55 };

static enum trial_outcome outcome;
static pid_t child;

void trial_start(void)
{
    child = child_start(TRIAL_ROLE, NULL, -1);
    outcome = child < 0 ? TRIAL_FAILED : TRIAL_RUNNING;
}

enum trial_outcome trial_poll(void)
{
    int status = -1;
    if (outcome != TRIAL_RUNNING || waitpid(child, &status, WNOHANG) == 0)
        return outcome;
    log_debug("the trial of worker %d, process %d, ends with wait status %#x.", getpid(), child, status);
    bool had_no_room = WIFEXITED(status) && WEXITSTATUS(status) == STATUS_NO_ROOM;
    return outcome = status == 0 ? TRIAL_PASSED : had_no_room ? TRIAL_UNTRIED : TRIAL_FAILED;
}

/* ---- The child */

static CUresult prepare(CUdeviceptr *word)
{
    CUcontext context;
    CUresult result = device_start(&(int){0});
    if (!result)
        result = driver.cuDevicePrimaryCtxRetain(&context, 0);
    if (!result)
        result = driver.cuCtxSetCurrent(context);
    if (!result)
        result = driver.cuMemAlloc_v2(word, sizeof(int));
    return result ? result : driver.cuMemcpyHtoD_v2(*word, &(int){SAMPLE}, sizeof(int));
}

int trial_main(void)
{
    alarm(PATIENCE_S);
    CUdeviceptr word = 0;
    int found = 0;
    CUresult result = prepare(&word);
    if (!result)
        result = calls_save();
    if (!result)
        result = calls_restore();
    if (!result)
        result = driver.cuMemcpyDtoH_v2(&found, word, sizeof found);
    if (result)
        log_debug("the trial in process %d fails with error %d.", getpid(), result);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? STATUS_NO_ROOM : result || found != SAMPLE;
}

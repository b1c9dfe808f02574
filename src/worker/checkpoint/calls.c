#include "worker/checkpoint/calls.h"

#include "base/log.h"
#include "base/pace.h"
#include "worker/core/outbox.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

enum { LOCK_PATIENCE_MS = 2000 };

/* Clients may not call these, so they are not in `struct driver`. */
static __typeof__(cuCheckpointProcessLock) *lock;
static __typeof__(cuCheckpointProcessCheckpoint) *checkpoint;
static __typeof__(cuCheckpointProcessRestore) *restore;
static __typeof__(cuCheckpointProcessUnlock) *unlock;

void calls_init(const char *driver_path)
{
    void *library = dlopen(driver_path, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return;
    lock = dlsym(library, "cuCheckpointProcessLock");
    checkpoint = dlsym(library, "cuCheckpointProcessCheckpoint");
    restore = dlsym(library, "cuCheckpointProcessRestore");
    unlock = dlsym(library, "cuCheckpointProcessUnlock");
}

bool calls_exist(void)
{
    return lock && checkpoint && restore && unlock;
}

static int64_t began_us;

static void begin(const char *step)
{
    log_debug("process %d calls cuCheckpointProcess%s.", getpid(), step);
    began_us = pace_now_us();
}

static CUresult end(const char *step, CUresult result)
{
    log_debug("process %d got %d from cuCheckpointProcess%s, after %.0f ms.", getpid(), result, step,
              (double)(pace_now_us() - began_us) / 1e3);
    return result;
}

#define STEP(name, function, arguments) (begin(name), end(name, function(getpid(), arguments)))

CUresult calls_restore(void)
{
    CUresult result = STEP("Restore", restore, &(CUcheckpointRestoreArgs){0});
    return result ? result : STEP("Unlock", unlock, &(CUcheckpointUnlockArgs){0});
}

CUresult calls_save(void)
{
    CUresult result = STEP("Lock", lock, &(CUcheckpointLockArgs){.timeoutMs = LOCK_PATIENCE_MS});
    if (result)
        return result;
    result = STEP("Checkpoint", checkpoint, &(CUcheckpointCheckpointArgs){0});
    if (result && STEP("Unlock", unlock, &(CUcheckpointUnlockArgs){0}) && calls_restore()) {
        log_error("the driver's checkpoint failed with error %d, and left process %d unusable. Set checkpoint-after = "
                  "off on this server.",
                  result, getpid());
        outbox_exit(-EIO);
    }
    return result;
}

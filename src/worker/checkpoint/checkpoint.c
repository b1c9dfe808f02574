#include "worker/checkpoint/checkpoint.h"

#include "account/swap.h"
#include "base/log.h"
#include "base/pace.h"
#include "base/saturate.h"
#include "base/text.h"
#include "worker/checkpoint/calls.h"
#include "worker/checkpoint/child.h"
#include "worker/checkpoint/gauge.h"
#include "worker/core/outbox.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { POLL_US = 1000 };

static atomic_bool is_out;
static atomic_int holds;
static uint64_t device_need; /* for the restore */
static bool has_reported;    /* that this restore waits */

void checkpoint_init(const char *driver_path)
{
    child_init(driver_path);
    calls_init(driver_path);
}

bool checkpoint_is_out(void)
{
    return is_out;
}

static uint64_t resident_bytes(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    const char *second = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file)
        fclose(file);
    return second ? strtoull(second, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

/* This writes `is_out` and then reads `holds`, and checkpoint_hold does the reverse, so one of them sees the other. */
bool checkpoint_save(uint64_t size, uint64_t *taken)
{
    uint64_t before = resident_bytes();
    is_out = true;
    if (holds || calls_save()) {
        is_out = false;
        return false;
    }
    uint64_t after = resident_bytes();
    *taken = saturating_sub(after, before);
    /* The driver also rebuilds parts of a context that it has not copied. */
    device_need = MAX(size, *taken + CHECKPOINT_CONTEXT_BYTES / 2);
    has_reported = false;
    account_checkpoint_slot()->state = CHECKPOINT_OUT;
    log_info("worker %d has given up its context, which takes %s of host memory.", getpid(), SIZE_TEXT(*taken));
    return true;
}

void checkpoint_want_back(void)
{
    account_checkpoint_slot()->state = is_out ? CHECKPOINT_WANTED : CHECKPOINT_NONE;
    if (!is_out)
        gauge_stop();
}

static bool has_room(uint64_t need)
{
    uint64_t free_bytes = 0;
    bool is_known = gauge_read(&free_bytes);
    if (is_known && free_bytes >= need) {
        log_debug("worker %d needs %s for its context, and finds %s free.", getpid(), SIZE_TEXT(need),
                  SIZE_TEXT(free_bytes));
        return true;
    }
    if (!has_reported && is_known)
        log_info("worker %d waits for %s to be free for its context, and %s is.", getpid(), SIZE_TEXT(need),
                 SIZE_TEXT(free_bytes));
    else if (!has_reported)
        log_warn("worker %d waits, since NVML does not say whether its context has room. Try nvidia-smi here.",
                 getpid());
    has_reported = true;
    return false;
}

/* A freeze stops neither warm workers' contexts nor modules' code. The swapped memory will need room as well, so asking
 * for some of that now gives a margin for them at little cost. */
bool checkpoint_restore(uint64_t swapped)
{
    if (!is_out)
        return true;
    uint64_t need = device_need + MIN(swapped, CHECKPOINT_CONTEXT_BYTES);
    if (!has_room(need))
        return false;
    struct checkpoint_slot *slot = account_checkpoint_slot();
    slot->state = CHECKPOINT_READY;
    while (slot->state == CHECKPOINT_READY)
        pace_sleep(POLL_US);
    if (has_room(need) && slot->state == CHECKPOINT_CLEARED) {
        CUresult result = calls_restore();
        if (result) {
            log_error("worker %d cannot get its context back: the driver gives error %d. If programs that do not use "
                      "Yonder share this GPU, set checkpoint-after = off.",
                      getpid(), result);
            outbox_exit(-EIO);
        }
        is_out = false;
        log_info("worker %d has its context back.", getpid());
    }
    checkpoint_want_back();
    return !is_out;
}

bool checkpoint_is_held(void)
{
    return holds;
}

void checkpoint_hold(void)
{
    holds++;
    while (is_out)
        pace_sleep(POLL_US);
}

void checkpoint_release(void)
{
    holds--;
}

#include "worker/addresses/steering.h"

#include "base/compat.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { MOST_PLUGS = 1024, MOST_KEPT = 8192 };

static _Thread_local struct mapping_hint *present;
static _Thread_local unsigned reservations; /* that this thread has made under a hint */

/* Plugs stay, since making them all again for each kernel that is loaded would take the square of the time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the plugs */
static CUdeviceptr plugs[MOST_KEPT];
static size_t plug_count;

/* ThreadSanitizer calls mmap before it can run any of this. Its builds only run the CPU device. */
#ifndef __SANITIZE_THREAD__
static void *system_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    static __typeof__(mmap) *_Atomic next;
    if (!next)
        next = dlsym(RTLD_NEXT, "mmap");
    return next(address, size, protection, flags, fd, offset);
}

/* The driver rounds the address up to a multiple of STEERING_RESERVATION. With a hint that is one, so is each address
 * here, and the hint names the reservation itself. */
static void *reserve(struct mapping_hint *hint, size_t size, int flags)
{
    reservations++;
    return mapping_hint_follow(hint, STEERING_RESERVATION, system_mmap, size, PROT_NONE, flags);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) void *mmap(void *address, size_t size, int protection, int flags, int fd,
                                                  off_t offset)
{
    if (present && !address && protection == PROT_NONE && flags & MAP_ANONYMOUS && size >= STEERING_RESERVATION)
        return reserve(present, size, flags);
    return system_mmap(address, size, protection, flags, fd, offset);
}

__attribute__((visibility("default"), alias("mmap"))) __typeof__(mmap64) mmap64;
#endif

static void unplug_locked(void)
{
    while (plug_count)
        driver.cuMemAddressFree(plugs[--plug_count], STEERING_PAGE);
}

/* A page that takes a new reservation shows that no other is left, and freeing it ends that reservation. For this call,
 * the driver makes them at the lowest free address, outside the window. */
static void plug_locked(void)
{
    if (plug_count + MOST_PLUGS > MOST_KEPT)
        unplug_locked();
    const struct span window = space_window();
    unsigned before = reservations;
    CUdeviceptr page;
    for (int i = 0; i < MOST_PLUGS && !driver.cuMemAddressReserve(&page, STEERING_PAGE, 0, 0, 0); i++) {
        if (reservations != before || page - window.start >= window.size) {
            driver.cuMemAddressFree(page, STEERING_PAGE);
            break;
        }
        plugs[plug_count++] = page;
    }
}

static void change_plugs(void (*change_locked)(void))
{
    CUstreamCaptureMode mode = context_set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    bool was_probing = driver_probing;
    driver_probing = true;
    pthread_mutex_lock(&lock);
    change_locked();
    pthread_mutex_unlock(&lock);
    driver_probing = was_probing;
    context_set_capture_mode(mode);
}

void steering_unplug(void)
{
    change_plugs(unplug_locked);
}

CUresult steering_reserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                          unsigned long long flags)
{
    const struct span zone = space_mapping_zone();
    uint64_t start = present && !wanted ? round_up(present->address, MAX(alignment, STEERING_RESERVATION)) : 0;
    bool fits = start - zone.start < zone.size && size <= span_end(&zone) - start;
    CUresult result = driver.cuMemAddressReserve(address, size, alignment, fits ? start : wanted, flags);
    if (fits && !result && *address == start)
        *present = (struct mapping_hint){start, round_up(size, STEERING_RESERVATION) + STEERING_RESERVATION};
    return result;
}

void steering_begin(struct steering *steering, struct mapping_hint *hint, bool plugged)
{
    *steering = (struct steering){.outer = present};
    if (driver_hint_mapping) {
        driver_hint_mapping(hint);
        return;
    }
    present = hint;
    if (plugged)
        change_plugs(plug_locked);
}

void steering_end(struct steering *steering)
{
    if (driver_hint_mapping)
        driver_hint_mapping(NULL);
    present = steering->outer;
}

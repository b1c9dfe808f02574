#include "worker/addresses/steering.h"

#include "base/compat.h"
#include "worker/core/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_DOUBLINGS = 16, MOST_PLUGS = 4096 };

static _Thread_local struct mapping_hint *present;
static _Thread_local unsigned reservations; /* that this thread has made under a hint */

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
    for (unsigned tries = 0; hint->address && tries < MOST_DOUBLINGS; tries++) {
        uint64_t wanted = hint->address + hint->size + STEERING_RESERVATION * ((1ULL << tries) - 1);
        void *mapped = system_mmap((void *)wanted, size, PROT_NONE, flags | MAP_FIXED_NOREPLACE, -1, 0);
        if (mapped == MAP_FAILED)
            continue;
        hint->address = hint->size ? hint->address : (uint64_t)mapped;
        hint->size = (uint64_t)mapped + round_up(size, STEERING_RESERVATION) - hint->address;
        return mapped;
    }
    return system_mmap(NULL, size, PROT_NONE, flags, -1, 0);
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

/* The first page that takes a new reservation shows that no other is left. Freeing it ends that reservation. */
static void plug(struct buffer *plugs)
{
    unsigned before = reservations;
    CUdeviceptr page;
    bool was_probing = driver_probing;
    driver_probing = true;
    for (int i = 0; i < MOST_PLUGS && !driver.cuMemAddressReserve(&page, STEERING_PAGE, 0, 0, 0); i++) {
        if (reservations == before)
            buffer_append(plugs, &page, sizeof page);
        if (reservations != before || plugs->failed) {
            driver.cuMemAddressFree(page, STEERING_PAGE);
            break;
        }
    }
    driver_probing = was_probing;
}

void steering_begin(struct steering *steering, struct mapping_hint *hint, bool plugs)
{
    *steering = (struct steering){.outer = present};
    if (driver_hint_mapping) {
        driver_hint_mapping(hint);
        return;
    }
    present = hint;
    if (plugs)
        plug(&steering->plugs);
}

void steering_end(struct steering *steering)
{
    if (driver_hint_mapping)
        driver_hint_mapping(NULL);
    present = steering->outer;
    const CUdeviceptr *pages = (const CUdeviceptr *)steering->plugs.bytes;
    for (size_t i = 0; i < steering->plugs.size / sizeof *pages; i++)
        driver.cuMemAddressFree(pages[i], STEERING_PAGE);
    free(steering->plugs.bytes);
}

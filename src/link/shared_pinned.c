#include "link/shared_pinned.h"

#include "link/shm/lane.h"
#include "wire/address.h"

bool shared_pinned_available(const struct lane *command)
{
    return shm_lane_file(command) >= 0;
}

bool shared_pinned_map(const struct lane *command, struct span pages)
{
    uint64_t offset = pages.start - ADDRESS_PINNED_ZONE.start;
    if (!shared_pinned_available(command) || offset >= SHM_PINNED_SIZE || pages.size > SHM_PINNED_SIZE - offset)
        return false;
    return mmap((void *)pages.start, pages.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, shm_lane_file(command),
                (off_t)(SHM_PINNED_OFFSET + offset)) != MAP_FAILED;
}

void shared_pinned_unmap(struct span pages)
{
    madvise((void *)pages.start, pages.size, MADV_REMOVE);
    address_close(pages);
}

#include "plan/model/overcommit.h"

#include "base/saturate.h"

#include <sys/param.h>

struct commitment overcommit_sum(const struct sharer *sharers, unsigned count)
{
    struct commitment sum = {.jobs = count};
    for (const struct sharer *each = sharers; each < sharers + count; each++) {
        uint64_t swappable = each->is_firm ? 0 : each->memory;
        sum.firm += each->memory - swappable;
        sum.swappable += swappable;
        sum.second_largest = MAX(sum.second_largest, MIN(sum.largest, swappable));
        sum.largest = MAX(sum.largest, swappable);
    }
    return sum;
}

uint64_t overcommit_host_need(const struct commitment *device, uint64_t gpu_memory)
{
    uint64_t need = device->firm + device->swappable, contexts = device->jobs * (uint64_t)SHARER_CONTEXT_BYTES;
    if (need <= gpu_memory)
        return 0;
    return MIN(device->swappable, need + contexts - gpu_memory + device->largest + device->second_largest);
}

uint64_t overcommit_most_admitted(const struct commitment *device, uint64_t gpu_memory, uint64_t host)
{
    uint64_t staying = device->firm + (device->jobs + 1) * (uint64_t)SHARER_CONTEXT_BYTES;
    if (device->jobs == MODEL_MOST_SHARERS || staying + device->largest > gpu_memory)
        return 0;
    /* This solves overcommit_host_need for the new job's memory. Either the host holds all that can be swapped, or it
     * holds the excess and the two largest. In the second case the job counts once in the excess, and once more in
     * place of the second largest if it is larger than that. */
    uint64_t reach = gpu_memory - staying;
    uint64_t beside_all = saturating_sub(host, device->swappable);
    uint64_t spare = saturating_sub(host + reach, device->swappable + device->largest);
    uint64_t beside_excess = MIN(saturating_sub(spare, device->second_largest), spare / 2);
    return MIN(reach, MAX(beside_all, beside_excess));
}

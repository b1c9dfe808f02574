#include "server/lease/contexts.h"

#include "base/saturate.h"

#include <sys/param.h>

/* A context takes 520 MiB on an H100. The rest is for modules' code, kernels' stacks and warm workers. */
enum { GPU_CONTEXT_BYTES = 1 << 30 };

uint64_t contexts_unit(const struct server_config *config)
{
    if (config->states_context_memory)
        return config->context_memory;
    return config->inventory.kind == DEVICE_GPU ? GPU_CONTEXT_BYTES : 0;
}

static uint64_t room_beside(const struct server_config *config, unsigned device, uint64_t reservation)
{
    uint64_t memory = config->inventory.devices[device].memory;
    return saturating_sub(memory, reservation);
}

uint64_t contexts_first(const struct server_config *config, unsigned device, uint64_t reservation)
{
    return MIN(contexts_unit(config), room_beside(config, device, reservation));
}

struct context_bytes contexts_of(const struct server_config *config, const struct lease *lease,
                                 const struct claim *claim)
{
    unsigned processes = 0, out = 0;
    for (unsigned number = 0; number < lease->reading_count; number++) {
        const struct account_slot *slot = &lease->account->slots[number];
        bool has_context = slot->contexts >> (claim - lease->claims) & 1;
        processes += has_context;
        out += has_context && slot->checkpoint.state == CHECKPOINT_OUT;
    }
    processes = MAX(processes, 1);
    uint64_t unit = contexts_first(config, claim->device, 0), most = room_beside(config, claim->device, claim->memory);
    return (struct context_bytes){MIN(processes * unit, most), MIN((processes - out) * unit, most)};
}

unsigned contexts_count(const struct lease *lease, enum checkpoint_state first, enum checkpoint_state last)
{
    unsigned count = 0;
    for (unsigned number = 0; number < lease->reading_count; number++) {
        unsigned state = lease->account->slots[number].checkpoint.state;
        count += state >= first && state <= last;
    }
    return count;
}

uint64_t contexts_host_bytes(const struct lease *lease)
{
    uint64_t sum = 0;
    for (unsigned number = 0; number < lease->reading_count; number++) {
        const struct checkpoint_slot *slot = &lease->account->slots[number].checkpoint;
        uint64_t size = slot->size;
        sum += slot->state >= CHECKPOINT_ALLOWED ? MIN(size, 1ULL << 50) : 0;
    }
    return sum;
}

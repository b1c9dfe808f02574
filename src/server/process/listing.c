#include "server/process/listing.h"

#include <string.h>

static bool may_see(const struct lease *asker, const struct lease *lease)
{
    bool asker_has_none = asker->state == LEASE_OBSERVER || asker->request.implicit;
    return lease == asker || (asker_has_none && lease->request.implicit &&

                              strcmp(lease->key.tenant, asker->key.tenant) == 0);
}

void listing_add(struct process_answer *answer, const struct process_question *question, const struct lease *asker,
                 const struct lease *lease, unsigned slot, pid_t worker_pid)
{
    if (!may_see(asker, lease) || question->device >= asker->devices.count || answer->count == LINK_MAX_PROCESSES)
        return;
    /* Two leases may give one device different ordinals. */
    const struct account_slot *counts = &lease->account->slots[slot];
    for (unsigned ordinal = 0; ordinal < lease->devices.count; ordinal++) {
        if (lease->devices.numbers[ordinal] != asker->devices.numbers[question->device] ||
            !(counts->contexts >> ordinal & 1) || counts->client_pid_namespace != question->pid_namespace)
            continue;
        answer->each[answer->count++] = (struct listed_process){
            counts->client_pid, worker_pid, counts->memory[ordinal] + (ordinal ? 0 : counts->spill.spilled)};
        return;
    }
}

#include "account/spill.h"

#include "account/account.h"
#include "account/attachment.h"
#include "base/pace.h"

#include <sys/param.h>

/* Each block costs the driver a handle and a mapping, so they grow until there are about this many. They stay a small
 * part of the reservation, so that there is a choice of what to keep. */
enum { USUAL_BLOCKS = 1024, FEWEST_BLOCKS_ON_DEVICE = 16 };

enum { HOST_NAP_US = 1000 };

uint64_t account_spill_block(uint64_t memory, uint64_t spill)
{
    uint64_t block = SPILL_LEAST_BLOCK;
    while (block < SPILL_LARGEST_BLOCK && block * USUAL_BLOCKS < memory + spill &&
           2 * block * FEWEST_BLOCKS_ON_DEVICE <= memory)
        block *= 2;
    return block;
}

uint64_t account_spill_promise(uint64_t memory, uint64_t spill)
{
    return spill ? spill + 2 * account_spill_block(memory, spill) : 0;
}

uint64_t account_own_block(void)
{
    const struct account *account = account_attached;
    return account && account->spill ? account_spill_block(account->terms[0].size, account->spill) : 0;
}

struct spill_slot *account_spill_slot(void)
{
    static struct spill_slot none;
    return account_attached ? &account_own->spill : &none;
}

/* A worker can write anything, so each figure is capped where a sum cannot wrap. */
uint64_t account_spilled(const struct account *account)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++) {
        uint64_t spilled = account->slots[slot].spill.spilled;
        sum += MIN(spilled, 1ULL << 50);
    }
    return sum;
}

struct spill_room account_spill_room(void)
{
    const struct account *account = account_attached;
    account_await_leaving_workers(account, 0);
    uint64_t memory = account->terms[0].size, limit = account->swap.resident_limit;
    int64_t device = (int64_t)(memory - account_memory_used(account, 0));
    int64_t resident = limit == UINT64_MAX ? device : (int64_t)(limit - account_resident(account));
    return (struct spill_room){memory, device, (int64_t)(account->spill - account_spilled(account)),
                               MIN(device, resident)};
}

/* As with the device's memory, each worker charges its own slot and then adds up all. */
bool account_charge_spilled(uint64_t bytes)
{
    const struct account *account = account_attached;
    while (bytes && account->swap.awaits_host)
        pace_sleep(HOST_NAP_US);
    uint64_t promise = account_spill_promise(account->terms[0].size, account->spill);
    for (int attempt = 0; attempt < ACCOUNT_CHARGE_ATTEMPTS; attempt++) {
        if (account_spilled(account) + bytes > promise)
            continue;
        account_own->spill.spilled += bytes;
        uint64_t spilled = account_spilled(account);
        if (spilled <= promise) {
            if (spilled >> 20 > account_own->spill.most_mib)
                account_own->spill.most_mib = (uint32_t)(spilled >> 20);
            return true;
        }
        account_refund_spilled(bytes);
    }
    return false;
}

void account_refund_spilled(uint64_t bytes)
{
    account_spill_slot()->spilled -= bytes;
}

void account_show_memory(unsigned device, uint64_t *available, uint64_t *total)
{
    account_adjust_memory(device, available, total);
    const struct account *account = account_attached;
    if (!account || device != 0 || !account->spill)
        return;
    uint64_t spill = account->spill, spilled = account_spilled(account);
    *total += spill;
    *available = *available + spill > spilled ? *available + spill - spilled : 0;
}

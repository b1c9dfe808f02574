#include "account/swap.h"

#include "account/account.h"
#include "account/attachment.h"
#include "base/pace.h"
#include "base/saturate.h"

enum { FROZEN_NAP_US = 1000 };

static atomic_bool asking;

const struct swap_terms *account_swap_terms(void)
{
    static const struct swap_terms none = {.resident_limit = UINT64_MAX, .fixed_limit = UINT64_MAX};
    const struct account *account = account_attached;
    return account ? &account->swap : &none;
}

struct swap_slot *account_swap_slot(void)
{
    static struct swap_slot none;
    return account_attached ? &account_own->swap : &none;
}

/* A worker can write anything, so each figure is capped where a sum cannot wrap. */
static uint64_t capped(uint64_t bytes)
{
    return bytes < 1ULL << 50 ? bytes : 1ULL << 50;
}

uint64_t account_resident(const struct account *account)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++) {
        uint64_t swapped = account->slots[slot].swap.swapped, used = capped(account->slots[slot].memory[0]);
        sum += saturating_sub(used, swapped);
    }
    return sum;
}

uint64_t account_fixed(const struct account *account)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        sum += capped(account->slots[slot].swap.fixed);
    return sum;
}

uint64_t account_prefetched(const struct account *account)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        sum += capped(account->slots[slot].swap.prefetched);
    return sum;
}

bool account_is_departing(const struct account *account)
{
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++) {
        const struct swap_slot *swap = &account->slots[slot].swap;
        bool is_moving = swap->moving;
        uint64_t swapped = capped(swap->swapped);
        if (!(is_moving && swapped) && account->slots[slot].memory[0] > swapped + capped(swap->fixed))
            return false;
    }
    return true;
}

void account_note_swapped(uint64_t bytes)
{
    account_swap_slot()->swapped = bytes;
}

/* As with a charge, the worker writes first and then looks at the limit. The server lowers the limit first and then
 * looks at the slots, so one of the two sees the other. */
bool account_charge_return(void)
{
    const struct account *account = account_attached;
    if (!account)
        return true;
    account_await_thaw(0);
    uint64_t swapped = account_own->swap.swapped;
    if (account_resident(account) + swapped > account->swap.resident_limit)
        return false;
    account_own->swap.swapped = 0;
    if (account_resident(account) > account->swap.resident_limit) {
        account_own->swap.swapped = swapped;
        return false;
    }
    account_own->swap.prefetched = 0;
    return true;
}

/* The worker writes first and then looks, as in account_charge_return. */
bool account_charge_prefetch(uint64_t bytes)
{
    const struct account *account = account_attached;
    if (!account || account_prefetched(account) + bytes > account->swap.prefetch_limit)
        return false;
    account_own->swap.prefetched += bytes;
    if (account_prefetched(account) <= account->swap.prefetch_limit)
        return true;
    account_own->swap.prefetched -= bytes;
    return false;
}

/* When the server lets the lease return, it raises `resident_limit` before it lowers `prefetch_limit`. */
bool account_must_drop_prefetched(void)
{
    const struct account *account = account_attached;
    return account_swap_slot()->prefetched && account_prefetched(account) > account->swap.prefetch_limit &&
           account_resident(account) + account_own->swap.swapped > account->swap.resident_limit;
}

/* With no server, a lease on an overcommitted device waits for the next: it has been promised its memory. */
bool account_may_ask(void)
{
    const struct swap_terms *terms = account_swap_terms();
    return terms->attended || terms->resident_limit != UINT64_MAX;
}

bool account_ask(struct shortage shortage)
{
    if (atomic_exchange(&asking, true))
        return false;
    struct swap_slot *slot = account_swap_slot();
    slot->asked_bytes = shortage.bytes;
    slot->asked_fixed = shortage.is_fixed;
    slot->asked_resident = shortage.is_resident;
    slot->asked_physical = shortage.is_physical;
    slot->question++;
    return true;
}

enum answer account_answer(void)
{
    struct swap_slot *slot = account_swap_slot();
    bool answered = slot->answered == slot->question;
    if (!answered && account_may_ask())
        return ANSWER_NONE_YET;
    answered = slot->answered == slot->question;
    enum answer answer = answered && slot->granted ? ANSWER_GRANTED : ANSWER_REFUSED;
    slot->answered = slot->question;
    asking = false;
    return answer;
}

/* ---- Host memory */

uint64_t account_host_held(const struct account *account)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; slot < account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        sum += capped(account->slots[slot].swap.host);
    return sum;
}

uint64_t account_host_share(void)
{
    const struct account *account = account_attached;
    uint64_t allowance = account ? account->host_allowance : 0;
    if (!allowance)
        return 0;
    uint64_t own = account_own->swap.host, all = account_host_held(account), others = saturating_sub(all, own);
    return saturating_sub(allowance, others);
}

/* The worker writes first and then looks, as in account_charge_return. */
bool account_charge_host(uint64_t bytes)
{
    struct swap_slot *slot = account_swap_slot();
    slot->host += bytes;
    if (slot->host <= account_host_share())
        return true;
    slot->host -= bytes;
    return false;
}

uint64_t account_own_swappable(void)
{
    uint64_t used = account_attached ? account_own->memory[0] : 0, fixed = account_swap_slot()->fixed;
    return saturating_sub(used, fixed);
}

/* ---- Checkpoints */

struct checkpoint_slot *account_checkpoint_slot(void)
{
    static struct checkpoint_slot none;
    return account_attached ? &account_own->checkpoint : &none;
}

bool account_is_frozen(unsigned device)
{
    const struct account *account = account_attached;
    return account && device < ACCOUNT_MAX_DEVICES && account->terms[device].frozen;
}

void account_await_thaw(unsigned device)
{
    while (account_is_frozen(device))
        pace_sleep(FROZEN_NAP_US);
}

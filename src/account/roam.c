#include "account/roam.h"

#include "account/account.h"
#include "account/attachment.h"

#include <stdio.h>
#include <sys/param.h>

enum { MOST_PROBES = 32 };

enum roam_state account_roam_state(void)
{
    const struct account *account = account_attached;
    return account ? atomic_load_explicit(&account->roam.state, memory_order_relaxed) : ROAM_OFF;
}

void account_ask_for_home(const char *reason)
{
    struct account *account = account_attached;
    if (account_roam_state() != ROAM_AWAY || atomic_exchange(&account->roam.has_asked, true))
        return;
    snprintf(account->roam.reason, sizeof account->roam.reason, "%s", reason);
    account->roam.needs_home = true;
}

bool account_needs_home(void)
{
    const struct account *account = account_attached;
    return account && account->roam.needs_home;
}

void account_count_kernel(uint64_t kernel, uint64_t threads, uint64_t nanoseconds)
{
    struct account *account = account_attached;
    threads = MIN(MAX(threads, 1), 1ULL << 44); /* so that sums cannot wrap */
    uint64_t size = 63 - (unsigned)__builtin_clzll(threads), key = (kernel | 1) << ROAM_SIZE_BITS | size;
    for (uint64_t probe = 0; account && probe < MOST_PROBES; probe++) {
        struct kernel_tally *tally = &account->roam.tallies[(kernel + size + probe) % ROAM_TALLIES];
        uint64_t found = 0;
        if (!atomic_compare_exchange_strong(&tally->key, &found, key) && found != key)
            continue;
        /* The server takes `launches` first, so it never has a launch without its time. */
        tally->nanoseconds += nanoseconds;
        tally->threads += threads;
        tally->launches++;
        return;
    }
}

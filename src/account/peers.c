#include "account/peers.h"

#include "account/account.h"
#include "account/attachment.h"
#include "base/deadline.h"
#include "base/pace.h"

enum { PATIENCE_US = 5000000, NAP_US = 2000 };

uint32_t account_peer_group(unsigned device)
{
    struct account *account = account_attached;
    if (!account || device >= ACCOUNT_MAX_DEVICES)
        return PEERS_UNKNOWN;
    _Atomic uint32_t *group = &account->terms[device].peer_group;
    atomic_compare_exchange_strong(group, &(uint32_t){PEERS_UNKNOWN}, PEERS_WANTED);
    for (int64_t deadline = deadline_in(PATIENCE_US); *group == PEERS_WANTED; pace_sleep(NAP_US))
        if (deadline_left(deadline) <= 0)
            return PEERS_UNKNOWN;
    return *group;
}

void account_note_ranks(void)
{
    struct account *account = account_attached;
    if (account)
        account->has_ranks = true;
}

bool account_has_ranks(void)
{
    const struct account *account = account_attached;
    return account && account->has_ranks;
}

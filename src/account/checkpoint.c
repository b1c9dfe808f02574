#include "account/checkpoint.h"

#include "account/account.h"
#include "account/attachment.h"
#include "base/pace.h"

enum { FROZEN_NAP_US = 1000 };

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

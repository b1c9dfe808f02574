#include "account/listener.h"

#include "account/account.h"

#include <assert.h>

static_assert((int)ACCOUNT_MAX_DEVICES == LINK_MAX_DEVICES, "an account has terms for each device of a lease");

static const struct lane_counters *attach(int fd, unsigned number)
{
    static struct lane_counters counters;
    struct account_slot *slot = account_attach(fd, number);
    if (!slot)
        return NULL;
    counters = (struct lane_counters){.received = &slot->bytes_received, .sent = &slot->bytes_sent};
    return &counters;
}

int account_open_listener(int control_fd, struct link_grant *grant, struct link_listener **out)
{
    static const struct link_accounting accounting = {attach, account_lift_holds};
    return link_listener_open(control_fd, &accounting, grant, out);
}

#include "worker/core/commands.h"

#include "link/inbox.h"
#include "worker/core/outbox.h"

static struct inbox inbox;
static bool backlog;

void commands_init(struct lane *lane)
{
    inbox.lane = lane;
}

struct lane *commands_lane(void)
{
    return inbox.lane;
}

struct frame *commands_take(void)
{
    return inbox_has_frame(&inbox) ? inbox_take(&inbox) : NULL;
}

bool commands_poll(void)
{
    int state = inbox_poll(&inbox);
    if (state < 0)
        outbox_exit(state);
    return state > 0;
}

void commands_note_backlog(bool any)
{
    backlog = any;
}

bool commands_have_backlog(void)
{
    return backlog;
}

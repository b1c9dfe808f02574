#include "client/rpc/homing.h"

#include "base/pace.h"
#include "client/state/session.h"

/* The request is repeated, since the process may meanwhile be moved to another CPU device. */
enum { POLL_US = 1000, POLLS_FOR_A_REQUEST = 100 };

void homing_append(struct remote *remote, const struct frame *frame, size_t size, enum send_urgency urgency)
{
    for (unsigned polls = 0; !sender_append_at_home(remote, frame, size, urgency) && !session.lost; polls++) {
        if (polls % POLLS_FOR_A_REQUEST == 0)
            sender_send_aside(remote, SIDE_NEEDS_HOME, frame->type, NULL, 0);
        pace_sleep(POLL_US);
    }
}

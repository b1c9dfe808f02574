#include "client/multi/rescue.h"

#include "client/multi/pairs.h"
#include "client/rpc/sender.h"
#include "client/state/context.h"
#include "client/state/session.h"

#include <errno.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct buffer abandoned; /* copies. Half of one may yet be on its way to a worker that is being replaced. */

static struct remote *find_peer(const struct remote *remote, uint64_t index)
{
    struct remote *peer = session.remotes;
    while (peer && (peer->index != index || peer == remote))
        peer = peer->next;
    return peer;
}

void rescue_abandon(uint64_t copy)
{
    pthread_mutex_lock(&lock);
    buffer_append(&abandoned, &copy, sizeof copy);
    bool is_noted = !abandoned.failed;
    pthread_mutex_unlock(&lock);
    if (!is_noted)
        session_lose(session.remotes, -ENOMEM);
    FOR_EACH_REMOTE (remote)
        sender_send_aside(remote, SIDE_ABANDON, copy, NULL, 0);
}

/* Returns 0 past the last. */
static uint64_t abandoned_at(size_t index)
{
    pthread_mutex_lock(&lock);
    uint64_t copy = index < abandoned.size / sizeof copy ? ((const uint64_t *)abandoned.bytes)[index] : 0;
    pthread_mutex_unlock(&lock);
    return copy;
}

/* The old worker had no copy under way, but it may have been asked for blocks of one whose call was held back. */
void rescue_after_move(struct remote *remote)
{
    uint64_t copy;
    for (size_t i = 0; (copy = abandoned_at(i)); i++)
        sender_send_aside(remote, SIDE_ABANDON, copy, NULL, 0);
    FOR_EACH_REMOTE (peer)
        if (peer != remote)
            sender_send_aside(peer, SIDE_REPEAT, remote->index, NULL, 0);
}

bool rescue_forward(struct remote *remote, const struct frame *frame)
{
    struct remote *peer = find_peer(remote, frame->subject);
    if (peer)
        sender_send_aside(peer, SIDE_FORWARD, remote->index, frame + 1, frame->size);
    return peer != NULL;
}

bool rescue_lost_lane(struct remote *remote, const struct frame *frame)
{
    struct remote *peer = find_peer(remote, frame->subject);
    if (!peer)
        return false;
    if (frame->detail == 0)
        pairs_note_parted(remote, peer);
    sender_send_aside(remote, SIDE_REPEAT, peer->index, NULL, 0);
    sender_send_aside(peer, SIDE_REPEAT, remote->index, NULL, 0);
    return true;
}

/* The streams then go on with data that was never made, so every context's next wait reports the error. */
bool rescue_failed_copy(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    if (!frame->subject || !(CUresult)frame->detail)
        return false;
    context_latch_everywhere((CUresult)frame->detail);
    rescue_abandon(frame->subject);
    return true;
}

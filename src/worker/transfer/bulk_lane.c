#include "worker/transfer/bulk_lane.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

static void check(int error)
{
    if (error)
        outbox_exit(error);
}

static void ask(struct lane *lane, struct bulk_block *taken)
{
    struct block_request *request = &taken->request;
    if (taken->ordered) {
        inline_copy_sweep();
        request->after = outbox_flush();
    }
    struct iovec parts[] = {{request, sizeof *request}, {taken->bytes, request->size}};
    check(lane_send(lane, parts, request->action == BLOCK_STORE ? 2 : 1));
}

static void finish(struct lane *lane, const struct bulk_block *taken)
{
    uint8_t known;
    check(lane_receive_all(lane, &known, 1));
    if (taken->request.action == BLOCK_FETCH && known)
        check(lane_receive_all(lane, taken->bytes, taken->request.size));
    else if (taken->request.action == BLOCK_FETCH)
        memset(taken->bytes, 0, taken->request.size); /* The client has cancelled the copy. The slot still holds another
                                                         copy's bytes, which must not reach the target. */
    ring_return(taken);
}

/* The next request is sent before the last one is answered, so that the lane never idles. Only blocks that travel in
 * the same direction overlap: otherwise both ends could be blocked in sending, with neither reading. */
static void *bulk_main(void *lane)
{
    for (struct bulk_block present, next;; finish(lane, &present)) {
        ring_take(&present);
        ask(lane, &present);
        for (; ring_take_next(&present, &next); present = next) {
            ask(lane, &next);
            finish(lane, &present);
        }
    }
    return NULL;
}

int bulk_lane_start(struct lane *lane)
{
    return pace_start_thread("bulk", bulk_main, lane);
}

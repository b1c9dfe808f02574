#include "client/memory/bulk.h"

#include "base/pace.h"
#include "client/memory/pointer_scan.h"
#include "client/memory/transfer.h"
#include "client/rpc/receiver.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "wire/frame.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum { FEWEST_LANES = 2, PIECE_SIZE = 256 << 10 };

static void (*mirror_pointed_to)(void);

void bulk_init(void (*mirror_wanted)(void))
{
    mirror_pointed_to = mirror_wanted;
}

/* Each piece is sent while its scan still has it in the core's cache. The worker uses only whole blocks, so memory
 * that the pieces point to must be mirrored before the last. A pointer may run on into the `readable` bytes, which are
 * none if the block has been scanned already. */
static int answer(struct lane *lane, bool known, uint8_t *bytes, size_t size, size_t readable)
{
    stats_add(STAT_BYTES_SENT, 1 + size);
    bool points = false;
    int error = size ? 0 : lane_send(lane, &(struct iovec){&known, 1}, 1);
    for (size_t done = 0, piece; !error && done < size; done += piece) {
        piece = MIN(size - done, PIECE_SIZE);
        points |=
            readable && pointer_scan(bytes + done, MIN(piece + sizeof(uint64_t) - 1, readable - done), MATCH_DATA);
        if (points && done + piece == size)
            mirror_pointed_to();
        struct iovec parts[] = {{&known, 1}, {bytes + done, piece}};
        error = done ? lane_send(lane, parts + 1, 1) : lane_send(lane, parts, 2);
    }
    return error;
}

/* `spare` holds a block that cannot go straight to or from the program's memory. */
static int serve_block(struct remote *remote, struct lane *lane, const struct block_request *request, uint8_t *spare)
{
    bool inward = request->action != BLOCK_FETCH;
    if (request->size > BLOCK_LIMIT || !receiver_wait_for_count(remote, request->after))
        return -EPROTO;
    struct transfer *transfer = transfer_acquire(request->transfer, request->offset, request->size, inward);
    bool direct = transfer && transfer_is_contiguous(transfer);
    uint8_t *bytes = direct ? transfer->first + request->offset : spare;
    int error = inward ? lane_receive_all(lane, bytes, request->size) : 0;
    if (transfer && !direct && !error)
        transfer_move(transfer, request->offset, spare, request->size);
    size_t readable = direct ? transfer_size(transfer) - request->offset : request->size;
    if (!inward)
        error = answer(lane, transfer != NULL, bytes, transfer ? request->size : 0,
                       transfer && transfer->scanned ? 0 : readable);
    if (transfer)
        transfer_release(transfer, request->size);
    stats_add(STAT_BYTES_RECEIVED, sizeof *request + (inward ? request->size : 0));
    if (request->action == BLOCK_STREAM)
        receiver_resume(remote);
    return request->action == BLOCK_STORE && !error ? answer(lane, transfer != NULL, NULL, 0, 0) : error;
}

/* Keeps the thread awake, so that the block does not have to wake it. */
static void stand_by(struct lane *lane)
{
    for (int64_t since = pace_now_us(); !lane_wait(lane, 0) && pace_spin(since, BLOCK_DUE_US);)
        continue;
}

/* Returns the error that has ended the lane, and its link in `*link`. */
static int serve_lane(struct remote *remote, unsigned index, uint8_t *spare, struct link **link)
{
    struct lane *lane;
    pthread_rwlock_rdlock(&remote->staying);
    int error = link_open_lane(*link = remote->link, index, &lane);
    pthread_rwlock_unlock(&remote->staying);
    for (struct block_request request; !error && !(error = lane_receive_all(lane, &request, sizeof request));) {
        if (request.action == BLOCK_DUE)
            stand_by(lane);
        else
            error = serve_block(remote, lane, &request, spare);
    }
    return error;
}

/* After a move, the thread opens its lane again to the new worker. */
static void *bulk_main(void *argument)
{
    struct remote *remote = argument;
    unsigned index = LANE_FIRST_BULK + remote->bulk_lanes++;
    uint8_t *spare = malloc(BLOCK_LIMIT);
    int error = -ENOMEM;
    for (struct link *link = NULL; spare && link != remote->link;)
        error = serve_lane(remote, index, spare, &link);
    session_lose(remote, error);
    free(spare);
    return NULL;
}

void bulk_start(struct remote *remote)
{

    if (atomic_flag_test_and_set(&remote->bulk_started))
        return;

    int count = MIN(MAX(pace_processors(), FEWEST_LANES), LANE_MOST_BULK);
    for (int i = 0; i < count; i++) {
        int error = pace_start_thread("yonder-bulk", bulk_main, remote);
        if (error && i == 0)
            session_lose(remote, error);
    }
}

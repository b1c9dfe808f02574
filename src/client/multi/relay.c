#include "client/multi/relay.h"

#include "client/memory/bulk.h"
#include "client/memory/transfer.h"
#include "client/multi/order.h"
#include "client/state/context.h"
#include "generated/submit.h"
#include "wire/box.h"

#include <pthread.h>

enum { PART_SIZE = 8 << 20, BUFFERS = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct {
    bool used;
    uint32_t emptied; /* the gate that opens when its last part has left */
    uint8_t bytes[PART_SIZE];
} buffers[BUFFERS];
static unsigned turn;

static CUresult move(struct relay_end end, const yd_box *part, uint8_t *bytes, bool inward)
{
    struct transfer line = {.first = bytes, .width = box_size(part), .height = 1, .depth = 1, .inward = inward};
    bulk_start(context_remote(end.stream->context));
    uint64_t name = transfer_begin(&line);
    if (!name)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result =
        inward ? remote_ydDownload_with(OPTIONS(.mode = end.mode), part, name, end.stream->handle)
               : remote_ydUpload_with(OPTIONS(.mode = end.mode), part, name, false, NULL, end.stream->handle);
    if (result)
        transfer_cancel(name);
    return result;
}

static CUresult carry_locked(struct relay_end to, const yd_box *to_part, struct relay_end from, const yd_box *from_part)
{
    turn = (turn + 1) % BUFFERS;
    CUresult result = buffers[turn].used ? order_await(from.stream, buffers[turn].emptied) : CUDA_SUCCESS;
    if (!result)
        result = move(from, from_part, buffers[turn].bytes, true);
    if (result)
        return result;
    result = order_streams(from.stream, to.stream);
    if (!result)
        result = move(to, to_part, buffers[turn].bytes, false);
    buffers[turn].used = true;
    CUresult signalled = order_signal(to.stream, &buffers[turn].emptied);
    return result ? result : signalled;
}

CUresult relay_copy(struct relay_end to, struct relay_end from)
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    for (size_t offset = 0; !result && offset < box_size(from.box);) {
        yd_box to_part = box_part(to.box, offset, PART_SIZE), from_part = box_part(from.box, offset, PART_SIZE);
        result = carry_locked(to, &to_part, from, &from_part);
        offset += box_size(&from_part);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

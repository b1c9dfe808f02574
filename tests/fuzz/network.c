/* All that is read for NCCL's connections. The first byte picks the reader: a worker's of its client's frames, a
 * client's of stamps, a worker's of another worker's messages, or a client's of the handle and buffers from NCCL. Each
 * piece of memory is an allocation of its own, so that a store outside it is a finding. */
#include "client/nccl/layout.h"
#include "fuzz.h"
#include "link/direct.h"
#include "mirror/flags.h"
#include "worker/network/connection.h"
#include "worker/network/message.h"

#include <errno.h>
#include <sys/param.h>

enum { BUFFER_SIZE = 2048, CONNECTION = 1 };

/* It takes whatever is sent, and ends when its bytes have been read. */
struct given_lane {
    struct lane lane;
    const uint8_t *bytes;
    size_t size;
};

static int take(struct lane *lane, const struct iovec *parts, int count)
{
    (void)lane, (void)parts, (void)count;
    return 0;
}

static ssize_t give(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct given_lane *self = (struct given_lane *)lane;
    if (self->size < least)
        return -ECONNRESET;
    size_t size = MIN(capacity, self->size);
    memcpy(buffer, self->bytes, size);
    self->bytes += size;
    self->size -= size;
    return (ssize_t)size;
}

static void ignore_lane(struct lane *lane)
{
    (void)lane;
}

static void ignore_frame(struct frame frame)
{
    (void)frame;
}

static const struct lane_methods methods = {take, give, NULL, ignore_lane, ignore_lane, ignore_lane};

static struct span allocate(size_t size)
{
    struct span span = {(uint64_t)calloc(1, size), size};
    EXPECT(span.start);
    return span;
}

/* The address of a post is an offset in the buffer. The lanes bring the input too, for their threads to read. */
static void hear_client(const uint8_t *data, size_t size, bool sends, enum stamp_kind kind)
{
    const struct span buffer = allocate(BUFFER_SIZE), flags = allocate(FLAGS_SIZE);
    struct given_lane lanes[NETWORK_LANES];
    EXPECT(!connection_open(CONNECTION, sends) && !connection_attach(CONNECTION, buffer, kind) &&
           !connection_attach(CONNECTION, flags, NETWORK_USE_FLAGS));
    for (unsigned i = 0; i < NETWORK_LANES; i++) {
        lanes[i] = (struct given_lane){{&methods, NULL}, data, size};
        connection_add_lane(CONNECTION, &lanes[i].lane);
    }
    struct buffer scanned = {0};
    for (struct frame head; size >= sizeof head;) {
        memcpy(&head, data, sizeof head);
        head.size = MIN(head.size, size - sizeof head);
        struct frame *frame = malloc(sizeof head + head.size);
        EXPECT(frame);
        *frame = head;
        memcpy(frame + 1, data + sizeof head, head.size);
        if (head.type == NETWORK_POST && head.size >= sizeof(uint64_t))
            *(uint64_t *)(frame + 1) += buffer.start;
        connections_hear(frame);
        connections_scan(&scanned);
        free(frame);
        data += sizeof head + head.size;
        size -= sizeof head + head.size;
    }
    /* What the client has stored is never sent back to it. */
    EXPECT(!scanned.size);
    connections_drop_memory(flags);
    free((void *)buffer.start);
    free((void *)flags.start);
    connections_scan(&scanned);
    connection_close(CONNECTION);
}

static void hear_stamps(const uint8_t *data, size_t size, enum stamp_kind kind)
{
    struct stamps stamps;
    const struct span runs = allocate(size + 1);
    stamps_init(&stamps, allocate(BUFFER_SIZE), kind);
    stamps_apply(&stamps, memcpy((void *)runs.start, data, size), size);
    EXPECT(stamps_scan(&stamps, (struct stamp_run[STAMPS_SLOTS]){0}) <= STAMPS_SLOTS);
    free((void *)stamps.buffer.start);
    free((void *)runs.start);
}

static void hear_worker(const uint8_t *data, size_t size, bool is_stamped)
{
    struct given_lane lane = {{&methods, NULL}, data, size};
    const struct span room = allocate(BUFFER_SIZE);
    for (uint32_t number = 0, got; !message_receive(&lane.lane, number, room, is_stamped, &got); number++)
        EXPECT(got <= room.size && memcmp((void *)room.start, lane.bytes - got, got) == 0);
    free((void *)room.start);
}

/* Buffers are given in pages. */
static void hear_nccl(const uint8_t *data, size_t size)
{
    struct direct_pass pass = {0};
    struct direct_invitation invitation;
    memcpy(&pass, data, MIN(size, sizeof pass));
    direct_read_pass(&pass, NETWORK_LANES, &invitation);
    EXPECT(strlen(invitation.request.server) <= sizeof pass.server);

    struct layout layout = {.block = {16UL * FLAGS_PAGE_SIZE, size ? (uint64_t)data[0] * FLAGS_PAGE_SIZE : 0}};
    enum stamp_kind kind;
    for (size_t at = 1; at + 1 < size; at += 2) {
        const struct span buffer = {(uint64_t)data[at] * FLAGS_PAGE_SIZE, (data[at + 1] + 1UL) * FLAGS_PAGE_SIZE};
        if (!layout_add(&layout, buffer, &kind))
            break;
        EXPECT(layout.flags >= layout.block.start && layout.flags + FLAGS_SIZE <= span_end(&layout.block));
        EXPECT(span_end(&buffer) <= layout.flags || buffer.start >= layout.flags + FLAGS_SIZE);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    connections_init(ignore_frame);
    enum stamp_kind kind = (data[0] >> 3) % (STAMPS_WIDE + 1);
    unsigned reader = data[0] % 4;
    if (reader == 0)
        hear_client(data + 1, size - 1, data[0] & 4, kind);
    else if (reader == 1)
        hear_stamps(data + 1, size - 1, kind);
    else if (reader == 2)
        hear_worker(data + 1, size - 1, kind != STAMPS_NONE);
    else
        hear_nccl(data + 1, size - 1);
    return 0;
}

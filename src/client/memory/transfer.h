/* The client's ends of copies in progress. */
#pragma once

#include "base/spans.h"
#include "client/state/object.h"

/* Rows of host memory: `depth` slices, `slice` bytes apart, of `height` rows, `pitch` bytes apart. */
struct transfer {
    uint8_t *first;
    size_t width, height, depth, pitch, slice;
    uint64_t handle;
    struct transfer *next, **link;
    size_t remaining;       /* bytes that have yet to move */
    unsigned users;         /* threads that are moving some now */
    atomic_bool *cancelled; /* if not null, it is set should the transfer end with bytes unmoved */
    bool scanned;           /* its bytes have been searched for addresses already */
    bool inward;            /* a download */
};

OBJECT_STATE(transfer_state, struct transfer)

static inline size_t transfer_size(const struct transfer *transfer)
{
    return transfer->width * transfer->height * transfer->depth;
}

/* From its first byte to its last, with the padding between rows. */
static inline struct span transfer_span(const struct transfer *transfer)
{
    size_t last_row = (transfer->depth - 1) * transfer->slice + (transfer->height - 1) * transfer->pitch;
    return (struct span){(uint64_t)transfer->first, last_row + transfer->width};
}

static inline bool transfer_is_contiguous(const struct transfer *transfer)
{
    return transfer_span(transfer).size == transfer_size(transfer);
}

/* Moves `size` bytes between the rows and their packed form, which `packed` holds from `offset` on. */
void transfer_move(const struct transfer *transfer, size_t offset, void *packed, size_t size);

/* Returns its handle, or 0 for lack of memory. It ends by itself once all its bytes have moved. */
uint64_t transfer_begin(const struct transfer *transfer);

/* Keeps the transfer from ending while a part of it is moved. Returns null if it has ended, or has no such part. */
struct transfer *transfer_acquire(uint64_t handle, size_t offset, size_t size, bool inward);
void transfer_release(struct transfer *transfer, size_t moved);

/* Once this returns, nothing touches its memory. Does nothing for one that has ended. */
void transfer_cancel(uint64_t handle);
void transfer_cancel_within(struct span span);

/* Returns the index of a transfer among these that has ended, or is 0. Returns -1 if none has within the time. */
int transfer_await_any(const uint64_t *handles, int count, int64_t timeout_us);

/* Whether a copy has yet to write within the span. */
bool transfer_is_inward(struct span span);
void transfer_await_inward(struct span span);

/* A message from the worker, with all the bytes of a small download. Returns false if the size is wrong. */
bool transfer_deliver(uint64_t handle, const void *bytes, size_t size);

#include "worker/transfer/direct_blocks.h"

#include "base/map.h"
#include "worker/core/outbox.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

enum stage {
    /* At the target */
    STAGE_TO_ASK,
    STAGE_ASKED,
    STAGE_RECEIVING,
    STAGE_TO_CONFIRM, /* it has no slot any more */
    /* At the source */
    STAGE_WANTED, /* it has no slot yet */
    STAGE_READY,
    STAGE_TO_SEND,
    STAGE_SENDING,
    STAGE_SENT,
};

struct direct_block {
    unsigned peer;
    uint64_t copy, offset;
    enum stage stage;
    struct bulk_block taken; /* its `ring` is null while it has no slot */
    /* For the end of STAGE_SENDING: */
    bool is_confirmed, must_repeat;
    TAILQ_ENTRY(direct_block) link;
};

TAILQ_HEAD(direct_blocks, direct_block);

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows, and every block */
static struct direct_blocks blocks = TAILQ_HEAD_INITIALIZER(blocks); /* oldest first */
static struct map abandoned;

static void (*wake_sender)(unsigned peer);

void direct_blocks_on_output(void (*wake)(unsigned peer))
{
    wake_sender = wake;
}

static struct direct_block *find_locked(unsigned peer, uint64_t copy, uint64_t offset)
{
    struct direct_block *block = TAILQ_FIRST(&blocks);
    while (block && (block->copy != copy || block->offset != offset || block->peer != peer))
        block = TAILQ_NEXT(block, link);
    return block;
}

static struct direct_block *create_locked(unsigned peer, uint64_t copy, uint64_t offset, enum stage stage)
{
    struct direct_block *block = malloc(sizeof *block);
    if (!block)
        outbox_exit(-ENOMEM);
    *block = (struct direct_block){.peer = peer, .copy = copy, .offset = offset, .stage = stage};
    TAILQ_INSERT_TAIL(&blocks, block, link);
    return block;
}

static void return_slot(struct direct_block *block)
{
    if (block->taken.ring)
        ring_return(&block->taken);
    block->taken.ring = NULL;
}

/* A target's slot that has not been filled holds another copy's bytes, which must not reach the device. */
static void destroy_locked(struct direct_block *block)
{
    if (block->taken.ring && block->taken.request.action == BLOCK_FETCH)
        memset(block->taken.bytes, 0, block->taken.request.size);
    return_slot(block);
    TAILQ_REMOVE(&blocks, block, link);
    free(block);
}

static bool is_abandoned_locked(uint64_t copy)
{
    return map_get(&abandoned, copy) != 0;
}

void direct_blocks_add(const struct bulk_block *taken)
{
    const struct block_request *request = &taken->request;
    bool is_target = request->action == BLOCK_FETCH;
    pthread_mutex_lock(&lock);
    struct direct_block *block = find_locked(taken->peer, request->transfer, request->offset);
    if (block && block->stage == STAGE_WANTED && !is_target)
        block->stage = STAGE_TO_SEND;
    else
        block = create_locked(taken->peer, request->transfer, request->offset, is_target ? STAGE_TO_ASK : STAGE_READY);
    block->taken = *taken;
    bool is_owed = block->stage != STAGE_READY;
    if (is_abandoned_locked(block->copy))
        destroy_locked(block);
    pthread_mutex_unlock(&lock);
    if (is_owed)
        wake_sender(taken->peer);
}

/* ---- Sending */

/* The short frames go first, since the peer's next blocks wait for them. */
static struct direct_block *find_owed_locked(unsigned peer)
{
    struct direct_block *block, *to_send = NULL;
    TAILQ_FOREACH (block, &blocks, link) {
        if (block->peer != peer)
            continue;
        if (block->stage == STAGE_TO_ASK || block->stage == STAGE_TO_CONFIRM)
            return block;
        if (block->stage == STAGE_TO_SEND && !to_send)
            to_send = block;
    }
    return to_send;
}

static struct direct_output take_locked(struct direct_block *block)
{
    struct direct_output out = {.frame = {.subject = block->copy, .detail = block->offset}};
    if (block->stage == STAGE_TO_ASK) {
        out.frame.type = DIRECT_ASK;
        block->stage = STAGE_ASKED;
    } else if (block->stage == STAGE_TO_CONFIRM) {
        out.frame.type = DIRECT_CONFIRM;
        destroy_locked(block);
    } else {
        out.frame.type = DIRECT_BLOCK;
        out.frame.size = block->taken.request.size;
        out.bytes = block->taken.bytes;
        out.block = block;
        block->stage = STAGE_SENDING;
        block->must_repeat = false;
    }
    return out;
}

bool direct_blocks_next(unsigned peer, struct direct_output *out)
{
    pthread_mutex_lock(&lock);
    struct direct_block *block = find_owed_locked(peer);
    bool found = block != NULL;
    if (found)
        *out = take_locked(block);
    pthread_mutex_unlock(&lock);
    return found;
}

void direct_blocks_end_sending(struct direct_block *block)
{
    pthread_mutex_lock(&lock);
    unsigned peer = block->peer;
    bool must_repeat = block->must_repeat;
    block->stage = must_repeat ? STAGE_TO_SEND : STAGE_SENT;
    if (block->is_confirmed || is_abandoned_locked(block->copy))
        destroy_locked(block);
    pthread_mutex_unlock(&lock);
    if (must_repeat)
        wake_sender(peer);
}

/* ---- Receiving. Each of these gets the block that the frame names, or null. */

static void hear_ask_locked(unsigned peer, const struct frame *frame, struct direct_block *block)
{
    if (!block && !is_abandoned_locked(frame->subject))
        create_locked(peer, frame->subject, frame->detail, STAGE_WANTED);
    else if (block && block->stage == STAGE_READY)
        block->stage = STAGE_TO_SEND;
}

/* A block that is only wanted was asked for again just as its answer came. */
static void hear_confirm_locked(struct direct_block *block)
{
    if (block && block->stage == STAGE_SENDING)
        block->is_confirmed = true;
    else if (block && (block->stage == STAGE_WANTED || block->stage == STAGE_TO_SEND || block->stage == STAGE_SENT))
        destroy_locked(block);
}

/* A block that is not known has come before, and its confirmation was lost. */
static bool hear_block_locked(unsigned peer, const struct frame *frame, struct direct_block *block,
                              struct direct_block **to_fill)
{
    if (!block)
        create_locked(peer, frame->subject, frame->detail, STAGE_TO_CONFIRM);
    if (!block || (block->stage != STAGE_TO_ASK && block->stage != STAGE_ASKED))
        return true;
    if (frame->size != block->taken.request.size)
        return false;
    block->stage = STAGE_RECEIVING;
    *to_fill = block;
    return true;
}

bool direct_blocks_hear(unsigned peer, const struct frame *frame, struct direct_block **block, void **bytes)
{
    *block = NULL;
    if (!frame->subject || frame->type > DIRECT_CONFIRM ||
        frame->size > (frame->type == DIRECT_BLOCK ? RING_SLOT_SIZE : 0))
        return false;
    bool is_sound = true;
    pthread_mutex_lock(&lock);
    struct direct_block *named = find_locked(peer, frame->subject, frame->detail);
    if (frame->type == DIRECT_ASK)
        hear_ask_locked(peer, frame, named);
    else if (frame->type == DIRECT_CONFIRM)
        hear_confirm_locked(named);
    else
        is_sound = hear_block_locked(peer, frame, named, block);
    *bytes = *block ? (*block)->taken.bytes : NULL;
    pthread_mutex_unlock(&lock);
    if (frame->type != DIRECT_CONFIRM && !*block)
        wake_sender(peer);
    return is_sound;
}

void direct_blocks_end_receiving(struct direct_block *block, bool is_complete)
{
    pthread_mutex_lock(&lock);
    unsigned peer = block->peer;
    block->stage = is_complete ? STAGE_TO_CONFIRM : STAGE_TO_ASK;
    if (is_complete)
        return_slot(block);
    else if (is_abandoned_locked(block->copy))
        destroy_locked(block);
    pthread_mutex_unlock(&lock);
    wake_sender(peer);
}

bool direct_blocks_hear_whole(unsigned peer, const void *whole, size_t size)
{
    const struct frame *frame = whole;
    struct direct_block *block;
    void *bytes;
    if (size < sizeof *frame || frame->size != size - sizeof *frame || !direct_blocks_hear(peer, frame, &block, &bytes))
        return false;
    if (block) {
        memcpy(bytes, frame + 1, frame->size);
        direct_blocks_end_receiving(block, true);
    }
    return true;
}

/* ---- Failures */

void direct_blocks_repeat(unsigned peer)
{
    pthread_mutex_lock(&lock);
    struct direct_block *block;
    TAILQ_FOREACH (block, &blocks, link) {
        if (block->peer != peer)
            continue;
        block->must_repeat = true;
        if (block->stage == STAGE_ASKED)
            block->stage = STAGE_TO_ASK;
        else if (block->stage == STAGE_SENT)
            block->stage = STAGE_TO_SEND;
    }
    pthread_mutex_unlock(&lock);
    wake_sender(peer);
}

/* A block whose slot a thread is reading or writing is left to that thread. */
void direct_blocks_abandon(uint64_t copy)
{
    pthread_mutex_lock(&lock);
    if (!map_put(&abandoned, copy, true))
        outbox_exit(-ENOMEM);
    for (struct direct_block *block = TAILQ_FIRST(&blocks), *next; block; block = next) {
        next = TAILQ_NEXT(block, link);
        if (block->copy == copy && block->stage != STAGE_SENDING && block->stage != STAGE_RECEIVING)
            destroy_locked(block);
    }
    pthread_mutex_unlock(&lock);
}

/* The frames of a copy between two workers. One module plays both ends, as the peers SOURCE and TARGET. The input says
 * when blocks become ready, which frames arrive, come twice or are lost, and what a forger sends. Unless there is a
 * forger, the copy must end with the right bytes once the ends have repeated themselves. */
#include "fuzz.h"
#include "worker/core/outbox.h"
#include "worker/transfer/direct_blocks.h"

#include <sys/param.h>

enum { SOURCE, TARGET, BLOCKS = 4, SIZE = 8 };
enum step { STEP_ADD, STEP_PASS, STEP_PASS_TWICE, STEP_LOSE, STEP_BREAK_OFF, STEP_REPEAT, STEP_FORGE, STEP_COUNT };

struct whole {
    struct frame frame;
    uint8_t bytes[2 * SIZE];
};

static uint64_t copy;
static struct end {
    struct ring ring;
    uint8_t *slots[BLOCKS]; /* each is freed when it is returned, so that a later use is a finding */
    uint8_t results[BLOCKS];
    unsigned added, returned;
} ends[2];

void outbox_exit(int cause)
{
    (void)cause;
    abort();
}

void ring_return(const struct bulk_block *taken)
{
    struct end *end = (struct end *)taken->ring;
    end->results[taken->number] = taken->bytes[SIZE - 1];
    end->returned++;
    free(end->slots[taken->number]);
}

static void ignore(unsigned peer)
{
    (void)peer;
}

static void add(unsigned side)
{
    struct end *end = &ends[side];
    if (end->added == BLOCKS)
        return;
    unsigned number = end->added++;
    EXPECT(end->slots[number] = malloc(SIZE));
    memset(end->slots[number], side == SOURCE ? (int)number + 1 : 0, SIZE);
    struct block_request request = {copy, (uint64_t)number * SIZE, 0, SIZE, side == SOURCE ? BLOCK_STORE : BLOCK_FETCH};
    direct_blocks_add(&(struct bulk_block){request, false, end->slots[number], &end->ring, number, !side});
}

/* Returns false if the side owes nothing. */
static bool send_one(unsigned side, enum step step)
{
    struct direct_output out;
    if (!direct_blocks_next(!side, &out))
        return false;
    struct whole whole = {.frame = out.frame};
    if (out.block) {
        memcpy(whole.bytes, out.bytes, SIZE);
        direct_blocks_end_sending(out.block);
    }
    struct direct_block *block = NULL;
    if (step == STEP_BREAK_OFF)
        EXPECT(direct_blocks_hear(side, &whole.frame, &block, &(void *){NULL}));
    if (block)
        direct_blocks_end_receiving(block, false);
    for (int i = step == STEP_PASS_TWICE ? 2 : step == STEP_PASS; i > 0; i--)
        EXPECT(direct_blocks_hear_whole(side, &whole, sizeof whole.frame + whole.frame.size));
    return true;
}

/* Returns how much of the input it has used. The frame names this copy, so that nothing of it outlasts the run. */
static size_t forge(unsigned side, const uint8_t *data, size_t size)
{
    struct whole whole = {0};
    size_t used = MIN(size, sizeof whole);
    memcpy(&whole, data, used);
    whole.frame.subject = whole.frame.subject ? copy : 0;
    direct_blocks_hear_whole(side, &whole, MIN(used, sizeof whole.frame + whole.frame.size % (2 * SIZE + 1)));
    return used;
}

static void finish(void)
{
    for (unsigned side = SOURCE; side <= TARGET; side++) {
        while (ends[side].added < BLOCKS)
            add(side);
        direct_blocks_repeat(side);
    }
    while (send_one(SOURCE, STEP_PASS) || send_one(TARGET, STEP_PASS))
        continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    direct_blocks_on_output(ignore);
    copy++;
    memset(ends, 0, sizeof ends);
    bool is_forged = false;
    for (size_t at = 0; at < size;) {
        unsigned side = data[at] & 1;
        enum step step = (data[at++] >> 1) % STEP_COUNT;
        is_forged |= step == STEP_FORGE;
        if (step == STEP_ADD)
            add(side);
        else if (step == STEP_REPEAT)
            direct_blocks_repeat(side);
        else if (step == STEP_FORGE)
            at += forge(side, data + at, size - at);
        else
            send_one(side, step);
    }
    finish();
    for (unsigned number = 0; !is_forged && number < BLOCKS; number++)
        EXPECT(ends[TARGET].results[number] == number + 1 && ends[SOURCE].returned == BLOCKS);
    direct_blocks_abandon(copy);
    EXPECT(ends[SOURCE].returned == BLOCKS && ends[TARGET].returned == BLOCKS);
    return 0;
}

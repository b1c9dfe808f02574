#include "ptx/compile/liveness.h"

#include <string.h>

/* The analyses work on bit sets over basic blocks. Only a register that is used outside the block that defines it gets
 * a bit. */
struct basic_block {
    struct step *first, *last;
    struct basic_block *successors[2];
    uint64_t *used;    /* before any definition in the block */
    uint64_t *defined; /* in the block */
    uint64_t *changed; /* on entry: defined since the thread last resumed */
    uint64_t *live;    /* on entry */
    uint64_t *needed;  /* on entry: read or saved before the thread next resumes */
    uint64_t *saved;   /* by the suspension that ends the block */
};

struct flow {
    struct job *job;
    struct basic_block *blocks;
    size_t block_count, words;
    uint32_t *bits;      /* by register: its bit plus one, or 0 */
    uint32_t *registers; /* by bit */
};

static bool ends_block(const struct step *step)
{
    return step->kind >= STEP_JUMP || !step->next || step->next->kind == STEP_LABEL;
}

static void find_blocks(struct flow *flow, struct step *steps, uint32_t label_count)
{
    for (struct step *step = steps; step; step = step->next)
        flow->block_count += ends_block(step);
    flow->blocks = job_alloc(flow->job, flow->block_count * sizeof *flow->blocks);
    size_t *labelled = job_alloc(flow->job, label_count * sizeof *labelled);
    size_t index = 0;
    for (struct step *step = steps; step; step = step->next) {
        if (!flow->blocks[index].first)
            flow->blocks[index].first = step;
        if (step->kind == STEP_LABEL)
            labelled[step->number] = index;
        if (ends_block(step))
            flow->blocks[index++].last = step;
    }
    for (index = 0; index < flow->block_count; index++) {
        struct basic_block *block = &flow->blocks[index];
        if (block->last->kind != STEP_UNREACHABLE && block->last->next)
            block->successors[0] = block + 1;
        if (block->last->kind == STEP_JUMP)
            block->successors[1] = &flow->blocks[labelled[block->last->number]];
    }
}

static void number_registers(struct flow *flow, uint32_t register_count)
{
    flow->bits = job_alloc(flow->job, register_count * sizeof *flow->bits);
    flow->registers = job_alloc(flow->job, register_count * sizeof *flow->registers);
    size_t *defined_in = job_alloc(flow->job, register_count * sizeof *defined_in);
    uint32_t count = 0;
    for (size_t index = 0; index < flow->block_count; index++) {
        for (struct step *step = flow->blocks[index].first; step != flow->blocks[index].last->next; step = step->next) {
            if (step->kind == STEP_DEFINE)
                defined_in[step->number] = index + 1;
            if (step->kind == STEP_USE && defined_in[step->number] != index + 1 && !flow->bits[step->number]) {
                flow->registers[count++] = step->number;
                flow->bits[step->number] = count;
            }
        }
    }
    flow->words = (count + 63) / 64;
}

static void summarize(struct flow *flow, struct basic_block *block)
{
    uint64_t **sets[] = {&block->used, &block->defined, &block->changed, &block->live, &block->needed, &block->saved};
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        *sets[i] = job_alloc(flow->job, flow->words * sizeof(uint64_t));
    for (struct step *step = block->first; step != block->last->next; step = step->next) {
        if ((step->kind != STEP_USE && step->kind != STEP_DEFINE) || !flow->bits[step->number])
            continue;
        uint32_t bit = flow->bits[step->number] - 1;
        uint64_t mask = 1ULL << bit % 64;
        if (step->kind == STEP_DEFINE)
            block->defined[bit / 64] |= mask;
        else
            block->used[bit / 64] |= mask & ~block->defined[bit / 64];
    }
}

static bool suspends(const struct basic_block *block)
{
    return block->last->kind == STEP_SUSPEND;
}

static bool grow(uint64_t *word, uint64_t more)
{
    more &= ~*word;
    *word |= more;
    return more;
}

static bool spread_changed(const struct flow *flow)
{
    bool grew = false;
    for (struct basic_block *block = flow->blocks; block < flow->blocks + flow->block_count; block++)
        for (size_t s = 0; s < 2 && !suspends(block); s++)
            for (size_t i = 0; block->successors[s] && i < flow->words; i++)
                grew |= grow(&block->successors[s]->changed[i], block->changed[i] | block->defined[i]);
    return grew;
}

static bool spread_live(const struct flow *flow)
{
    bool grew = false;
    for (size_t index = flow->block_count; index-- > 0;) {
        struct basic_block *block = &flow->blocks[index];
        for (size_t i = 0; i < flow->words; i++) {
            uint64_t live = 0;
            uint64_t needed = 0;
            for (size_t s = 0; s < 2; s++) {
                live |= block->successors[s] ? block->successors[s]->live[i] : 0;
                needed |= block->successors[s] ? block->successors[s]->needed[i] : 0;
            }
            if (suspends(block))
                needed = block->saved[i] = live & (block->changed[i] | block->defined[i]);
            grew |= grow(&block->live[i], block->used[i] | (live & ~block->defined[i]));
            grew |= grow(&block->needed[i], block->used[i] | (needed & ~block->defined[i]));
        }
    }
    return grew;
}

static struct register_list *list(const struct flow *flow, const uint64_t *set)
{
    size_t count = 0;
    for (size_t i = 0; i < flow->words; i++)
        count += __builtin_popcountll(set[i]);
    struct register_list *list = job_alloc(flow->job, sizeof *list);
    list->numbers = job_alloc(flow->job, count * sizeof *list->numbers);
    for (size_t i = 0; i < flow->words; i++)
        for (uint64_t word = set[i]; word; word &= word - 1)
            list->numbers[list->count++] = flow->registers[i * 64 + __builtin_ctzll(word)];
    return list;
}

void liveness_plan(struct job *job, struct step *steps, uint32_t register_count, uint32_t label_count)
{
    struct flow flow = {.job = job};
    find_blocks(&flow, steps, label_count);
    number_registers(&flow, register_count);
    for (size_t index = 0; index < flow.block_count; index++)
        summarize(&flow, &flow.blocks[index]);
    while (spread_changed(&flow))
        continue;
    while (spread_live(&flow))
        continue;
    for (struct basic_block *block = flow.blocks; block < flow.blocks + flow.block_count; block++) {
        if (suspends(block)) {
            block->last->saved = list(&flow, block->saved);
            block->last->restored = list(&flow, block[1].needed);
        }
    }
}

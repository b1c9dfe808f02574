#include "ptx/emit/warp.h"

#include "ptx/emit/flow.h"

static void request(struct emitter *e, const char *field, unsigned operand, enum type type)
{
    emit_code(e, "t->%s=%s;", field, emit_read(e, &e->operands[operand], type));
}

/* Sets the lanes that take part. The mask is the operand after the first `count`. The forms from before Volta have no
 * .sync and no mask, and use the lanes that are active. */
static void request_mask(struct emitter *e, unsigned count)
{
    bool has_mask = emit_take(e, MOD_sync);
    emit_expect_operands(e, count + has_mask, count + has_mask);
    if (has_mask) {
        request(e, "mask", count, TYPE_u32);
    } else {
        emit_converge(e);
        emit_code(e, "t->mask=t->result;");
    }
}

void emit_active_mask(struct emitter *e)
{
    emit_expect_operands(e, 1, 1);
    emit_converge(e);
    emit_write(e, &e->operands[0], TYPE_b32, "t->result");
}

void emit_sleep(struct emitter *e)
{
    emit_expect_operands(e, 1, 1);
    const char *nanoseconds = emit_read(e, &e->operands[0], TYPE_u32);
    emit_code(e, "t->value=b->host->clock()+MINIMUM(%s,1000000);", nanoseconds); /* PTX's limit is a millisecond */
    emit_wait(e, "WAIT_SPIN");
}

void emit_shuffle(struct emitter *e)
{
    enum modifier mode = emit_take_range(e, MOD_up, MOD_idx);
    if (!mode)
        emit_unsupported(e);
    request_mask(e, 4);
    request(e, "value", 1, TYPE_b32);
    request(e, "first", 2, TYPE_u32);
    request(e, "second", 3, TYPE_u32);
    emit_wait(e, emit_string(e, "WAIT_SHUFFLE_UP+%d", mode - MOD_up));
    emit_write_pair(e, &e->operands[0], TYPE_b32, "t->result", "t->flag");
}

void emit_vote(struct emitter *e)
{
    static const char *const results[] = {"t->result==t->first", "t->result!=0", "!t->result||t->result==t->first",
                                          "t->result"};
    enum modifier mode = emit_take_range(e, MOD_all, MOD_ballot);
    if (!mode)
        emit_unsupported(e);
    request_mask(e, 2);
    request(e, "value", 1, TYPE_pred);
    emit_wait(e, "WAIT_BALLOT");
    emit_write(e, &e->operands[0], mode == MOD_ballot ? TYPE_b32 : TYPE_pred, results[mode - MOD_all]);
}

void emit_match(struct emitter *e)
{
    enum modifier mode = emit_take_range(e, MOD_all, MOD_any);
    if (!mode || (e->type != TYPE_b32 && e->type != TYPE_b64))
        emit_unsupported(e);
    request_mask(e, 2);
    request(e, "value", 1, e->type);
    emit_wait(e, mode == MOD_all ? "WAIT_MATCH_ALL" : "WAIT_MATCH_ANY");
    emit_write_pair(e, &e->operands[0], TYPE_b32, "t->result", "t->result!=0");
}

void emit_reduce(struct emitter *e)
{
    static const char *const kinds[] = {"AND", "OR", "XOR", "ADD", "MIN", "MAX"};
    enum modifier operation = emit_take_range(e, MOD_and, MOD_max);
    if (!operation || !type_is_integer(e->type))
        emit_unsupported(e);
    request_mask(e, 2);
    request(e, "value", 1, e->type);
    emit_wait(e, emit_string(e, "WAIT_REDUCE_%s", kinds[operation - MOD_and]));
    emit_write(e, &e->operands[0], e->type, "t->result");
}

/* bar.red d, barrier{, count}, predicate */
static void reducing_barrier(struct emitter *e)
{
    enum modifier operation = emit_take(e, MOD_popc) ? MOD_popc : emit_take_range(e, MOD_and, MOD_or);
    if (!operation)
        emit_unsupported(e);
    emit_expect_operands(e, 3, 4);
    request(e, "first", 1, TYPE_u32);
    if (e->instruction->operand_count == 4)
        request(e, "second", 2, TYPE_u32);
    request(e, "value", e->instruction->operand_count - 1, TYPE_pred);
    emit_wait(e, "WAIT_BARRIER");
    if (operation == MOD_popc)
        emit_write(e, &e->operands[0], TYPE_u32, "t->result");
    else
        emit_write(e, &e->operands[0], TYPE_pred, operation == MOD_and ? "t->flag" : "t->result!=0");
}

void emit_barrier(struct emitter *e)
{
    if (emit_take(e, MOD_warp)) {
        request_mask(e, 0);
        emit_wait(e, "WAIT_WARP");
        return;
    }
    enum modifier kind = emit_take_range(e, MOD_sync, MOD_red);
    if (!kind || emit_has(e, MOD_cluster))
        emit_unsupported(e);
    emit_expect_operands(e, 1, kind == MOD_red ? 4 : 2);
    bool counted = e->instruction->operand_count > 1;
    if (kind == MOD_sync && !counted && e->operands[0].kind == OPERAND_CONSTANT && !e->operands[0].value) {
        emit_step(e, STEP_SUSPEND, 0, "STATUS_BARRIER");
        return;
    }
    emit_code(e, "t->mask=~0u;t->second=0;t->value=0;");
    if (kind == MOD_red) {
        reducing_barrier(e);
        return;
    }
    request(e, "first", 0, TYPE_u32);
    if (counted)
        request(e, "second", 1, TYPE_u32);
    emit_wait(e, kind == MOD_sync ? "WAIT_BARRIER" : "WAIT_BARRIER_ARRIVE");
}

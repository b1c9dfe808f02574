#include "ptx/emit/atomic.h"

#include "ptx/emit/float.h"
#include "ptx/emit/memory.h"

static const char *half_update(struct emitter *e, enum modifier operation, unsigned half)
{
    const char *a = emit_decode(e, "old", e->type, half, false);
    const char *b = emit_decode(e, "x", e->type, half, false);
    const char *value = operation == MOD_add
                            ? emit_string(e, "%s+%s", a, b)
                            : emit_string(e, "%s64(%s,%s)", operation == MOD_min ? "min" : "max", a, b);
    return emit_encode(e, value, e->type, NULL, false);
}

/* The new value as an expression of `old`, `x` and `y`. */
static const char *update(struct emitter *e, enum modifier operation, enum modifier space)
{
    static const char *const integer[] = {
        [MOD_and] = "old&x",          [MOD_or] = "old|x",
        [MOD_xor] = "old^x",          [MOD_add] = "old+x",
        [MOD_min] = "MINIMUM(old,x)", [MOD_max] = "MAXIMUM(old,x)",
        [MOD_inc] = "old>=x?0:old+1", [MOD_dec] = "!old||old>x?x:old-1",
        [MOD_cas] = "old==x?y:old",   [MOD_exch] = "x",
    };
    const struct type_info *type = &ptx_types[e->type];
    if (type_is_integer(e->type) && type->bytes <= 8)
        return integer[operation];
    if (type->class == CLASS_FLOAT && operation == MOD_add) {
        if (e->type == TYPE_f64 || space == MOD_shared)
            return "old+x";
        /* On a GPU an atomic float add flushes subnormals in global memory, but not in shared memory. */
        return "(u64)(address-shared)<SHARED_BYTES?old+x:flush32(flush32(old)+flush32(x))";
    }
    if (type->class != CLASS_HALF || operation < MOD_add || operation > MOD_max)
        emit_unsupported(e);
    emit_take(e, MOD_noftz);
    const char *low = half_update(e, operation, 0);
    return type->bytes == 2 ? low : emit_string(e, "%s|(u32)%s<<16", low, half_update(e, operation, 1));
}

void emit_atomic(struct emitter *e)
{
    static const char *const builtins[MOD_COUNT] = {[MOD_and] = "fetch_and",
                                                    [MOD_or] = "fetch_or",
                                                    [MOD_xor] = "fetch_xor",
                                                    [MOD_add] = "fetch_add",
                                                    [MOD_exch] = "exchange_n"};
    enum modifier space = emit_take_space(e);
    enum modifier operation = emit_take_range(e, MOD_and, MOD_exch);
    emit_take_range(e, MOD_relaxed, MOD_acq_rel);
    if (!operation || emit_take_range(e, MOD_v2, MOD_v8))
        emit_unsupported(e);
    const char *next = update(e, operation, space);
    bool returns = e->instruction->opcode == OP_atom;
    unsigned count = returns + 2 + (operation == MOD_cas);
    emit_expect_operands(e, count, count + emit_take(e, MOD_cache_hint));

    const struct operand *inputs = e->operands + returns;
    const char *type = ptx_types[e->type].c;
    const char *address = emit_address(e, &inputs[0], space, ptx_types[e->type].bytes);
    emit_code(e, "{u8 *address=%s;%s old,x=%s;", address, type, emit_read(e, &inputs[1], e->type));
    if (operation == MOD_cas)
        emit_code(e, "%s y=%s;", type, emit_read(e, &inputs[2], e->type));
    if (space == MOD_shared)
        emit_code(e, "UPDATE_SHARED(%s,address,%s);", type, next);
    else if (builtins[operation] && type_is_integer(e->type))
        emit_code(e, "old=__atomic_%s((%s*)address,x,__ATOMIC_SEQ_CST);", builtins[operation], type);
    else
        emit_code(e, "UPDATE_ATOMICALLY(%s,address,%s);", type, next);
    if (returns) {
        emit_write(e, &e->operands[0], e->type, "old");
        e->counts.polls += e->operands[0].kind == OPERAND_REGISTER && e->registers[e->operands[0].number].read;
    }
    emit_code(e, "}");
}

void emit_fence(struct emitter *e)
{
    e->unused = 0;
    e->counts.polls++; /* with a fence in a loop, even plain loads can see other threads' writes */
    emit_code(e, "__atomic_thread_fence(__ATOMIC_SEQ_CST);");
}

void emit_copy(struct emitter *e)
{
    if (!emit_take(e, MOD_async))
        emit_unsupported(e);
    if (emit_take_range(e, MOD_commit_group, MOD_wait_all))
        return;
    enum modifier space = emit_take_space(e);
    /* Without .noinc the instruction adds one to the pending count and then arrives, which cancel out. */
    if (emit_take(e, MOD_mbarrier)) {
        emit_take(e, MOD_arrive);
        emit_expect_operands(e, 1, 1);
        if (emit_take(e, MOD_noinc))
            emit_code(e, "mbarrier_arrive((u64*)%s,1,0);", emit_address(e, &e->operands[0], space, 8));
        return;
    }
    emit_take(e, MOD_cg);
    unsigned hints = emit_take(e, MOD_cache_hint);
    emit_expect_operands(e, 3 + hints, 4 + hints);
    uint64_t size = e->operands[2].value;
    if (space != MOD_shared || !emit_take(e, MOD_global) || (size != 4 && size != 8 && size != 16))
        emit_unsupported(e);
    const char *copied = emit_string(e, "%lu", size);
    if (e->instruction->operand_count - hints == 4 && e->operands[3].type == TYPE_pred)
        copied = emit_string(e, "%s?0:%s", emit_read(e, &e->operands[3], TYPE_pred), copied);
    else if (e->instruction->operand_count - hints == 4)
        copied = emit_read(e, &e->operands[3], TYPE_u32);
    const char *to = emit_address(e, &e->operands[0], MOD_shared, size);
    emit_code(e, "copy_and_fill(%s,%s,%lu,%s);", to, emit_address(e, &e->operands[1], MOD_global, size), size, copied);
}

void emit_mbarrier(struct emitter *e)
{
    enum modifier space = emit_take_space(e);
    emit_take_range(e, MOD_relaxed, MOD_release);
    if (emit_take(e, MOD_inval))
        return;
    emit_expect_operands(e, 2, 4);
    const struct operand *operands = e->operands;
    if (emit_take(e, MOD_init)) {
        const char *address = emit_address(e, &operands[0], space, 8);
        emit_code(e, "*(u64*)%s=%s*((1ULL<<MBARRIER_EXPECTED)+1);", address, emit_read(e, &operands[1], TYPE_u32));
    } else if (emit_take(e, MOD_pending_count)) {
        emit_write(e, &operands[0], TYPE_u32,
                   emit_string(e, "%s&MBARRIER_COUNT_MASK", emit_read(e, &operands[1], TYPE_u64)));
    } else if (emit_take_range(e, MOD_test_wait, MOD_try_wait)) {
        emit_expect_operands(e, 3, 4);
        const char *phase = emit_take(e, MOD_parity)
                                ? emit_string(e, "%s&1", emit_read(e, &operands[2], TYPE_u32))
                                : emit_string(e, "%s>>MBARRIER_PHASE", emit_read(e, &operands[2], TYPE_u64));
        const char *address = emit_address(e, &operands[1], space, 8);
        emit_write(e, &operands[0], TYPE_pred, emit_string(e, "*(u64*)%s>>MBARRIER_PHASE!=(%s)", address, phase));
        e->counts.polls++;
    } else if (emit_take(e, MOD_arrive) || emit_take(e, MOD_arrive_drop)) {
        emit_take(e, MOD_noComplete);
        const char *count = e->instruction->operand_count > 2 ? emit_read(e, &operands[2], TYPE_u32) : "1";
        const char *address = emit_address(e, &operands[1], space, 8);
        emit_code(e, "{u64 state=mbarrier_arrive((u64*)%s,%s,%d);", address, count, emit_has(e, MOD_arrive_drop));
        emit_write(e, &operands[0], TYPE_u64, "state");
        emit_code(e, "}");
    } else {
        emit_unsupported(e);
    }
}

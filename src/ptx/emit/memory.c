#include "ptx/emit/memory.h"

#include "ptx/emit/flow.h"

/* Shared addresses wrap at 24 bits, which keeps every access within the guard areas. An offset up to this size is added
 * after wrapping; a larger one could then reach past the guards, so it is added before. */
enum { MAX_PLAIN_OFFSET = 1 << 20 };

enum modifier emit_take_space(struct emitter *e)
{
    return emit_take_range(e, MOD_global, MOD_shared);
}

static bool is_shared_symbol(const struct operand *operand)
{
    return operand->kind == OPERAND_SYMBOL &&
           (operand->symbol->kind == SYMBOL_SHARED || operand->symbol->kind == SYMBOL_DYNAMIC_SHARED);
}

/* The generic address, as a u8 pointer, of an operand without brackets or offset. */
static const char *generic_address(struct emitter *e, const struct operand *base, enum modifier space)
{
    bool narrow = base->kind == OPERAND_REGISTER && ptx_types[base->type].bytes < 8;
    const char *value = emit_read(e, base, narrow ? TYPE_u32 : TYPE_u64);
    if (space == MOD_shared || is_shared_symbol(base))
        return emit_string(e, "shared+SHARED_OFFSET(%s)", value);
    if (!narrow)
        return emit_string(e, "(u8*)%s", value);
    if (space != MOD_local && space != MOD_const)
        emit_fail(e, "this address needs a 64-bit register");
    return emit_string(e, "WIDEN(%s,%s)", space == MOD_local ? "b->local" : "data", value);
}

/* Emits a check of an address's alignment, unless it is known to hold or the register was checked since the last label
 * and has not changed. */
static void check_alignment(struct emitter *e, const struct operand *base, uint64_t offset, unsigned bytes)
{
    if (base->kind == OPERAND_REGISTER && offset % bytes == 0) {
        struct register_state *state = &e->registers[base->number];
        if (1U << state->zeros >= bytes || (state->checked_at == e->labels_passed && state->checked_alignment >= bytes))
            return;
        state->checked_at = e->labels_passed;
        state->checked_alignment = bytes;
    } else if (base->kind == OPERAND_SYMBOL && (offset % bytes == 0 || base->symbol->kind >= SYMBOL_FRAME)) {
        return;
    }
    emit_code(e, "if(UNLIKELY((%s+%lu)%%%u))goto misaligned;", emit_read(e, base, TYPE_u32), offset % bytes, bytes);
}

const char *emit_address(struct emitter *e, const struct operand *operand, enum modifier space, unsigned bytes)
{
    if (!operand->bracketed)
        emit_fail(e, "expected an address in brackets");
    struct operand base = *operand;
    base.bracketed = false;
    int64_t offset = 0;
    if (base.kind != OPERAND_CONSTANT) {
        offset = (int64_t)base.value;
        base.value = 0;
    }
    e->counts.accesses += !space || space == MOD_global;
    if (bytes > 1)
        check_alignment(e, &base, offset, bytes);
    if (space == MOD_shared && (offset > MAX_PLAIN_OFFSET || offset < -MAX_PLAIN_OFFSET)) {
        base.value = offset;
        offset = 0;
    }
    return emit_string(e, "(%s+(s64)%#lxULL)", generic_address(e, &base, space), offset);
}

/* What ld and st have in common. */
struct access {
    const struct operand *items;
    unsigned count;
    const char *address;
    const char *whole; /* the C type that covers all items of an ordered access, or NULL for a plain one */
    enum modifier order;
};

static struct access take_access(struct emitter *e, unsigned values, unsigned address)
{
    emit_expect_operands(e, 2, emit_take(e, MOD_cache_hint) ? 3 : 2);
    enum modifier space = emit_take_space(e);
    enum modifier vector = emit_take_range(e, MOD_v2, MOD_v8);
    const struct operand *operand = &e->operands[values];
    struct access access = {.items = operand, .count = vector ? 2U << (vector - MOD_v2) : 1};
    if (operand->kind == OPERAND_VECTOR)
        access.items = operand->items;
    if ((operand->kind == OPERAND_VECTOR ? operand->number : 1) != access.count)
        emit_fail(e, "this instruction moves %u values", access.count);
    unsigned bytes = ptx_types[e->type].bytes * access.count;
    if (!bytes || e->type == TYPE_pred)
        emit_fail(e, "this instruction needs a type");

    access.order = emit_take_range(e, MOD_volatile, MOD_cv);
    emit_take_range(e, MOD_volatile, MOD_cv);
    /* Much code shares data within a warp through volatile pointers alone, and relies on the lanes running in lockstep.
     * So the lanes wait for each other before such an access. */
    if (access.order == MOD_volatile && (space == MOD_shared || !space))
        emit_converge(e);
    if (access.order && bytes <= 16)
        access.whole = bytes == 16 ? "whole128" : ptx_types[bits_type(bytes)].c;
    else if (access.order && access.order < MOD_cg)
        emit_unsupported(e);
    access.address = emit_address(e, &e->operands[address], space, space == MOD_param ? 1 : bytes);
    return access;
}

void emit_load(struct emitter *e)
{
    struct access access = take_access(e, 0, 1);
    const char *type = ptx_types[e->type].c;
    e->counts.polls += access.order != MOD_NONE;
    if (!access.whole && access.count == 1) {
        emit_write(e, access.items, e->type, emit_string(e, "*(%s*)%s", type, access.address));
        return;
    }
    if (access.whole)
        emit_code(e, "{union{%s whole;%s v[%u];}u={*(volatile %s*)%s};%s *v=u.v;", access.whole, type, access.count,
                  access.whole, access.address, type);
    else
        emit_code(e, "{%s *v=(%s*)%s;", type, type, access.address);
    for (unsigned i = 0; i < access.count; i++)
        emit_write(e, &access.items[i], e->type, emit_string(e, "v[%u]", i));
    emit_code(e, "%s}", access.order == MOD_acquire ? "__atomic_thread_fence(__ATOMIC_ACQUIRE);" : "");
}

bool emit_is_tile_load(const struct emitter *e)
{
    const struct instruction *load = e->instruction;
    if (load->opcode != OP_ld || load->modifiers[0] != MOD_shared || load->modifiers[1] || load->operand_count != 2 ||
        ptx_types[e->type].bytes != 4 || e->operands[0].kind != OPERAND_REGISTER)
        return false;
    const struct operand *address = &e->operands[1];
    return address->bracketed && !address->negated && address->kind == OPERAND_REGISTER &&
           type_is_integer(address->type) && ptx_types[address->type].bytes == 4 &&
           e->registers[address->number].zeros >= 2 && address->value % 4 == 0 && address->value < MAX_PLAIN_OFFSET;
}

void emit_tile_load(struct emitter *e)
{
    struct operand base = {.kind = OPERAND_REGISTER, .type = e->operands[1].type, .number = e->operands[1].number};
    emit_take_space(e);
    const char *address = emit_read(e, &base, TYPE_u32);
    emit_step(e, STEP_TILE_LOAD, base.number, NULL);
    emit_write(e, &e->operands[0], e->type == TYPE_s32 ? TYPE_s32 : TYPE_u32,
               emit_string(e, "LOAD_TILE(%s,%lu)", address, e->operands[1].value));
}

void emit_store(struct emitter *e)
{
    struct access access = take_access(e, 1, 0);
    const char *type = ptx_types[e->type].c;
    if (access.order == MOD_release)
        emit_code(e, "__atomic_thread_fence(__ATOMIC_RELEASE);");
    if (access.whole)
        emit_code(e, "{union{%s whole;%s v[%u];}u;", access.whole, type, access.count);
    const char *target = access.whole ? "u.v" : emit_string(e, "((%s*)%s)", type, access.address);
    for (unsigned i = 0; i < access.count; i++)
        if (access.items[i].kind != OPERAND_SINK)
            emit_code(e, "%s[%u]=%s;", target, i, emit_read(e, &access.items[i], e->type));
    if (access.whole)
        emit_code(e, "*(volatile %s*)%s=u.whole;}", access.whole, access.address);
}

static enum type part_type(struct emitter *e, const struct operand *vector)
{
    unsigned bytes = ptx_types[e->type].bytes;
    if (!type_is_integer(e->type) || !vector->number || vector->number > bytes || bytes % vector->number)
        emit_fail(e, "a .%s cannot be cut into %u parts", ptx_types[e->type].name, vector->number);
    return bits_type(bytes / vector->number);
}

static void move_vector(struct emitter *e, unsigned count)
{
    const struct operand *to = &e->operands[0];
    const struct operand *from = &e->operands[1];
    if (to->kind != OPERAND_VECTOR || from->kind != OPERAND_VECTOR || to->number != count || from->number != count)
        emit_fail(e, "this instruction moves %u values", count);
    emit_code(e, "{");
    for (unsigned i = 0; i < count; i++)
        emit_code(e, "%s v%u=%s;", ptx_types[e->type].c, i, emit_read(e, &from->items[i], e->type));
    for (unsigned i = 0; i < count; i++)
        emit_write(e, &to->items[i], e->type, emit_string(e, "v%u", i));
    emit_code(e, "}");
}

void emit_move(struct emitter *e)
{
    emit_expect_operands(e, 2, 2);
    const struct operand *to = &e->operands[0];
    const struct operand *from = &e->operands[1];
    const char *type = ptx_types[e->type].c;
    enum modifier vector = emit_take_range(e, MOD_v2, MOD_v4);
    if (vector) {
        move_vector(e, vector == MOD_v2 ? 2 : 4);
    } else if (to->kind == OPERAND_VECTOR) {
        enum type part = part_type(e, to);
        emit_code(e, "{%s v=%s;", type, emit_read(e, from, e->type));
        for (unsigned i = 0; i < to->number; i++)
            emit_write(e, &to->items[i], part, emit_string(e, "v>>%u", 8 * i * ptx_types[part].bytes));
        emit_code(e, "}");
    } else if (from->kind == OPERAND_VECTOR) {
        enum type part = part_type(e, from);
        const char *value = "0";
        for (unsigned i = 0; i < from->number; i++)
            value = emit_string(e, "%s|(%s)%s<<%u", value, type, emit_read(e, &from->items[i], part),
                                8 * i * ptx_types[part].bytes);
        emit_write(e, to, e->type, value);
    } else {
        emit_write(e, to, e->type, emit_read(e, from, e->type));
    }
}

void emit_convert_address(struct emitter *e)
{
    emit_expect_operands(e, 2, 2);
    enum modifier space = emit_take_space(e);
    if (!space || !type_is_integer(e->type))
        emit_unsupported(e);
    const char *value;
    if (emit_take(e, MOD_to))
        value =
            emit_string(e, "%s%s", emit_read(e, &e->operands[1], e->type), space == MOD_shared ? "-(u64)shared" : "");
    else
        value = emit_string(e, "(u64)(%s)", generic_address(e, &e->operands[1], space));
    emit_write(e, &e->operands[0], e->type, value);
}

void emit_test_space(struct emitter *e)
{
    emit_expect_operands(e, 2, 2);
    const char *address = emit_read(e, &e->operands[1], TYPE_u64);
    const char *shared = emit_string(e, "%s-(u64)shared<SHARED_BYTES", address);
    const char *local = emit_string(e, "%s-(u64)b->local<b->local_bytes", address);
    const char *constant = emit_string(e, "%s-(u64)data<b->const_bytes", address);
    const char *tests[] = {
        [MOD_global] = emit_string(e, "!(%s||%s||%s)", shared, local, constant),
        [MOD_const] = constant,
        [MOD_local] = local,
        [MOD_param] = emit_string(e, "%s-(u64)params<%d", address, PTX_MAX_PARAM_BYTES),
        [MOD_shared] = shared,
    };
    enum modifier space = emit_take_space(e);
    if (!space)
        emit_unsupported(e);
    emit_write(e, &e->operands[0], TYPE_pred, tests[space]);
}

/* For instructions that need no code: hints about caches, and controls for overlapping kernels, since the kernels of
 * one stream never overlap here. */
void emit_nothing(struct emitter *e)
{
    e->unused = 0;
}

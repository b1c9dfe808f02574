#include "ptx/emit/emitter.h"

#include <string.h>

void emit_unsupported(struct emitter *e)
{
    const char *at = e->instruction->at;
    size_t length = strcspn(at, " \t\r\n;");
    emit_fail(e, "the CPU device does not support the instruction %.*s. This kernel needs a real GPU.",
              (int)(length < 120 ? length : 120), at);
}

void emit_step(struct emitter *e, enum step_kind kind, uint32_t number, const char *text)
{
    struct step *step = job_alloc(e->job, sizeof *step);
    *step = (struct step){.kind = kind, .number = number, .text = text};
    *e->last_step = step;
    e->last_step = &step->next;
    e->labels_passed += kind == STEP_LABEL;
    e->counts.suspensions += kind == STEP_SUSPEND;
    e->self->suspends |= kind == STEP_SUSPEND;
}

void emit_code(struct emitter *e, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = job_vformat(e->job, format, arguments);
    va_end(arguments);
    emit_step(e, STEP_TEXT, 0, text);
}

void emit_expect_operands(struct emitter *e, unsigned least, unsigned most)
{
    unsigned count = e->instruction->operand_count;
    if (count < least || count > most)
        emit_fail(e, "this instruction takes %u operands, not %u", count < least ? least : most, count);
}

bool emit_has(const struct emitter *e, enum modifier modifier)
{
    return memchr(e->instruction->modifiers, (int)modifier, MAX_MODIFIERS);
}

enum modifier emit_take_range(struct emitter *e, enum modifier first, enum modifier last)
{
    for (unsigned i = 0; i < MAX_MODIFIERS; i++) {
        enum modifier modifier = e->instruction->modifiers[i];
        if (modifier >= first && modifier <= last && e->unused >> i & 1) {
            e->unused &= ~(1U << i);
            return modifier;
        }
    }
    return MOD_NONE;
}

bool emit_take(struct emitter *e, enum modifier modifier)
{
    emit_take_range(e, modifier, modifier);
    return emit_has(e, modifier);
}

enum type bits_type(unsigned bytes)
{
    return TYPE_b8 + __builtin_ctz(bytes);
}

const char *register_c_type(enum type type)
{
    return ptx_types[ptx_types[type].class == CLASS_FLOAT ? type : bits_type(ptx_types[type].bytes)].c;
}

/* Converts a C expression between two types. If either is a float the bits are kept. Otherwise the value is truncated,
 * or extended according to the sign of `from`. */
static const char *reinterpret(struct emitter *e, const char *value, enum type from, enum type to)
{
    const struct type_info *source = &ptx_types[from];
    const struct type_info *target = &ptx_types[to];
    if (strcmp(source->c, target->c) == 0)
        return value;
    if (source->class == CLASS_FLOAT)
        value = emit_string(e, "BITS%u(%s)", 8 * source->bytes, value);
    if (target->class == CLASS_FLOAT)
        return emit_string(e, "FLOAT%u(%s)", 8 * target->bytes, value);
    return emit_string(e, "((%s)%s)", target->c, value);
}

static enum type storage_type(enum type type)
{
    return ptx_types[type].class == CLASS_FLOAT ? type : bits_type(ptx_types[type].bytes);
}

static void name_register(struct emitter *e, const struct operand *operand, enum type type, enum step_kind kind)
{
    if ((operand->type == TYPE_pred) != (type == TYPE_pred) || ptx_types[operand->type].bytes < ptx_types[type].bytes)
        emit_fail(e, "a .%s register cannot be a .%s operand", ptx_types[operand->type].name, ptx_types[type].name);
    e->registers[operand->number].type = operand->type;
    emit_step(e, kind, operand->number, NULL);
}

/* A symbol's address in its own state space: an offset for a shared variable, and a pointer for any other. */
static const char *symbol_address(struct emitter *e, const struct symbol *symbol)
{
    switch (symbol->kind) {
    case SYMBOL_SHARED:
        return emit_string(e, "%luULL", symbol->offset);
    case SYMBOL_DYNAMIC_SHARED:
        return emit_string(e, "%luULL", e->unit->layout.dynamic_offset);
    case SYMBOL_DATA:
        if (!symbol->defined)
            emit_fail(e, "the variable %.200s is declared but not defined. Link the code that has it.", symbol->name);
        return emit_string(e, "(u64)(data+%lu)", symbol->offset);
    case SYMBOL_FRAME:
        return emit_string(e, "(u64)(frame+%lu)", symbol->offset);
    case SYMBOL_KERNEL_PARAM:
        return emit_string(e, "(u64)(params+%lu)", symbol->offset);
    case SYMBOL_ARGUMENT:
        return emit_string(e, "(u64)arguments[%u]", symbol->number);
    case SYMBOL_FUNCTION:
        return emit_string(e, "%luULL", function_pointer(symbol));
    default:
        emit_fail(e, "the label %.200s is not a value", symbol->name);
    }
}

static const char *read_special(struct emitter *e, const struct operand *operand)
{
    const struct special_info *special = &ptx_specials[operand->number];
    e->counts.polls += operand->number >= SPECIAL_clock && operand->number <= SPECIAL_globaltimer_hi;
    return special->vector ? emit_string(e, "%s[%lu]", special->c, operand->value) : special->c;
}

static const char *read_constant(struct emitter *e, const struct operand *operand, enum type type)
{
    uint64_t bits = constant_bits(operand, type);
    if (type == TYPE_pred)
        return bits ? "1" : "0";
    if (ptx_types[type].class == CLASS_FLOAT)
        return emit_string(e, "FLOAT%u(%#lxULL)", 8 * ptx_types[type].bytes, bits);
    if (operand->type == TYPE_f64 && ptx_types[type].bytes == 4)
        bits = constant_bits(operand, TYPE_f32);
    return emit_string(e, "((%s)%#lxULL)", ptx_types[type].c, bits);
}

static const char *read_plain(struct emitter *e, const struct operand *operand, enum type type)
{
    const char *value;
    switch (operand->kind) {
    case OPERAND_REGISTER:
        name_register(e, operand, type, STEP_USE);
        value = emit_string(e, operand->value ? "(r%u+%#lxULL)" : "r%u", operand->number, operand->value);
        return reinterpret(e, value, operand->value ? TYPE_s128 : storage_type(operand->type), type);
    case OPERAND_CONSTANT:
        return read_constant(e, operand, type);
    case OPERAND_SPECIAL:
        return reinterpret(e, read_special(e, operand), TYPE_s128, type);
    case OPERAND_SYMBOL:
        value = symbol_address(e, operand->symbol);
        return reinterpret(e, emit_string(e, "(%s+%#lxULL)", value, operand->value), TYPE_u64, type);
    default:
        emit_fail(e, "expected a register or a constant as an operand");
    }
}

const char *emit_read(struct emitter *e, const struct operand *operand, enum type type)
{
    if (!type || operand->bracketed || (operand->negated && type != TYPE_pred))
        emit_fail(e, type ? "an operand has the wrong form" : "this instruction needs a type");
    const char *value = read_plain(e, operand, type);
    return operand->negated ? emit_string(e, "(!%s)", value) : value;
}

void emit_write(struct emitter *e, const struct operand *operand, enum type type, const char *value)
{
    if (operand->kind == OPERAND_SINK)
        return;
    if (!type || operand->kind != OPERAND_REGISTER || operand->bracketed || operand->negated || operand->value)
        emit_fail(e, type ? "the destination must be a register" : "this instruction needs a type");
    name_register(e, operand, type, STEP_DEFINE);
    e->registers[operand->number].checked_alignment = 0;
    value = emit_string(e, "(%s)(%s)", ptx_types[type].c, value);
    emit_code(e, "r%u=%s;", operand->number, reinterpret(e, value, type, storage_type(operand->type)));
}

void emit_write_pair(struct emitter *e, const struct operand *operand, enum type type, const char *value,
                     const char *flag)
{
    bool pair = operand->kind == OPERAND_PAIR;
    emit_write(e, pair ? &operand->items[0] : operand, type, value);
    if (pair)
        emit_write(e, &operand->items[1], TYPE_pred, flag);
}

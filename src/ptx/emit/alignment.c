#include "ptx/emit/alignment.h"

enum { MAX_ZEROS = 5, MAX_PASSES = 16 };

static unsigned least(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

static unsigned zeros_in(uint64_t value)
{
    return __builtin_ctzll(value | 1U << MAX_ZEROS);
}

static unsigned operand_zeros(const struct emitter *e, const struct operand *operand)
{
    unsigned zeros = zeros_in(operand->value);
    if (operand->kind == OPERAND_REGISTER)
        return least(zeros, e->registers[operand->number].zeros);
    if (operand->kind == OPERAND_SYMBOL && operand->symbol->kind >= SYMBOL_DATA &&
        operand->symbol->kind <= SYMBOL_FRAME)
        return least(zeros, zeros_in(operand->symbol->alignment));
    return operand->kind == OPERAND_CONSTANT && operand->type == TYPE_s64 ? zeros : 0;
}

/* Whether it works on integers, and its modifiers leave the low bits of the result as they would be without them. */
static bool is_plain(const struct instruction *instruction)
{
    for (unsigned i = 0; i < MAX_MODIFIERS && instruction->modifiers[i]; i++) {
        enum modifier modifier = instruction->modifiers[i];
        if (modifier != MOD_lo && modifier != MOD_wide && instruction->opcode != OP_cvta)
            return false;
    }
    return type_is_integer(instruction->types[0]) && (!instruction->types[1] || type_is_integer(instruction->types[1]));
}

static unsigned result_zeros(const struct emitter *e, const struct instruction *instruction)
{
    unsigned inputs[3] = {0};
    if (instruction->operands[0].kind != OPERAND_REGISTER || !is_plain(instruction))
        return 0;
    for (unsigned i = 1; i < instruction->operand_count && i <= 3; i++)
        inputs[i - 1] = operand_zeros(e, &instruction->operands[i]);
    const struct operand *last = &instruction->operands[instruction->operand_count - 1];
    switch (instruction->opcode) {
    case OP_mov:
    case OP_cvt:
    case OP_cvta:
    case OP_neg:
        return inputs[0];
    case OP_add:
    case OP_sub:
    case OP_or:
    case OP_xor:
    case OP_selp:
        return least(inputs[0], inputs[1]);
    case OP_and:
        return inputs[0] > inputs[1] ? inputs[0] : inputs[1];
    case OP_shl:
        return inputs[0] + (last->kind == OPERAND_CONSTANT && last->value < 64 ? last->value : 0);
    case OP_mul:
        return inputs[0] + inputs[1];
    case OP_mad:
        return least(inputs[0] + inputs[1], inputs[2]);
    default:
        return 0;
    }
}

/* Lowers what is known of a destination register to `zeros`. Returns whether that changed anything. */
static bool lower(struct emitter *e, const struct operand *destination, unsigned zeros)
{
    bool changed = false;
    if (destination->kind == OPERAND_REGISTER && !destination->bracketed &&
        zeros < e->registers[destination->number].zeros) {
        e->registers[destination->number].zeros = zeros;
        changed = true;
    }
    for (uint32_t i = 0; destination->kind >= OPERAND_VECTOR && i < destination->number; i++)
        changed |= lower(e, &destination->items[i], 0);
    return changed;
}

static void set_all(struct emitter *e, unsigned zeros)
{
    for (uint32_t number = 0; number < e->function->register_count; number++)
        e->registers[number].zeros = zeros;
}

void alignment_find(struct emitter *e)
{
    set_all(e, MAX_ZEROS);
    for (const struct symbol *param = e->function->params; param; param = param->next)
        if (param->kind == SYMBOL_REGISTER)
            e->registers[param->number].zeros = 0;
    for (unsigned pass = 0; pass < MAX_PASSES; pass++) {
        bool changed = false;
        for (const struct instruction *instruction = e->function->body; instruction; instruction = instruction->next)
            if (instruction->operand_count)
                changed |= lower(e, &instruction->operands[0], result_zeros(e, instruction));
        if (!changed)
            return;
    }
    set_all(e, 0);
}

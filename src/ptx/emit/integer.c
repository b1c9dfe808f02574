#include "ptx/emit/integer.h"

static bool is_signed(enum type type)
{
    return ptx_types[type].class == CLASS_SIGNED;
}

static const char *carry_product(struct emitter *e)
{
    const char *a = emit_read(e, &e->operands[1], e->type);
    const char *b = emit_read(e, &e->operands[2], e->type);
    const struct type_info *type = &ptx_types[e->type];
    if (emit_take(e, MOD_hi))
        return emit_string(e, "((%s)%s*%s>>%u)", ptx_types[type->wide].c, a, b, 8 * type->bytes);
    emit_take(e, MOD_lo);
    return emit_string(e, "(%s*%s)", a, b);
}

/* As in the hardware, a subtraction adds the complement, and so leaves the flag set when it does not borrow. */
void emit_carry(struct emitter *e)
{
    static const struct operand flag = {.kind = OPERAND_REGISTER, .type = TYPE_pred, .number = CARRY_REGISTER};
    enum opcode opcode = e->instruction->opcode;
    bool multiplies = opcode == OP_mad || opcode == OP_madc;
    bool subtracts = opcode == OP_sub || opcode == OP_subc;
    bool chained = opcode == OP_addc || opcode == OP_subc || opcode == OP_madc;
    unsigned bytes = ptx_types[e->type].bytes;
    if (!type_is_integer(e->type) || (bytes != 4 && bytes != 8) ||
        !(multiplies || subtracts || chained || opcode == OP_add))
        emit_unsupported(e);
    emit_expect_operands(e, 3 + multiplies, 3 + multiplies);

    enum type bits = bits_type(bytes);
    const char *wide = ptx_types[ptx_types[bits].wide].c;
    const char *a = multiplies ? carry_product(e) : emit_read(e, &e->operands[1], bits);
    const char *b = emit_read(e, &e->operands[2 + multiplies], bits);
    const char *carry = chained ? emit_read(e, &flag, TYPE_pred) : emit_string(e, "%d", subtracts);
    emit_code(e, "{%s sum=(%s)(%s)%s+%s%s+%s;", wide, wide, ptx_types[bits].c, a, subtracts ? "~" : "", b, carry);
    emit_write(e, &e->operands[0], bits, "sum");
    if (emit_take(e, MOD_cc))
        emit_write(e, &flag, TYPE_pred, emit_string(e, "sum>>%u", 8 * bytes));
    emit_code(e, "}");
}

void emit_dot_product(struct emitter *e)
{
    emit_expect_operands(e, 4, 4);
    bool pairs = e->instruction->opcode == OP_dp2a;
    bool high = pairs && !emit_take(e, MOD_lo) && emit_take(e, MOD_hi);
    const char *a = emit_read(e, &e->operands[1], TYPE_u32);
    const char *b = emit_read(e, &e->operands[2], TYPE_u32);
    const char *c = emit_read(e, &e->operands[3], TYPE_u32);
    emit_write(e, &e->operands[0], TYPE_u32,
               emit_string(e, "dot_product(%s,%d,%s>>%d,%d,%d)+%s", a, is_signed(e->type), b, high ? 16 : 0,
                           is_signed(e->instruction->types[1]), pairs ? 2 : 4, c));
}

/* One element's result, from the s64 variables x and y. */
static const char *video_operation(struct emitter *e)
{
    static const char *const relations[] = {"x==y", "x!=y", "x<y", "x<=y", "x>y", "x>=y"};
    enum modifier modifier;
    switch (e->instruction->opcode) {
    case OP_vabsdiff:
    case OP_vabsdiff2:
    case OP_vabsdiff4:
        return "x<y?y-x:x-y";
    case OP_vadd:
    case OP_vadd2:
    case OP_vadd4:
        return "x+y";
    case OP_vavrg2:
    case OP_vavrg4:
        return "(x+y+(x+y>=0))>>1";
    case OP_vmax:
    case OP_vmax2:
    case OP_vmax4:
        return "MAXIMUM(x,y)";
    case OP_vmin:
    case OP_vmin2:
    case OP_vmin4:
        return "MINIMUM(x,y)";
    case OP_vsub:
    case OP_vsub2:
    case OP_vsub4:
        return "x-y";
    case OP_vshl:
    case OP_vshr:
        modifier = emit_take_range(e, MOD_clamp, MOD_wrap);
        if (!modifier)
            emit_unsupported(e);
        return emit_string(e, "x%s(%s)", e->instruction->opcode == OP_vshl ? "<<" : ">>",
                           modifier == MOD_wrap ? "y%32" : "MINIMUM(y,32)");
    default:
        modifier = emit_take_range(e, MOD_eq, MOD_ge);
        if (!modifier)
            emit_unsupported(e);
        return relations[modifier - MOD_eq];
    }
}

/* vadd, vadd2, vadd4 and their kin, on whole registers. vset has no type for its result, which is unsigned. */
void emit_video(struct emitter *e)
{
    enum opcode opcode = e->instruction->opcode;
    bool compares = opcode == OP_vset || opcode == OP_vset2 || opcode == OP_vset4;
    const uint8_t *sources = e->instruction->types + !compares;
    bool signed_result = !compares && is_signed(e->type);
    unsigned bits = opcode >= OP_vabsdiff ? 32 : opcode >= OP_vabsdiff4 ? 8 : 16;
    enum modifier second = emit_take_range(e, MOD_add, bits == 32 ? MOD_max : MOD_add);
    unsigned count = second || bits < 32 ? 4 : 3;
    emit_expect_operands(e, count, count);

    const char *a = emit_read(e, &e->operands[1], TYPE_u32);
    const char *b = emit_read(e, &e->operands[2], TYPE_u32);
    const char *start = second ? emit_read(e, &e->operands[3], signed_result ? TYPE_s32 : TYPE_u32) : "0";
    emit_code(e, "{s64 all=%s;for(u32 i=0;i<%u;i++){", start, 32 / bits);
    emit_code(e, "s64 x=element(%s,i,%u,%d),y=element(%s,i,%u,%d),z=%s;", a, bits, is_signed(sources[0]), b, bits,
              is_signed(sources[1]), video_operation(e));
    long long largest = (1LL << (bits - signed_result)) - 1;
    if (emit_take(e, MOD_sat))
        emit_code(e, "z=clamp(z,%lldLL,%lldLL);", signed_result ? ~largest : 0, largest);
    if (second == MOD_min || second == MOD_max)
        emit_code(e, "all=%s(all,z);}", second == MOD_min ? "MINIMUM" : "MAXIMUM");
    else
        emit_code(e, "all+=%s;}", second ? "z" : emit_string(e, "(z&low_mask(%u))<<i*%u", bits, bits));
    emit_write(e, &e->operands[0], TYPE_u32, "all");
    emit_code(e, "}");
}

#include "ptx/emit/float.h"

static bool is_bfloat(enum type type)
{
    return type == TYPE_bf16 || type == TYPE_bf16x2;
}

static bool is_packed(enum type type)
{
    return type == TYPE_f16x2 || type == TYPE_bf16x2;
}

const char *emit_take_rounding(struct emitter *e)
{
    static const char *const names[] = {NULL, "ROUND_ZERO", "ROUND_DOWN", "ROUND_UP"};
    enum modifier rounding = emit_take_range(e, MOD_rn, MOD_rp);
    return rounding ? names[rounding - MOD_rn] : NULL;
}

const char *emit_decode(struct emitter *e, const char *bits, enum type type, unsigned half, bool flush)
{
    if (ptx_types[type].class != CLASS_HALF)
        return flush ? emit_string(e, "flush%u(%s)", 8 * ptx_types[type].bytes, bits) : bits;
    bits = emit_string(e, "(u16)(%s>>%u)", bits, 16 * half);
    if (is_bfloat(type))
        return emit_string(e, "(f64)%s(widen_bf16(%s))", flush ? "flush32" : "", bits);
    return emit_string(e, "(f64)widen_f16(%s(%s))", flush ? "flush16" : "", bits);
}

const char *emit_encode(struct emitter *e, const char *value, enum type type, const char *rounding, bool flush)
{
    if (emit_take(e, MOD_sat))
        value = emit_string(e, "saturate(%s)", value);
    if (ptx_types[type].class != CLASS_HALF)
        return flush ? emit_string(e, "flush%u(%s)", 8 * ptx_types[type].bytes, value) : value;
    if (emit_take(e, MOD_relu))
        value = emit_string(e, "relu(%s)", value);
    int fraction = is_bfloat(type) ? 7 : 10;
    if (flush && is_bfloat(type))
        value = emit_string(e, "flush32(%s)", value);
    value = emit_string(e, "narrow(%s,%d,%s)", value, fraction, rounding ? rounding : "ROUND_NEAREST");
    if (emit_take(e, MOD_satfinite))
        value = emit_string(e, "keep_finite(%s,%d)", value, fraction);
    return flush && !is_bfloat(type) ? emit_string(e, "flush16(%s)", value) : value;
}

static const char *comparison(struct emitter *e, enum modifier relation, enum type type, unsigned half)
{
    static const char *const operators[] = {"==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">="};
    static const char *const opposites[] = {NULL, "==", ">=", ">", "<=", "<"};
    bool floating = !type_is_integer(type);
    bool flush = floating && emit_take(e, MOD_ftz);
    const char *a = emit_decode(e, emit_read(e, &e->operands[1], type), type, half, flush);
    const char *b = emit_decode(e, emit_read(e, &e->operands[2], type), type, half, flush);
    if (floating && (relation == MOD_ne || relation == MOD_equ))
        return emit_string(e, "%s__builtin_islessgreater(%s,%s)", relation == MOD_equ ? "!" : "", a, b);
    if (relation <= MOD_hs)
        return emit_string(e, "(%s%s%s)", a, operators[relation - MOD_eq], b);
    if (!floating)
        emit_unsupported(e);
    if (relation <= MOD_geu)
        return emit_string(e, "!(%s%s%s)", a, opposites[relation - MOD_equ], b);
    return emit_string(e, "%s__builtin_isunordered(%s,%s)", relation == MOD_num ? "!" : "", a, b);
}

/* The bits that the instruction `set` writes for true. For a packed result, those of one half. */
static const char *true_bits(enum type result, bool packed)
{
    if (result == TYPE_f32)
        return "0x3f800000u";
    if (ptx_types[result].class == CLASS_HALF)
        return is_bfloat(result) ? "0x3f80u" : "0x3c00u";
    return packed ? "0xffffu" : "~0u";
}

void emit_compare(struct emitter *e)
{
    bool predicate = e->instruction->opcode == OP_setp;
    enum type type = e->instruction->types[!predicate];
    enum modifier relation = emit_take_range(e, MOD_eq, MOD_nan);
    enum modifier combine = emit_take_range(e, MOD_and, MOD_xor);
    if (!relation || ptx_types[type].class <= CLASS_PREDICATE || !e->type)
        emit_unsupported(e);
    emit_expect_operands(e, combine ? 4 : 3, combine ? 4 : 3);
    const char *first = comparison(e, relation, type, 0);
    if (predicate && !combine && e->operands[0].kind != OPERAND_PAIR) {
        emit_write(e, &e->operands[0], TYPE_pred, first);
        return;
    }
    emit_code(e, "{u8 p=%s,q=%s;", first, is_packed(type) ? comparison(e, relation, type, 1) : "!p");
    if (combine) {
        const char *other = emit_read(e, &e->operands[3], TYPE_pred);
        char operation = "&|^"[combine - MOD_and];
        emit_code(e, "p%c=%s;q%c=%s;", operation, other, operation, other);
    }
    if (predicate) {
        emit_write_pair(e, &e->operands[0], TYPE_pred, "p", "q");
    } else {
        const char *one = true_bits(e->type, is_packed(type));
        const char *value = emit_string(e, "p*%s|%d*q*%s<<16", one, is_packed(type), one);
        emit_write(e, &e->operands[0], bits_type(ptx_types[e->type].bytes), value);
    }
    emit_code(e, "}");
}

static const char *integer_to_integer(struct emitter *e, const char *value, enum type to)
{
    if (!emit_take(e, MOD_sat))
        return value;
    bool is_signed = ptx_types[to].class == CLASS_SIGNED;
    const char *largest = emit_string(e, "(s128)low_mask(%u)", 8 * ptx_types[to].bytes - is_signed);
    const char *smallest = is_signed ? emit_string(e, "~%s", largest) : "0";
    return emit_string(e, "MINIMUM(MAXIMUM((s128)%s,%s),%s)", value, smallest, largest);
}

static const char *round_to_whole(struct emitter *e, const char *value, enum type from)
{
    static const char *const functions[] = {"rint", "trunc", "floor", "ceil"};
    enum modifier rounding = emit_take_range(e, MOD_rni, MOD_rpi);
    if (!rounding)
        return value;
    return emit_string(e, "__builtin_%s%s(%s)", functions[rounding - MOD_rni], from == TYPE_f32 ? "f" : "", value);
}

static const char *float_to_integer(struct emitter *e, const char *value, enum type to, enum type from)
{
    unsigned bits = 8 * ptx_types[to].bytes;
    emit_take(e, MOD_sat);
    if (!emit_take(e, MOD_rzi))
        value = round_to_whole(e, value, from);
    return emit_string(e, "to_%ssigned(%s,%u,%#llxULL)", ptx_types[to].class == CLASS_SIGNED ? "" : "un", value, bits,
                       from == TYPE_f64 || bits == 64 ? 1ULL << (bits - 1) : 0);
}

static const char *to_float(struct emitter *e, const char *value, enum type to, enum type from, const char *rounding)
{
    const char *exact = emit_string(e, type_is_integer(from) ? "exact_integer(%s)" : "exactly(%s)", value);
    if (ptx_types[to].class == CLASS_HALF)
        value = type_is_integer(from) && ptx_types[from].bytes == 8 ? emit_string(e, "round_to_odd(%s)", exact) : value;
    else if (rounding)
        value = emit_string(e, "directed%u(%s,%s)", 8 * ptx_types[to].bytes, exact, rounding);
    else
        value = emit_string(e, "(%s)%s", ptx_types[to].c, value);
    return emit_encode(e, value, to, rounding, to == TYPE_f32 && emit_has(e, MOD_ftz));
}

static const char *convert_operand(struct emitter *e, unsigned index, enum type from, const char *rounding)
{
    const char *value = emit_read(e, &e->operands[index], from);
    bool flush = emit_take(e, MOD_ftz) && from == TYPE_f32 && e->type != TYPE_f16;
    value = emit_decode(e, value, from, 0, flush);
    if (type_is_integer(e->type))
        return type_is_integer(from) ? integer_to_integer(e, value, e->type)
                                     : float_to_integer(e, value, e->type, from);
    return to_float(e, type_is_integer(from) ? value : round_to_whole(e, value, from), e->type, from, rounding);
}

/* cvt.pack.sat.TO.s32 d, a, b{, c} */
static void convert_and_pack(struct emitter *e)
{
    unsigned bits = 8 * ptx_types[e->type].bytes;
    if (!type_is_integer(e->type) || bits > 16)
        emit_unsupported(e);
    emit_expect_operands(e, bits == 16 ? 3 : 4, bits == 16 ? 3 : 4);
    const char *high = integer_to_integer(e, emit_read(e, &e->operands[1], TYPE_s32), e->type);
    const char *low = integer_to_integer(e, emit_read(e, &e->operands[2], TYPE_s32), e->type);
    const char *rest = bits == 16 ? "0" : emit_read(e, &e->operands[3], TYPE_u32);
    emit_write(e, &e->operands[0], TYPE_u32,
               emit_string(e, "(u32)%s<<16|(u32)(u%u)%s<<%u|(u%u)%s", rest, bits, high, bits, bits, low));
}

void emit_convert(struct emitter *e)
{
    enum type from = e->instruction->types[1];
    if (emit_take(e, MOD_pack)) {
        convert_and_pack(e);
        return;
    }
    if (ptx_types[e->type].class <= CLASS_PREDICATE || ptx_types[from].class <= CLASS_PREDICATE || is_packed(from))
        emit_unsupported(e);
    unsigned count = is_packed(e->type) ? 3 : 2;
    emit_expect_operands(e, count, count);
    const char *rounding = type_is_integer(e->type) ? NULL : emit_take_rounding(e);
    const char *value = convert_operand(e, 1, from, rounding);
    if (is_packed(e->type))
        value = emit_string(e, "(u32)%s<<16|%s", value, convert_operand(e, 2, from, rounding));
    emit_write(e, &e->operands[0], e->type, value);
}

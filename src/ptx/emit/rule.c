#include "ptx/emit/rule.h"

#include "ptx/emit/float.h"

#include <string.h>

#define ONLY(type) (1U << TYPE_##type)

enum {
    SIGNED = ONLY(s16) | ONLY(s32) | ONLY(s64),
    UNSIGNED = ONLY(u16) | ONLY(u32) | ONLY(u64),
    BITS = ONLY(b16) | ONLY(b32) | ONLY(b64),
    INTEGER = SIGNED | UNSIGNED,
    WORD = ONLY(s32) | ONLY(u32) | ONLY(b32),
    F32 = ONLY(f32),
    F64 = ONLY(f64),
    HALF = ONLY(f16) | ONLY(f16x2) | ONLY(bf16) | ONLY(bf16x2),
    FLOAT = F32 | F64 | HALF,
};

/* The first rule whose opcode, type and modifiers an instruction has is used.
 *
 * `operands` has a letter for each, the result first: t the instruction's type, w twice as wide, 2 its second type,
 * u u32, i s32, p a predicate.
 *
 * In `code`: $1 to $4 are the inputs, $B the type's bits, $S whether it is signed, $W the wide C type, $R the
 * rounding mode, and $F and $N the suffix and the bits of the C floating type. 16-bit floats are computed as doubles.
 */
struct rule {
    enum opcode opcode;
    uint32_t types;
    uint8_t modifiers[2];
    const char *operands;
    const char *code;
    const char *directed; /* for .rz, .rm and .rp */
};

// clang-format off
static const struct rule rules[] = {
    {OP_add, ONLY(s32), {MOD_sat}, "ttt", "saturate32((s64)$1+$2)", NULL},
    {OP_sub, ONLY(s32), {MOD_sat}, "ttt", "saturate32((s64)$1-$2)", NULL},
    {OP_add, INTEGER, {0}, "ttt", "$1+$2", NULL},
    {OP_sub, INTEGER, {0}, "ttt", "$1-$2", NULL},
    {OP_mul, INTEGER, {MOD_lo}, "ttt", "$1*$2", NULL},
    {OP_mul, INTEGER, {MOD_hi}, "ttt", "($W)$1*$2>>$B", NULL},
    {OP_mul, INTEGER, {MOD_wide}, "wtt", "($W)$1*$2", NULL},
    {OP_mad, INTEGER, {MOD_lo}, "tttt", "$1*$2+$3", NULL},
    {OP_mad, ONLY(s32), {MOD_hi, MOD_sat}, "tttt", "saturate32(((s64)$1*$2>>32)+$3)", NULL},
    {OP_mad, INTEGER, {MOD_hi}, "tttt", "(($W)$1*$2>>$B)+$3", NULL},
    {OP_mad, INTEGER, {MOD_wide}, "wttw", "($W)$1*$2+$3", NULL},
    {OP_mul24, WORD, {MOD_lo}, "ttt", "low24($1,$S)*low24($2,$S)", NULL},
    {OP_mul24, WORD, {MOD_hi}, "ttt", "low24($1,$S)*low24($2,$S)>>16", NULL},
    {OP_mad24, WORD, {MOD_lo}, "tttt", "low24($1,$S)*low24($2,$S)+$3", NULL},
    {OP_mad24, ONLY(s32), {MOD_hi, MOD_sat}, "tttt", "saturate32((low24($1,1)*low24($2,1)>>16)+$3)", NULL},
    {OP_mad24, WORD, {MOD_hi}, "tttt", "(low24($1,$S)*low24($2,$S)>>16)+$3", NULL},
    {OP_sad, INTEGER, {0}, "tttt", "($1<$2?$2-$1:$1-$2)+$3", NULL},
    /* PTX leaves division by zero open, but it must not trap. */
    {OP_div, SIGNED, {0}, "ttt", "!$2?-1:$2==-1?-$1:$1/$2", NULL},
    {OP_div, UNSIGNED, {0}, "ttt", "!$2?-1:$1/$2", NULL},
    {OP_rem, SIGNED, {0}, "ttt", "!$2?-1:$2==-1?0:$1%$2", NULL},
    {OP_rem, UNSIGNED, {0}, "ttt", "!$2?-1:$1%$2", NULL},
    {OP_abs, SIGNED, {0}, "tt", "$1<0?-$1:$1", NULL},
    {OP_neg, SIGNED, {0}, "tt", "-$1", NULL},
    {OP_min, ONLY(s32), {MOD_relu}, "ttt", "MAXIMUM(MINIMUM($1,$2),0)", NULL},
    {OP_max, ONLY(s32), {MOD_relu}, "ttt", "MAXIMUM(MAXIMUM($1,$2),0)", NULL},
    {OP_min, INTEGER, {0}, "ttt", "MINIMUM($1,$2)", NULL},
    {OP_max, INTEGER, {0}, "ttt", "MAXIMUM($1,$2)", NULL},

    {OP_and, BITS | ONLY(pred), {0}, "ttt", "$1&$2", NULL},
    {OP_or, BITS | ONLY(pred), {0}, "ttt", "$1|$2", NULL},
    {OP_xor, BITS | ONLY(pred), {0}, "ttt", "$1^$2", NULL},
    {OP_not, ONLY(pred), {0}, "tt", "!$1", NULL},
    {OP_not, BITS, {0}, "tt", "~$1", NULL},
    {OP_cnot, BITS, {0}, "tt", "!$1", NULL},
    {OP_lop3, WORD, {0}, "ttttu", "lookup3($1,$2,$3,$4)", NULL},
    {OP_shl, BITS, {0}, "ttu", "$2<$B?$1<<$2:0", NULL},
    {OP_shr, SIGNED, {0}, "ttu", "$1>>MINIMUM($2,$B-1)", NULL},
    {OP_shr, BITS | UNSIGNED, {0}, "ttu", "$2<$B?$1>>$2:0", NULL},
    {OP_shf, WORD, {MOD_l, MOD_wrap}, "uuuu", "((u64)$2<<32|$1)<<$3%32>>32", NULL},
    {OP_shf, WORD, {MOD_l, MOD_clamp}, "uuuu", "((u64)$2<<32|$1)<<MINIMUM($3,32)>>32", NULL},
    {OP_shf, WORD, {MOD_r, MOD_wrap}, "uuuu", "((u64)$2<<32|$1)>>$3%32", NULL},
    {OP_shf, WORD, {MOD_r, MOD_clamp}, "uuuu", "((u64)$2<<32|$1)>>MINIMUM($3,32)", NULL},
    {OP_popc, BITS, {0}, "ut", "__builtin_popcountll($1)", NULL},
    {OP_clz, BITS, {0}, "ut", "$1?__builtin_clzll($1)-(64-$B):$B", NULL},
    {OP_brev, BITS, {0}, "tt", "reverse_bits($1,$B)", NULL},
    {OP_bfind, INTEGER, {MOD_shiftamt}, "ut", "find_top_bit($1,$B,$S,1)", NULL},
    {OP_bfind, INTEGER, {0}, "ut", "find_top_bit($1,$B,$S,0)", NULL},
    /* A GPU uses only the low byte of the position and the length, but only in the 32-bit forms. */
    {OP_bfe, ONLY(s64), {0}, "ttuu", "extract_signed($1,$2,$3)", NULL},
    {OP_bfe, ONLY(u64), {0}, "ttuu", "extract_unsigned($1,$2,$3)", NULL},
    {OP_bfi, ONLY(b64), {0}, "tttuu", "insert_field($1,$2,$3,$4)", NULL},
    {OP_bfe, SIGNED, {0}, "ttuu", "extract_signed($1,$2&255,$3&255)", NULL},
    {OP_bfe, UNSIGNED, {0}, "ttuu", "extract_unsigned($1,$2&255,$3&255)", NULL},
    {OP_bfi, BITS, {0}, "tttuu", "insert_field($1,$2,$3&255,$4&255)", NULL},
    {OP_fns, WORD, {0}, "uuui", "find_nth_bit($1,$2,$3)", NULL},
    {OP_bmsk, WORD, {MOD_wrap}, "uuu", "insert_field(~0u,0,$1%32,$2%32)", NULL},
    {OP_bmsk, WORD, {MOD_clamp}, "uuu", "insert_field(~0u,0,$1,$2)", NULL},
    {OP_szext, WORD, {MOD_wrap}, "ttu", "$S?extract_signed($1,0,$2%32):extract_unsigned($1,0,$2%32)", NULL},
    {OP_szext, WORD, {MOD_clamp}, "ttu", "$S?extract_signed($1,0,$2):extract_unsigned($1,0,$2)", NULL},
    {OP_prmt, WORD, {MOD_f4e}, "uuuu", "permute_mode($1,$2,$3,0x6543543243213210)", NULL},
    {OP_prmt, WORD, {MOD_b4e}, "uuuu", "permute_mode($1,$2,$3,0x0123701267015670)", NULL},
    {OP_prmt, WORD, {MOD_rc8}, "uuuu", "permute_mode($1,$2,$3,0x3333222211110000)", NULL},
    {OP_prmt, WORD, {MOD_ecl}, "uuuu", "permute_mode($1,$2,$3,0x3333322232113210)", NULL},
    {OP_prmt, WORD, {MOD_ecr}, "uuuu", "permute_mode($1,$2,$3,0x3210221011100000)", NULL},
    {OP_prmt, WORD, {MOD_rc16}, "uuuu", "permute_mode($1,$2,$3,0x3232101032321010)", NULL},
    {OP_prmt, WORD, {0}, "uuuu", "permute($1,$2,$3)", NULL},
    {OP_selp, INTEGER | BITS | F32 | F64, {0}, "tttp", "$3?$1:$2", NULL},
    {OP_slct, INTEGER | BITS | F32 | F64, {MOD_ftz}, "ttt2", "flush32($3)>=0?$1:$2", NULL},
    {OP_slct, INTEGER | BITS | F32 | F64, {0}, "ttt2", "$3>=0?$1:$2", NULL},
    {OP_createpolicy, BITS, {MOD_fractional}, "t", "0", NULL},
    {OP_createpolicy, BITS, {MOD_fractional}, "tu", "0", NULL},

    {OP_add, FLOAT, {0}, "ttt", "$1+$2", "directed$N(exact_sum($1,$2,$R),$R)"},
    {OP_sub, FLOAT, {0}, "ttt", "$1-$2", "directed$N(exact_sum($1,-$2,$R),$R)"},
    {OP_mul, F64, {0}, "ttt", "$1*$2", "b->host->directed(DIRECTED_MUL,$R,$1,$2,0)"},
    {OP_mul, FLOAT, {0}, "ttt", "$1*$2", "directed$N(exactly((f64)$1*$2),$R)"},
    {OP_fma, F64, {0}, "tttt", "__builtin_fma($1,$2,$3)", "b->host->directed(DIRECTED_FMA,$R,$1,$2,$3)"},
    {OP_fma, F32, {0}, "tttt", "__builtin_fmaf($1,$2,$3)", "directed32(exact_sum((f64)$1*$2,$3,$R),$R)"},
    {OP_fma, HALF, {0}, "tttt", "round_to_odd(exact_sum($1*$2,$3,ROUND_NEAREST))", NULL},
    {OP_div, F32, {MOD_approx}, "ttt", "__builtin_fabsf($2)>0x1p126f?$1*(1/$2*0):$1/$2", NULL},
    {OP_div, F32, {MOD_full}, "ttt", "$1/$2", NULL},
    {OP_div, F32, {0}, "ttt", "$1/$2", "directed32(exactly((f64)$1/$2),$R)"},
    {OP_div, F64, {0}, "ttt", "$1/$2", "b->host->directed(DIRECTED_DIV,$R,$1,$2,0)"},
    {OP_rcp, F32, {MOD_approx}, "tt", "1/$1", NULL},
    {OP_rcp, F32, {0}, "tt", "1/$1", "directed32(exactly(1./$1),$R)"},
    {OP_rcp, F64, {MOD_approx}, "tt", "upper_word(1/upper_word($1))", NULL},
    {OP_rcp, F64, {0}, "tt", "1/$1", "b->host->directed(DIRECTED_DIV,$R,1,$1,0)"},
    {OP_sqrt, F32, {MOD_approx}, "tt", "__builtin_sqrtf($1)", NULL},
    {OP_sqrt, F32, {0}, "tt", "__builtin_sqrtf($1)", "directed32(exactly(__builtin_sqrt($1)),$R)"},
    {OP_sqrt, F64, {0}, "tt", "__builtin_sqrt($1)", "b->host->directed(DIRECTED_SQRT,$R,$1,0,0)"},
    {OP_rsqrt, F64, {MOD_approx, MOD_ftz}, "tt", "upper_word(1/__builtin_sqrt(upper_word($1)))", NULL},
    {OP_rsqrt, F32 | F64, {MOD_approx}, "tt", "1/__builtin_sqrt$F($1)", NULL},
    {OP_sin, F32, {MOD_approx}, "tt", "__builtin_sinf($1)", NULL},
    {OP_cos, F32, {MOD_approx}, "tt", "__builtin_cosf($1)", NULL},
    {OP_lg2, F32, {MOD_approx}, "tt", "__builtin_log2f($1)", NULL},
    {OP_ex2, F32 | HALF, {MOD_approx}, "tt", "__builtin_exp2$F($1)", NULL},
    {OP_tanh, F32 | HALF, {MOD_approx}, "tt", "__builtin_tanh$F($1)", NULL},
    {OP_abs, FLOAT, {0}, "tt", "__builtin_fabs$F($1)", NULL},
    {OP_neg, FLOAT, {0}, "tt", "-$1", NULL},
    {OP_copysign, F32 | F64, {0}, "ttt", "__builtin_copysign$F($2,$1)", NULL},
    {OP_min, FLOAT, {MOD_NaN}, "ttt", "__builtin_isunordered($1,$2)?FLOAT32(0x7fffffff):min$N($1,$2)", NULL},
    {OP_max, FLOAT, {MOD_NaN}, "ttt", "__builtin_isunordered($1,$2)?FLOAT32(0x7fffffff):max$N($1,$2)", NULL},
    {OP_min, FLOAT, {0}, "ttt", "min$N($1,$2)", NULL},
    {OP_max, FLOAT, {0}, "ttt", "max$N($1,$2)", NULL},
    {OP_testp, F32 | F64, {MOD_finite}, "pt", "!!__builtin_isfinite($1)", NULL},
    {OP_testp, F32 | F64, {MOD_infinite}, "pt", "!!__builtin_isinf($1)", NULL},
    {OP_testp, F32 | F64, {MOD_number}, "pt", "!__builtin_isnan($1)", NULL},
    {OP_testp, F32 | F64, {MOD_notanumber}, "pt", "!!__builtin_isnan($1)", NULL},
    {OP_testp, F32 | F64, {MOD_normal}, "pt", "__builtin_isnormal($1)||$1==0", NULL},
    {OP_testp, F32 | F64, {MOD_subnormal}, "pt", "$1!=0&&flush$N($1)==0", NULL},
};
// clang-format on

static bool matches(const struct emitter *e, const struct rule *rule, enum opcode opcode)
{
    return rule->opcode == opcode && rule->types >> e->type & 1 &&
           (!rule->modifiers[0] || emit_has(e, rule->modifiers[0])) &&
           (!rule->modifiers[1] || emit_has(e, rule->modifiers[1]));
}

/* Prefers a rule with the instruction's number of operands. If only others match, one of them gives the number for the
 * error message. */
static const struct rule *find_rule(struct emitter *e)
{
    enum opcode opcode = e->instruction->opcode;
    if (opcode == OP_mad && !type_is_integer(e->type))
        opcode = OP_fma;
    const struct rule *found = NULL;
    for (const struct rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++) {
        if (!matches(e, rule, opcode))
            continue;
        found = rule;
        if (strlen(rule->operands) == e->instruction->operand_count)
            break;
    }
    if (!found)
        emit_unsupported(e);
    emit_expect_operands(e, strlen(found->operands), strlen(found->operands));
    return found;
}

static enum type operand_type(const struct emitter *e, char letter)
{
    switch (letter) {
    case 'w':
        return ptx_types[e->type].wide;
    case '2':
        return e->instruction->types[1];
    case 'u':
        return TYPE_u32;
    case 'i':
        return TYPE_s32;
    case 'p':
        return TYPE_pred;
    default:
        return e->type;
    }
}

struct expansion {
    const struct rule *rule;
    const char *rounding; /* or NULL */
    bool flush;
    unsigned half;
};

static const char *placeholder(struct emitter *e, const struct expansion *x, char letter)
{
    const struct type_info *type = &ptx_types[e->type];
    switch (letter) {
    case 'B':
        return emit_string(e, "%u", 8 * type->bytes);
    case 'S':
        return type->class == CLASS_SIGNED ? "1" : "0";
    case 'W':
        return ptx_types[type->wide].c;
    case 'R':
        return x->rounding;
    case 'F':
        return e->type == TYPE_f32 ? "f" : "";
    case 'N':
        return e->type == TYPE_f32 ? "32" : "64";
    default: {
        enum type input = operand_type(e, x->rule->operands[letter - '0']);
        return emit_decode(e, emit_read(e, &e->operands[letter - '0'], input), input, x->half, x->flush);
    }
    }
}

static const char *expand(struct emitter *e, const struct expansion *x)
{
    struct job_text text = {0};
    for (const char *code = x->rounding ? x->rule->directed : x->rule->code;; code += 2) {
        size_t plain = strcspn(code, "$");
        job_append(e->job, &text, code, plain);
        code += plain;
        if (!*code)
            return text.bytes;
        const char *value = placeholder(e, x, code[1]);
        job_append(e->job, &text, value, strlen(value));
    }
}

void emit_by_rule(struct emitter *e)
{
    struct expansion x = {.rule = find_rule(e)};
    enum type result = operand_type(e, x.rule->operands[0]);
    bool floating = ptx_types[result].class >= CLASS_FLOAT && e->instruction->opcode != OP_slct;
    if (floating) {
        x.rounding = emit_take_rounding(e);
        x.flush = emit_take(e, MOD_ftz);
    }
    if (x.rounding && (!x.rule->directed || ptx_types[result].class == CLASS_HALF))
        emit_unsupported(e);
    for (unsigned i = 0; i < 2 && x.rule->modifiers[i]; i++)
        emit_take(e, x.rule->modifiers[i]);

    const char *value = expand(e, &x);
    if (floating)
        value = emit_encode(e, value, result, NULL, x.flush);
    if (result == TYPE_f16x2 || result == TYPE_bf16x2) {
        x.half = 1;
        value = emit_string(e, "%s|(u32)%s<<16", value, emit_encode(e, expand(e, &x), result, NULL, x.flush));
    }
    emit_write(e, &e->operands[0], result, value);
}

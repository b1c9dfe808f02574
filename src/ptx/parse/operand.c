#include "ptx/parse/operand.h"

#include "ptx/parse/scope.h"

#include <string.h>

static struct operand constant(enum type type, uint64_t bits)
{
    return (struct operand){.kind = OPERAND_CONSTANT, .type = type, .value = bits};
}

static struct operand unary(struct parser *p)
{
    struct token token = p->lexer.token;
    if (lexer_accept(&p->lexer, TOKEN_INTEGER))
        return constant(TYPE_s64, token.bits);
    if (lexer_accept(&p->lexer, TOKEN_F32) || lexer_accept(&p->lexer, TOKEN_F64))
        return constant(token.kind == TOKEN_F32 ? TYPE_f32 : TYPE_f64, token.bits);
    if (lexer_accept_word(&p->lexer, "WARP_SZ"))
        return constant(TYPE_s64, PTX_WARP_SIZE);
    if (token.kind != '(' && token.kind != '-' && token.kind != '+' && token.kind != '~' && token.kind != '!')
        lexer_expected(&p->lexer, "a value");

    parse_enter(p);
    lexer_take(&p->lexer);
    struct operand result = token.kind == '(' ? parse_constant(p) : unary(p);
    if (token.kind == '(')
        lexer_expect(&p->lexer, ')', "\")\"");
    else if (token.kind == '-' && result.type != TYPE_s64)
        result.value ^= 1ULL << (result.type == TYPE_f32 ? 31 : 63);
    else if (token.kind == '-')
        result.value = -result.value;
    else if (token.kind != '+')
        result.value = token.kind == '~' ? ~result.value : !result.value;
    p->nesting--;
    return result;
}

static int precedence(int kind)
{
    switch (kind) {
    case '*':
    case '/':
    case '%':
        return 6;
    case '+':
    case '-':
        return 5;
    case TOKEN_SHIFT_LEFT:
    case TOKEN_SHIFT_RIGHT:
        return 4;
    case '&':
        return 3;
    case '^':
        return 2;
    default:
        return kind == '|';
    }
}

static uint64_t apply(int operation, uint64_t a, uint64_t b)
{
    switch (operation) {
    case '*':
        return a * b;
    case '/':
        return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
    case '%':
        return a % b;
    case '+':
        return a + b;
    case '-':
        return a - b;
    case TOKEN_SHIFT_LEFT:
        return a << b % 64;
    case TOKEN_SHIFT_RIGHT:
        return (int64_t)a >> b % 64;
    case '&':
        return a & b;
    default:
        return operation == '^' ? a ^ b : a | b;
    }
}

static struct operand binary(struct parser *p, int above)
{
    struct operand left = unary(p);
    while (precedence(p->lexer.token.kind) > above) {
        struct token operation = lexer_take(&p->lexer);
        struct operand right = binary(p, precedence(operation.kind));
        if (left.type != TYPE_s64 || right.type != TYPE_s64)
            lexer_fail(&p->lexer, operation.start, "the CPU device computes constant expressions of integers only");
        if (!right.value && (operation.kind == '/' || operation.kind == '%'))
            lexer_fail(&p->lexer, operation.start, "this divides by zero");
        left.value = apply(operation.kind, left.value, right.value);
    }
    return left;
}

struct operand parse_constant(struct parser *p)
{
    return binary(p, 0);
}

uint64_t parse_integer(struct parser *p, uint64_t limit, const char *what)
{
    const char *at = p->lexer.token.start;
    struct operand value = parse_constant(p);
    if (value.type != TYPE_s64 || value.value > limit)
        lexer_fail(&p->lexer, at, "%s must be an integer from 0 to %lu", what, limit);
    return value.value;
}

static unsigned component(struct parser *p, unsigned count)
{
    struct token token = p->lexer.token;
    for (unsigned i = 0; i < count && i < 4 && token.kind == TOKEN_DOTTED && token.length == 2; i++) {
        if (token.start[1] == "xyzw"[i] || token.start[1] == "rgba"[i]) {
            lexer_take(&p->lexer);
            return i;
        }
    }
    lexer_expected(&p->lexer, "a component such as .x");
}

static struct operand register_operand(struct parser *p, const struct symbol *symbol, uint32_t index)
{
    struct operand first = {
        .kind = OPERAND_REGISTER, .type = symbol->type, .number = symbol->number + index * symbol->lanes};
    if (symbol->lanes == 1)
        return first;
    if (p->lexer.token.kind == TOKEN_DOTTED) {
        first.number += component(p, symbol->lanes);
        return first;
    }
    struct operand *items = job_alloc(p->job, symbol->lanes * sizeof *items);
    for (uint32_t i = 0; i < symbol->lanes; i++, first.number++)
        items[i] = first;
    return (struct operand){.kind = OPERAND_VECTOR, .number = symbol->lanes, .items = items};
}

static struct operand symbol_operand(struct parser *p, struct symbol *symbol)
{
    struct operand operand = {.kind = OPERAND_SYMBOL, .symbol = symbol};
    if (symbol->kind == SYMBOL_FUNCTION || symbol->kind == SYMBOL_SHARED || symbol->kind == SYMBOL_DYNAMIC_SHARED) {
        struct reference *reference = job_alloc(p->job, sizeof *reference);
        *reference = (struct reference){p->function->references, symbol};
        p->function->references = reference;
    }
    if (lexer_accept(&p->lexer, '[')) {
        operand.value = parse_integer(p, UINT32_MAX, "an index") * ptx_types[symbol->type].bytes * symbol->lanes;
        lexer_expect(&p->lexer, ']', "\"]\"");
    }
    return operand;
}

static struct operand named(struct parser *p)
{
    struct token name = lexer_take(&p->lexer);
    if (name.length == 1 && *name.start == '_')
        return (struct operand){.kind = OPERAND_SINK};
    uint32_t index;
    struct symbol *symbol = scope_find(p, name, &index);
    if (symbol && symbol->kind == SYMBOL_REGISTER)
        return register_operand(p, symbol, index);
    if (symbol && symbol->kind != SYMBOL_LABEL)
        return symbol_operand(p, symbol);
    struct keyword keyword = keyword_find(name.start, name.length);
    if (keyword.kind != KEYWORD_SPECIAL)
        return (struct operand){.kind = OPERAND_SYMBOL, .symbol = scope_use_label(p, name)};
    unsigned which = ptx_specials[keyword.value].vector ? component(p, 3) : 0;
    return (struct operand){.kind = OPERAND_SPECIAL, .number = keyword.value, .value = which};
}

static struct operand scalar(struct parser *p)
{
    bool negated = lexer_accept(&p->lexer, '!');
    struct operand operand;
    if (p->lexer.token.kind != TOKEN_NAME || token_is(p->lexer.token, "WARP_SZ")) {
        operand = parse_constant(p);
    } else {
        operand = named(p);
        if (p->lexer.token.kind == '+' || p->lexer.token.kind == '-') {
            if (operand.kind != OPERAND_REGISTER && operand.kind != OPERAND_SYMBOL)
                lexer_fail(&p->lexer, p->lexer.token.start, "only a register or a variable takes an offset");
            operand.value += parse_integer(p, UINT64_MAX, "an offset");
        }
    }
    operand.negated = negated;
    return operand;
}

struct operand parse_operands(struct parser *p, int close)
{
    enum { USUAL = 8 };
    struct operand usual[USUAL];
    struct operand *items = usual;
    uint32_t count = 0;
    parse_enter(p);
    while (!lexer_accept(&p->lexer, close)) {
        if (count && !lexer_accept(&p->lexer, ','))
            lexer_expected(&p->lexer, job_format(p->job, "\",\" or \"%c\"", close));
        if (count >= USUAL && (count & (count - 1)) == 0)
            items = memcpy(job_alloc(p->job, sizeof *items * count * 2), items, count * sizeof *items);
        items[count++] = parse_operand(p);
    }
    p->nesting--;
    if (items == usual)
        items = memcpy(job_alloc(p->job, count * sizeof *items), usual, count * sizeof *items);
    return (struct operand){.kind = close == '}' ? OPERAND_VECTOR : OPERAND_LIST, .number = count, .items = items};
}

struct operand parse_operand(struct parser *p)
{
    if (lexer_accept(&p->lexer, '{'))
        return parse_operands(p, '}');
    if (lexer_accept(&p->lexer, '[')) {
        struct lexer start = p->lexer;
        struct operand address = scalar(p);
        if (p->lexer.token.kind == ',') { /* a texture and its coordinates */
            p->lexer = start;
            return parse_operands(p, ']');
        }
        address.bracketed = true;
        lexer_expect(&p->lexer, ']', "\"]\"");
        return address;
    }
    struct operand first = scalar(p);
    if (!lexer_accept(&p->lexer, '|'))
        return first;
    struct operand *items = job_alloc(p->job, 2 * sizeof *items);
    items[0] = first;
    items[1] = scalar(p);
    return (struct operand){.kind = OPERAND_PAIR, .number = 2, .items = items};
}

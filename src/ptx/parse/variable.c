#include "ptx/parse/variable.h"

#include "ptx/parse/operand.h"
#include "ptx/parse/scope.h"

#include <string.h>

enum { MAX_REGISTERS = 1 << 22, MAX_FRAME_BYTES = 512 * 1024, MAX_ALIGNMENT = 4096, MAX_DIMENSIONS = 8 };
#define MAX_VARIABLE_BYTES (1ULL << 36)
#define MAX_INITIAL_BYTES (1ULL << 30)

/* What comes before the names. */
struct specifiers {
    enum modifier space;
    enum type type;
    uint32_t lanes, alignment;
    bool managed;
};

struct shape {
    unsigned count;
    uint64_t strides[MAX_DIMENSIONS + 1]; /* bytes of the whole (0 for name[]), then of an element at each level */
};

enum modifier parse_peek_space(struct parser *p)
{
    struct keyword keyword = keyword_find(p->lexer.token.start, p->lexer.token.length);
    bool space = keyword.kind == KEYWORD_MODIFIER && keyword.value >= MOD_global && keyword.value <= MOD_reg;
    return space ? keyword.value : MOD_NONE;
}

static uint32_t alignment(struct parser *p)
{
    const char *at = p->lexer.token.start;
    uint32_t value = parse_integer(p, MAX_ALIGNMENT, "an alignment");
    if (!value || value & (value - 1))
        lexer_fail(&p->lexer, at, "an alignment must be a power of two");
    return value;
}

static struct specifiers specifiers(struct parser *p)
{
    struct lexer *lexer = &p->lexer;
    struct specifiers s = {.space = parse_peek_space(p), .lanes = 1};
    lexer_take(lexer);
    while (lexer->token.kind == TOKEN_DOTTED) {
        struct keyword keyword = keyword_find(lexer->token.start, lexer->token.length);
        if (keyword.kind == KEYWORD_TYPE) {
            s.type = keyword.value;
            lexer_take(lexer);
        } else if (keyword.kind == KEYWORD_MODIFIER && keyword.value >= MOD_v2 && keyword.value <= MOD_v8) {
            s.lanes = 2U << (keyword.value - MOD_v2);
            lexer_take(lexer);
        } else if (lexer_accept_word(lexer, ".align")) {
            s.alignment = alignment(p);
        } else if (lexer_accept_word(lexer, ".ptr")) { /* what follows describes the target, not the parameter */
            if (parse_peek_space(p))
                lexer_take(lexer);
            if (lexer_accept_word(lexer, ".align"))
                alignment(p);
        } else if (lexer_accept_word(lexer, ".attribute")) {
            lexer_expect(lexer, '(', "\"(\"");
            if (!lexer_accept_word(lexer, ".managed"))
                lexer_expected(lexer, ".managed");
            lexer_expect(lexer, ')', "\")\"");
            s.managed = true;
        } else {
            lexer_expected(lexer, "a type");
        }
    }
    if (!s.type)
        lexer_expected(lexer, "a type");
    if (s.alignment < ptx_types[s.type].bytes * s.lanes)
        s.alignment = ptx_types[s.type].bytes * s.lanes;
    return s;
}

static struct shape dimensions(struct parser *p, const struct specifiers *s)
{
    const char *at = p->lexer.token.start;
    struct shape shape = {0};
    while (lexer_accept(&p->lexer, '[')) {
        if (shape.count == MAX_DIMENSIONS)
            lexer_fail(&p->lexer, at, "an array may have %d dimensions at most", MAX_DIMENSIONS);
        bool open = p->lexer.token.kind == ']';
        shape.strides[shape.count++] = open ? 0 : parse_integer(p, MAX_VARIABLE_BYTES, "an array's length");
        lexer_expect(&p->lexer, ']', "\"]\"");
    }
    if (s->lanes > 1 && shape.count < MAX_DIMENSIONS)
        shape.strides[shape.count++] = s->lanes;
    shape.strides[shape.count] = ptx_types[s->type].bytes;
    for (unsigned i = shape.count; i-- > 0;)
        if (__builtin_mul_overflow(shape.strides[i], shape.strides[i + 1], &shape.strides[i]) ||
            shape.strides[i] > MAX_VARIABLE_BYTES || (i && !shape.strides[i]))
            lexer_fail(&p->lexer, at, "an array must hold between 1 and %llu bytes", MAX_VARIABLE_BYTES);
    return shape;
}

/* name, name+4, generic(name) or generic(name)+4 */
static void initial_address(struct parser *p, struct symbol *variable, struct relocation where)
{
    bool generic = lexer_accept_word(&p->lexer, "generic");
    if (generic)
        lexer_expect(&p->lexer, '(', "\"(\"");
    struct token name = lexer_expect(&p->lexer, TOKEN_NAME, "a name");
    uint32_t index;
    where.target = scope_find(p, name, &index);
    if (!where.target || (where.target->kind != SYMBOL_DATA && where.target->kind != SYMBOL_FUNCTION))
        lexer_fail(&p->lexer, name.start, "\"%.*s\" is no declared function or module variable", TOKEN_TEXT(name));
    where.target->address_taken = true;
    if (generic)
        lexer_expect(&p->lexer, ')', "\")\"");
    if (p->lexer.token.kind == '+' || p->lexer.token.kind == '-')
        where.addend = parse_integer(p, UINT64_MAX, "an offset");
    where.next = variable->relocations;
    variable->relocations = memcpy(job_alloc(p->job, sizeof where), &where, sizeof where);
}

static void initial_element(struct parser *p, struct symbol *variable, uint64_t offset)
{
    static const char zeros[256];
    unsigned bytes = ptx_types[variable->type].bytes;
    if (offset > MAX_INITIAL_BYTES || bytes > sizeof(uint64_t))
        lexer_fail(&p->lexer, p->lexer.token.start, "this initial value is too large");
    uint64_t bits = 0;
    if (p->lexer.token.kind == TOKEN_NAME) {
        initial_address(p, variable, (struct relocation){.offset = offset, .bytes = bytes});
    } else {
        struct operand value = parse_constant(p);
        bits = constant_bits(&value, variable->type);
        if (bits && lexer_accept(&p->lexer, '(')) { /* 0xFF00(name) is the second byte of an address */
            unsigned byte = __builtin_ctzll(bits) / 8;
            initial_address(p, variable, (struct relocation){.offset = offset, .first_byte = byte, .bytes = 1});
            lexer_expect(&p->lexer, ')', "\")\"");
            bits = 0;
        }
    }
    while (variable->initial.length < offset) {
        uint64_t gap = offset - variable->initial.length;
        job_append(p->job, &variable->initial, zeros, gap < sizeof zeros ? gap : sizeof zeros);
    }
    job_append(p->job, &variable->initial, (const char *)&bits, bytes);
}

static void initializer(struct parser *p, struct symbol *variable, struct shape *shape, unsigned level, uint64_t offset)
{
    if (level == shape->count) {
        initial_element(p, variable, offset);
        return;
    }
    lexer_expect(&p->lexer, '{', "\"{\"");
    uint64_t used = 0;
    for (; !lexer_accept(&p->lexer, '}'); used += shape->strides[level + 1]) {
        if (used)
            lexer_expect(&p->lexer, ',', "\",\" or \"}\"");
        if (shape->strides[level] && used >= shape->strides[level])
            lexer_fail(&p->lexer, p->lexer.token.start, "there are more initial values than elements");
        initializer(p, variable, shape, level + 1, offset + used);
    }
    if (!shape->strides[level])
        variable->size = used;
}

static void place_registers(struct parser *p, struct symbol *symbol)
{
    if (lexer_accept(&p->lexer, '<')) {
        symbol->count = lexer_expect(&p->lexer, TOKEN_INTEGER, "a count").bits % (1ULL << 32);
        lexer_expect(&p->lexer, '>', "\">\"");
    }
    uint64_t count = (uint64_t)(symbol->count ? symbol->count : 1) * symbol->lanes;
    if (count > MAX_REGISTERS - p->function->register_count)
        lexer_fail(&p->lexer, symbol->at, "a function may have %d registers at most", MAX_REGISTERS);
    symbol->kind = SYMBOL_REGISTER;
    symbol->number = p->function->register_count;
    p->function->register_count += count;
}

static void place_in_frame(struct parser *p, struct symbol *symbol)
{
    struct function *function = p->function;
    symbol->kind = SYMBOL_FRAME;
    symbol->offset = round_up_to(p->frame_used, symbol->alignment);
    if (symbol->offset + symbol->size > MAX_FRAME_BYTES)
        lexer_fail(&p->lexer, symbol->at, "a thread may have %d bytes of local memory at most", MAX_FRAME_BYTES);
    p->frame_used = symbol->offset + symbol->size;
    if (function->frame_bytes < p->frame_used)
        function->frame_bytes = p->frame_used;
    if (function->frame_alignment < symbol->alignment)
        function->frame_alignment = symbol->alignment;
}

static struct symbol *declarator(struct parser *p, const struct specifiers *s, struct token name)
{
    struct symbol *symbol = scope_new_symbol(p, name, SYMBOL_DATA);
    symbol->type = s->type;
    symbol->lanes = s->lanes;
    symbol->alignment = s->alignment;
    symbol->managed = s->managed;
    symbol->constant = s->space == MOD_const;
    if (s->space == MOD_reg) {
        place_registers(p, symbol);
        return symbol;
    }
    struct shape shape = dimensions(p, s);
    symbol->size = shape.strides[0];
    if ((s->space == MOD_global || s->space == MOD_const) && lexer_accept(&p->lexer, '='))
        initializer(p, symbol, &shape, 0, 0);
    return symbol;
}

/* If a variable was declared before, its definition overwrites that symbol, so that earlier uses see it. */
static void link_variable(struct parser *p, struct symbol *earlier, const struct symbol *later)
{
    if (earlier->kind != later->kind || (earlier->defined && later->defined && !earlier->weak && !later->weak))
        lexer_fail(&p->lexer, later->at, "\"%.120s\" is defined twice", later->name);
    if (later->defined && (!earlier->defined || !later->weak)) {
        struct symbol *next = earlier->next;
        *earlier = *later;
        earlier->next = next;
    } else if (earlier->alignment < later->alignment) {
        earlier->alignment = later->alignment;
    }
}

void parse_variables(struct parser *p, struct linkage linkage)
{
    const char *at = p->lexer.token.start;
    struct specifiers s = specifiers(p);
    if (!p->function && (s.space == MOD_reg || s.space == MOD_local || s.space == MOD_param))
        lexer_fail(&p->lexer, at, "this can be declared only inside a function");
    do {
        struct token name = lexer_expect(&p->lexer, TOKEN_NAME, "a name");
        struct symbol *symbol = declarator(p, &s, name);
        symbol->defined = !linkage.external;
        symbol->weak = linkage.weak;
        if (s.space == MOD_local || s.space == MOD_param)
            place_in_frame(p, symbol);
        else if (s.space == MOD_shared)
            symbol->kind = linkage.external && !symbol->size ? SYMBOL_DYNAMIC_SHARED : SYMBOL_SHARED;

        struct symbol *earlier = p->function ? NULL : scope_find_declared(p, name, linkage.linked);
        if (earlier) {
            link_variable(p, earlier, symbol);
            continue;
        }
        scope_bind(p, name, symbol, linkage.linked);
        if (symbol->kind == SYMBOL_DATA) {
            *p->last_variable = symbol;
            p->last_variable = &symbol->next;
        }
    } while (lexer_accept(&p->lexer, ','));
    lexer_expect(&p->lexer, ';', "\";\"");
}

struct symbol *parse_parameter(struct parser *p)
{
    struct function *function = p->function;
    enum modifier space = parse_peek_space(p);
    if (space != MOD_param && (space != MOD_reg || function->kernel))
        lexer_expected(&p->lexer, ".param");
    struct specifiers s = specifiers(p);
    struct token name = lexer_expect(&p->lexer, TOKEN_NAME, "a name");
    struct symbol *symbol = declarator(p, &s, name);
    if (function->kernel) {
        symbol->kind = SYMBOL_KERNEL_PARAM;
        symbol->offset = round_up_to(function->param_bytes, symbol->alignment);
        if (symbol->offset + symbol->size > PTX_MAX_PARAM_BYTES)
            lexer_fail(&p->lexer, name.start, "a kernel may have %d bytes of parameters at most", PTX_MAX_PARAM_BYTES);
        function->param_bytes = symbol->offset + symbol->size;
    } else if (space == MOD_param) {
        symbol->kind = SYMBOL_ARGUMENT;
        symbol->number = function->param_count;
    } else if (symbol->count || symbol->lanes > 1) {
        lexer_fail(&p->lexer, name.start, "the CPU device takes only single registers as parameters");
    }
    function->param_count++;
    scope_bind(p, name, symbol, false);
    return symbol;
}

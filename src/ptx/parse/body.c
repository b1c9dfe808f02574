#include "ptx/parse/body.h"

#include "ptx/parse/operand.h"
#include "ptx/parse/scope.h"
#include "ptx/parse/variable.h"

enum { MAX_OPERANDS = 8 };

static struct instruction *append(struct parser *p, enum opcode opcode, const char *at)
{
    struct instruction *instruction = job_alloc(p->job, sizeof *instruction);
    instruction->opcode = opcode;
    instruction->at = at;
    *p->last_instruction = instruction;
    p->last_instruction = &instruction->next;
    return instruction;
}

/* Returns false if there is one that the translator does not know. */
static bool modifiers(struct parser *p, struct instruction *instruction)
{
    unsigned types = 0;
    unsigned others = 0;
    while (p->lexer.token.kind == TOKEN_DOTTED) {
        struct token token = lexer_take(&p->lexer);
        struct keyword keyword = keyword_find(token.start, token.length);
        if (keyword.kind == KEYWORD_TYPE && types < MAX_TYPES)
            instruction->types[types++] = keyword.value;
        else if (keyword.kind != KEYWORD_MODIFIER || others == MAX_MODIFIERS)
            return false;
        else if (keyword.value != MOD_HINT)
            instruction->modifiers[others++] = keyword.value;
    }
    return true;
}

/* The video instructions may select parts of registers, as in r1.b0. The translator does not support that. */
static bool has_byte_selector(const struct parser *p)
{
    struct lexer ahead = p->lexer;
    while (ahead.token.kind != ';' && ahead.token.kind != TOKEN_END)
        if (lexer_take(&ahead).kind == TOKEN_DOTTED)
            return true;
    return false;
}

/* call (results), target, (arguments), prototype. The first three always become operands 0 to 2, with an empty list for
 * one that is left out. The prototype is ignored. */
static void call_operands(struct parser *p, struct instruction *call)
{
    struct lexer *lexer = &p->lexer;
    call->operand_count = 3;
    call->operands = job_alloc(p->job, 3 * sizeof *call->operands);
    if (lexer_accept(lexer, '(')) {
        call->operands[0] = parse_operands(p, ')');
        lexer_expect(lexer, ',', "\",\"");
    }
    call->operands[1] = parse_operand(p);
    if (call->operands[1].kind == OPERAND_REGISTER)
        p->function->calls_indirectly = true;
    while (lexer_accept(lexer, ',')) {
        if (lexer_accept(lexer, '('))
            call->operands[2] = parse_operands(p, ')');
        else
            parse_operand(p);
    }
    lexer_expect(lexer, ';', "\";\"");
}

static void instruction(struct parser *p, struct token name, struct operand *guard)
{
    struct keyword keyword = keyword_find(name.start, name.length);
    if (keyword.kind != KEYWORD_OPCODE)
        lexer_fail(&p->lexer, name.start, "\"%.*s\" is not a PTX instruction", TOKEN_TEXT(name));
    struct instruction *instruction = append(p, keyword.value, name.start);
    instruction->guard = guard;
    if (keyword.value == OP_REFUSED || !modifiers(p, instruction) ||
        (keyword.value >= OP_vabsdiff2 && has_byte_selector(p))) {
        instruction->opcode = OP_REFUSED;
        parse_skip_past(p, ';', "\";\"");
        return;
    }
    p->function->moves_stack |= keyword.value >= OP_alloca && keyword.value <= OP_stacksave;
    if (keyword.value == OP_call) {
        call_operands(p, instruction);
        return;
    }
    struct operand list = parse_operands(p, ';');
    if (list.number > MAX_OPERANDS)
        lexer_fail(&p->lexer, name.start, "this instruction has too many operands");
    instruction->operands = list.items;
    instruction->operand_count = list.number;
    for (uint32_t i = 0; i < list.number; i++)
        if (list.items[i].kind == OPERAND_SYMBOL)
            list.items[i].symbol->address_taken = true;
}

static void label(struct parser *p, struct token name)
{
    struct symbol *symbol = scope_new_symbol(p, name, SYMBOL_LABEL);
    if (lexer_accept_word(&p->lexer, ".branchtargets")) {
        symbol->kind = SYMBOL_LABEL_TABLE;
        symbol->labels = parse_operands(p, ';');
    } else if (lexer_accept_word(&p->lexer, ".callprototype")) {
        symbol->kind = SYMBOL_PROTOTYPE;
        parse_skip_past(p, ';', "\";\"");
    } else if (lexer_accept_word(&p->lexer, ".calltargets")) {
        symbol->kind = SYMBOL_PROTOTYPE;
        parse_operands(p, ';');
    } else {
        symbol->number = p->function->label_count++;
        append(p, OP_LABEL, name.start)->label = symbol->number;
    }
    scope_bind(p, name, symbol, false);
}

static void statement(struct parser *p)
{
    struct lexer *lexer = &p->lexer;
    if (lexer->token.kind == TOKEN_NAME) {
        struct token name = lexer_take(lexer);
        if (lexer_accept(lexer, ':'))
            label(p, name);
        else
            instruction(p, name, NULL);
    } else if (lexer_accept(lexer, '@')) {
        struct operand *guard = job_alloc(p->job, sizeof *guard);
        *guard = parse_operand(p);
        instruction(p, lexer_expect(lexer, TOKEN_NAME, "an instruction"), guard);
    } else if (lexer->token.kind == '{') {
        uint32_t frame_used = p->frame_used;
        struct scope scope = scope_open(p);
        parse_block(p);
        scope_close(p, scope);
        p->frame_used = frame_used;
    } else if (parse_peek_space(p)) {
        parse_variables(p, (struct linkage){0});
    } else if (token_is(lexer->token, ".loc") || token_is(lexer->token, ".file")) {
        lexer_skip_line(lexer);
    } else if (lexer_accept_word(lexer, ".pragma")) {
        parse_skip_past(p, ';', "\";\"");
    } else if (!lexer_accept(lexer, ';')) {
        lexer_expected(lexer, "an instruction, a declaration or \"}\"");
    }
}

void parse_block(struct parser *p)
{
    lexer_expect(&p->lexer, '{', "\"{\"");
    while (!lexer_accept(&p->lexer, '}'))
        statement(p);
}

#include "ptx/parse/module.h"

#include "ptx/parse/body.h"
#include "ptx/parse/operand.h"
#include "ptx/parse/scope.h"
#include "ptx/parse/variable.h"

#include <stdlib.h>
#include <string.h>

static void header(struct parser *p)
{
    struct lexer *lexer = &p->lexer;
    p->unit++;
    lexer_expect(lexer, TOKEN_F64, "a version such as 8.0");
    if (!lexer_accept_word(lexer, ".target"))
        lexer_expected(lexer, ".target");
    do {
        struct token target = lexer_expect(lexer, TOKEN_NAME, "a target such as sm_75");
        if (strncmp(target.start, "sm_", 3) == 0)
            p->target_sm = strtoul(target.start + 3, NULL, 10);
    } while (lexer_accept(lexer, ','));
    if (!lexer_accept_word(lexer, ".address_size") || !lexer_accept_word(lexer, "64"))
        lexer_expected(lexer, ".address_size 64");
}

static struct symbol **parameters(struct parser *p, struct symbol **last)
{
    if (!lexer_accept(&p->lexer, '(') || lexer_accept(&p->lexer, ')'))
        return last;
    do {
        *last = parse_parameter(p);
        last = &(*last)->next;
    } while (lexer_accept(&p->lexer, ','));
    lexer_expect(&p->lexer, ')', "\",\" or \")\"");
    return last;
}

static void block_shape(struct parser *p, uint32_t shape[3])
{
    shape[0] = shape[1] = shape[2] = 1;
    for (unsigned i = 0; i < 3 && (i == 0 || lexer_accept(&p->lexer, ',')); i++)
        shape[i] = parse_integer(p, UINT16_MAX, "a number of threads");
    uint64_t threads = (uint64_t)shape[0] * shape[1] * shape[2];
    if (threads < p->function->max_threads)
        p->function->max_threads = threads;
}

static void tuning_directives(struct parser *p)
{
    struct lexer *lexer = &p->lexer;
    while (lexer->token.kind == TOKEN_DOTTED) {
        uint32_t most[3];
        if (lexer_accept_word(lexer, ".maxntid")) {
            block_shape(p, most);
        } else if (lexer_accept_word(lexer, ".reqntid")) {
            block_shape(p, p->function->required_block);
        } else if (lexer_accept_word(lexer, ".pragma")) {
            parse_skip_past(p, ';', "\";\"");
        } else if (lexer_accept_word(lexer, ".minnctapersm") || lexer_accept_word(lexer, ".maxnctapersm") ||
                   lexer_accept_word(lexer, ".maxnreg") || lexer_accept_word(lexer, ".maxclusterrank")) {
            parse_integer(p, UINT32_MAX, "this limit");
        } else if (token_is(lexer->token, ".explicitcluster") || token_is(lexer->token, ".reqnctapercluster")) {
            p->function->needs_cluster = lexer_take(lexer).start;
            while (lexer_accept(lexer, TOKEN_INTEGER))
                lexer_accept(lexer, ',');
        } else if (!lexer_accept_word(lexer, ".noreturn")) {
            return;
        }
    }
}

static struct symbol *declare_function(struct parser *p, struct token name, struct linkage linkage)
{
    struct symbol *symbol = scope_find_declared(p, name, linkage.linked);
    if (symbol && symbol->kind == SYMBOL_FUNCTION)
        return symbol;
    symbol = scope_new_symbol(p, name, SYMBOL_FUNCTION);
    symbol->number = p->module->function_count++;
    scope_bind(p, name, symbol, linkage.linked);
    *p->last_function = symbol;
    p->last_function = &symbol->next;
    return symbol;
}

/* A function's name follows its results in the text. But the name must be declared in the module's scope before the
 * function's scope opens for the results, so this looks ahead for it. */
static struct token function_name(struct parser *p)
{
    struct lexer start = p->lexer;
    if (p->lexer.token.kind == '(')
        parse_skip_past(p, ')', "\")\"");
    struct token name = lexer_expect(&p->lexer, TOKEN_NAME, "the function's name");
    p->lexer = start;
    return name;
}

static void function(struct parser *p, struct linkage linkage, bool kernel)
{
    struct token name = function_name(p);
    struct symbol *symbol = declare_function(p, name, linkage);
    struct function *function = job_alloc(p->job, sizeof *function);
    *function = (struct function){.kernel = kernel,
                                  .register_count = FIRST_DECLARED_REGISTER,
                                  .frame_alignment = 16,
                                  .max_threads = PTX_MAX_BLOCK_THREADS,
                                  .target_sm = p->target_sm};
    p->function = function;
    p->last_instruction = &function->body;
    p->frame_used = 0;

    struct scope scope = scope_open(p);
    struct symbol **last = kernel ? &function->params : parameters(p, &function->params);
    function->result_count = function->param_count;
    lexer_expect(&p->lexer, TOKEN_NAME, "the function's name");
    parameters(p, last);
    tuning_directives(p);
    bool defines = !lexer_accept(&p->lexer, ';');
    if (defines)
        parse_block(p);
    scope_close(p, scope);
    p->function = NULL;

    if (defines && symbol->defined && !symbol->weak && !linkage.weak)
        lexer_fail(&p->lexer, name.start, "\"%.*s\" is defined twice", TOKEN_TEXT(name));
    if (!symbol->defined || (defines && !linkage.weak)) {
        symbol->function = function;
        symbol->defined = defines;
        symbol->weak = linkage.weak;
    }
}

static void alias(struct parser *p)
{
    struct symbol *both[2];
    for (unsigned i = 0; i < 2; i++) {
        both[i] = scope_find_declared(p, p->lexer.token, false);
        if (!both[i] || both[i]->kind != SYMBOL_FUNCTION)
            lexer_expected(&p->lexer, "a declared function");
        lexer_take(&p->lexer);
        lexer_expect(&p->lexer, i ? ';' : ',', i ? "\";\"" : "\",\"");
    }
    both[0]->function = both[1]->function;
    both[0]->defined = both[1]->defined;
}

static void declaration(struct parser *p)
{
    struct lexer *lexer = &p->lexer;
    struct linkage linkage = {.external = lexer_accept_word(lexer, ".extern")};
    linkage.weak = lexer_accept_word(lexer, ".weak") || lexer_accept_word(lexer, ".common");
    linkage.linked = lexer_accept_word(lexer, ".visible") || linkage.external || linkage.weak;
    if (lexer_accept_word(lexer, ".entry"))
        function(p, linkage, true);
    else if (lexer_accept_word(lexer, ".func"))
        function(p, linkage, false);
    else if (parse_peek_space(p))
        parse_variables(p, linkage);
    else
        lexer_expected(lexer, "a function or a variable");
}

struct module *parse_module(struct job *job, const char *source)
{
    keywords_init();
    struct parser *p = job_alloc(job, sizeof *p);
    struct lexer *lexer = &p->lexer;
    p->job = job;
    p->module = job_alloc(job, sizeof *p->module);
    p->module->source = source;
    p->last_variable = &p->module->variables;
    p->last_function = &p->module->functions;
    lexer_init(lexer, job, source);
    if (!token_is(lexer->token, ".version"))
        lexer_expected(lexer, ".version, with which PTX starts");
    while (lexer->token.kind != TOKEN_END) {
        if (lexer_accept_word(lexer, ".version"))
            header(p);
        else if (token_is(lexer->token, ".file"))
            lexer_skip_line(lexer);
        else if (lexer_accept_word(lexer, ".section"))
            parse_skip_past(p, '}', "\"}\"");
        else if (lexer_accept_word(lexer, ".pragma"))
            parse_skip_past(p, ';', "\";\"");
        else if (lexer_accept_word(lexer, ".alias"))
            alias(p);
        else
            declaration(p);
    }
    return p->module;
}

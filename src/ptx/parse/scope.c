#include "ptx/parse/scope.h"

#include <string.h>

struct binding {
    struct binding *next, *older_local;
    struct symbol *symbol;
    const char *name;
    size_t length;
    unsigned depth, unit;
    bool linked;
};

struct forward {
    struct forward *next;
    struct token name;
    struct symbol *label;
};

static struct binding **bucket(struct parser *p, const char *name, size_t length)
{
    return &p->buckets[name_hash(name, length) % SCOPE_BUCKETS];
}

/* A name of this unit is preferred to a linked name of another. With `range`, it looks for a declaration of the form
 * name<N> that includes `index`. */
static struct binding *find(struct parser *p, const char *name, size_t length, bool range, uint32_t index)
{
    struct binding *foreign = NULL;
    for (struct binding *b = *bucket(p, name, length); b; b = b->next) {
        if (b->length != length || (range ? index >= b->symbol->count : b->symbol->count != 0) ||
            memcmp(b->name, name, length) != 0)
            continue;
        if (b->unit == p->unit)
            return b;
        if (b->linked)
            foreign = b;
    }
    return foreign;
}

struct symbol *scope_find(struct parser *p, struct token name, uint32_t *index)
{
    struct binding *found = find(p, name.start, name.length, false, 0);
    *index = 0;
    uint32_t number = 0;
    uint32_t scale = 1;
    for (size_t stem = name.length - 1; stem > 0 && scale <= 10000000; stem--, scale *= 10) {
        unsigned digit = name.start[stem] - '0';
        if (digit > 9)
            break;
        number += digit * scale;
        struct binding *range = digit || scale == 1 ? find(p, name.start, stem, true, number) : NULL;
        if (range && (!found || range->depth > found->depth)) {
            found = range;
            *index = number;
        }
    }
    return found ? found->symbol : NULL;
}

struct symbol *scope_find_declared(struct parser *p, struct token name, bool linked)
{
    struct binding *found = find(p, name.start, name.length, false, 0);
    return found && found->depth == 0 && (linked || found->unit == p->unit) ? found->symbol : NULL;
}

struct symbol *scope_new_symbol(struct parser *p, struct token name, enum symbol_kind kind)
{
    struct symbol *symbol = job_alloc(p->job, sizeof *symbol);
    symbol->kind = kind;
    symbol->name = job_string(p->job, name.start, name.length);
    symbol->at = name.start;
    return symbol;
}

void scope_bind(struct parser *p, struct token name, struct symbol *symbol, bool linked)
{
    struct binding *other = find(p, name.start, name.length, symbol->count != 0, 0);
    if (other && other->depth == p->depth && other->unit == p->unit && !token_is(name, "_"))
        lexer_fail(&p->lexer, name.start, "\"%.*s\" is declared twice", TOKEN_TEXT(name));
    struct binding **head = bucket(p, name.start, name.length);
    struct binding *binding = job_alloc(p->job, sizeof *binding);
    *binding = (struct binding){*head, p->locals, symbol, name.start, name.length, p->depth, p->unit, linked};
    *head = binding;
    if (p->depth)
        p->locals = binding;
}

struct symbol *scope_use_label(struct parser *p, struct token name)
{
    struct forward *forward = job_alloc(p->job, sizeof *forward);
    *forward = (struct forward){p->forward, name, scope_new_symbol(p, name, SYMBOL_LABEL)};
    p->forward = forward;
    return forward->label;
}

struct scope scope_open(struct parser *p)
{
    parse_enter(p);
    p->depth++;
    return (struct scope){p->locals, p->forward};
}

/* Inline assembly reuses label names, so a use belongs to the innermost scope that defines the label, before or after
 * the use. Uses that this scope does not define are left for the scopes around it. */
static void resolve_labels(struct parser *p, const struct forward *outer)
{
    const struct token *missing = NULL;
    for (struct forward **link = &p->forward; *link != outer;) {
        struct forward *use = *link;
        struct binding *found = find(p, use->name.start, use->name.length, false, 0);
        if (found && found->depth == p->depth && found->symbol->kind == SYMBOL_LABEL) {
            use->label->number = found->symbol->number;
            *link = use->next;
        } else {
            missing = &use->name;
            link = &use->next;
        }
    }
    if (missing && p->depth == 1)
        lexer_fail(&p->lexer, missing->start, "\"%.*s\" is not declared", TOKEN_TEXT(*missing));
}

void scope_close(struct parser *p, struct scope scope)
{
    resolve_labels(p, scope.forward);
    for (; p->locals != scope.locals; p->locals = p->locals->older_local)
        *bucket(p, p->locals->name, p->locals->length) = p->locals->next;
    p->depth--;
    p->nesting--;
}

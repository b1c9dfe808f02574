/* Names and their scopes. One hash table holds all names, with the innermost first in each bucket. */
#pragma once

#include "ptx/parse/parser.h"

struct scope {
    struct binding *locals;
    struct forward *forward;
};

struct scope scope_open(struct parser *p);
void scope_close(struct parser *p, struct scope scope);
struct symbol *scope_new_symbol(struct parser *p, struct token name, enum symbol_kind kind);

/* `linked` makes a name at module level visible to the other units. */
void scope_bind(struct parser *p, struct token name, struct symbol *symbol, bool linked);

/* Returns NULL for an unknown name. For one of name<N>, `index` says which. */
struct symbol *scope_find(struct parser *p, struct token name, uint32_t *index);

/* The earlier declaration at module level that a new declaration of this name refers to, or NULL. */
struct symbol *scope_find_declared(struct parser *p, struct token name, bool linked);

/* The symbol for a use of a label. The label may come later in the text, so the symbol gets its number when the scope
 * closes. */
struct symbol *scope_use_label(struct parser *p, struct token name);

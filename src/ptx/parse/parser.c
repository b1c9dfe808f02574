#include "ptx/parse/parser.h"

void parse_enter(struct parser *p)
{
    if (++p->nesting > MAX_NESTING)
        lexer_fail(&p->lexer, p->lexer.token.start, "this is nested more than %d deep", MAX_NESTING);
}

void parse_skip_past(struct parser *p, int kind, const char *what)
{
    while (!lexer_accept(&p->lexer, kind))
        if (lexer_take(&p->lexer).kind == TOKEN_END)
            lexer_expected(&p->lexer, what);
}

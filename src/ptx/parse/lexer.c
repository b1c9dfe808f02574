#include "ptx/parse/lexer.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool continues_name(char c)
{
    return (unsigned)((c | 0x20) - 'a') < 26 || is_digit(c) || c == '_' || c == '$';
}

static unsigned digit_value(char c)
{
    if (is_digit(c))
        return c - '0';
    return (unsigned)((c | 0x20) - 'a') < 6 ? (c | 0x20) - 'a' + 10 : 16;
}

static const char *skip_blanks(struct lexer *lexer, const char *c)
{
    for (;;) {
        if (*c == ' ' || (*c >= '\t' && *c <= '\r')) {
            c++;
        } else if (c[0] == '/' && c[1] == '/') {
            c = strchrnul(c, '\n');
        } else if (c[0] == '/' && c[1] == '*') {
            const char *end = strstr(c + 2, "*/");
            if (!end)
                lexer_fail(lexer, c, "this comment never ends");
            c = end + 2;
        } else if (c[0] == '\xef' && c[1] == '\xbb' && c[2] == '\xbf') { /* an editor's byte order mark */
            c += 3;
        } else {
            return c;
        }
    }
}

static const char *digits(struct lexer *lexer, const char *c, unsigned base)
{
    const char *first = c;
    uint64_t value = 0;
    for (; digit_value(*c) < base; c++)
        if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, digit_value(*c), &value))
            lexer_fail(lexer, lexer->token.start, "this number does not fit in 64 bits");
    if (c == first)
        lexer_fail(lexer, lexer->token.start, "this number has no digits");
    lexer->token.bits = value;
    return c;
}

static const char *decimal_float(struct lexer *lexer, const char *c)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        job_fail(lexer->job, CUDA_ERROR_OUT_OF_MEMORY, "out of memory while translating PTX");
    char *end;
    double value = strtod_l(c, &end, plain);
    freelocale(plain);
    memcpy(&lexer->token.bits, &value, sizeof value);
    lexer->token.kind = TOKEN_F64;
    return end;
}

static const char *number(struct lexer *lexer, const char *start)
{
    const char *c = start;
    while (is_digit(*c))
        c++;
    int prefix = *start == '0' ? start[1] | 0x20 : 0;
    lexer->token.kind = TOKEN_INTEGER;
    if (prefix == 'f' || prefix == 'd') {
        lexer->token.kind = prefix == 'f' ? TOKEN_F32 : TOKEN_F64;
        c = digits(lexer, start + 2, 16);
        if (c - start != (prefix == 'f' ? 10 : 18))
            lexer_fail(lexer, start, "0f takes exactly 8 hexadecimal digits, and 0d takes 16");
    } else if (prefix == 'x' || prefix == 'b') {
        c = digits(lexer, start + 2, prefix == 'x' ? 16 : 2);
    } else if (*c == '.' || (*c | 0x20) == 'e') {
        c = decimal_float(lexer, start);
    } else {
        c = digits(lexer, start, *start == '0' ? 8 : 10);
    }
    c += *c == 'U';
    if (continues_name(*c))
        lexer_fail(lexer, start, "this is not a valid number");
    return c;
}

static const char *string(struct lexer *lexer, const char *start)
{
    const char *end = start + 1 + strcspn(start + 1, "\"\n");
    if (*end != '"')
        lexer_fail(lexer, start, "this string never ends");
    return end + 1;
}

static void scan(struct lexer *lexer, const char *from)
{
    struct token *token = &lexer->token;
    const char *c = skip_blanks(lexer, from);
    token->start = c;
    if (is_digit(*c)) {
        c = number(lexer, c);
    } else if (continues_name(*c) || (*c == '%' && continues_name(c[1]))) {
        token->kind = TOKEN_NAME;
        for (c++; continues_name(*c);)
            c++;
    } else if (*c == '.' && continues_name(c[1])) {
        token->kind = TOKEN_DOTTED;
        for (c++; continues_name(*c) || (c[0] == ':' && c[1] == ':');)
            c += *c == ':' ? 2 : 1;
    } else if (*c == '"') {
        token->kind = TOKEN_STRING;
        c = string(lexer, c);
    } else if ((*c == '<' || *c == '>') && c[1] == *c) {
        token->kind = *c == '<' ? TOKEN_SHIFT_LEFT : TOKEN_SHIFT_RIGHT;
        c += 2;
    } else if (*c == '\0') {
        token->kind = TOKEN_END;
    } else if (*c > ' ' && *c <= '~') {
        token->kind = (unsigned char)*c++;
    } else {
        lexer_fail(lexer, c, "byte 0x%02x cannot appear in PTX, which is ASCII text", (unsigned char)*c);
    }
    token->length = c - token->start;
}

void lexer_init(struct lexer *lexer, struct job *job, const char *source)
{
    *lexer = (struct lexer){.job = job, .source = source};
    scan(lexer, source);
}

struct token lexer_take(struct lexer *lexer)
{
    struct token taken = lexer->token;
    scan(lexer, taken.start + taken.length);
    return taken;
}

void lexer_skip_line(struct lexer *lexer)
{
    scan(lexer, strchrnul(lexer->token.start, '\n'));
}

bool lexer_accept(struct lexer *lexer, int kind)
{
    if (lexer->token.kind != kind)
        return false;
    lexer_take(lexer);
    return true;
}

bool token_is(struct token token, const char *word)
{
    return token.length == strlen(word) && memcmp(token.start, word, token.length) == 0;
}

bool lexer_accept_word(struct lexer *lexer, const char *word)
{
    return token_is(lexer->token, word) && lexer_accept(lexer, lexer->token.kind);
}

void lexer_expected(struct lexer *lexer, const char *what)
{
    if (lexer->token.kind == TOKEN_END)
        lexer_fail(lexer, lexer->token.start, "expected %s, but the text ends", what);
    lexer_fail(lexer, lexer->token.start, "expected %s, found \"%.*s\"", what, TOKEN_TEXT(lexer->token));
}

struct token lexer_expect(struct lexer *lexer, int kind, const char *what)
{
    if (lexer->token.kind != kind)
        lexer_expected(lexer, what);
    return lexer_take(lexer);
}

/* Cuts PTX text into tokens, one at a time. */
#pragma once

#include "ptx/common/job.h"

/* A punctuation token's kind is its character. */
enum token_kind {
    TOKEN_END,
    TOKEN_NAME = 256,
    TOKEN_DOTTED, /* a directive, type or modifier, with its dot */
    TOKEN_INTEGER,
    TOKEN_F32,
    TOKEN_F64,
    TOKEN_STRING,
    TOKEN_SHIFT_LEFT,
    TOKEN_SHIFT_RIGHT,
};

struct token {
    int kind;
    const char *start;
    size_t length;
    uint64_t bits; /* of a number */
};

struct lexer {
    struct job *job;
    const char *source;
    struct token token; /* the next one that the parser has not taken */
};

void lexer_init(struct lexer *lexer, struct job *job, const char *source);

/* Returns the current token and moves to the next. */
struct token lexer_take(struct lexer *lexer);

/* Drops the rest of the current token's line: .loc and .file have no semicolon. */
void lexer_skip_line(struct lexer *lexer);

bool lexer_accept(struct lexer *lexer, int kind);
bool lexer_accept_word(struct lexer *lexer, const char *word);

/* Takes a token of that kind, or fails with "expected `what`". */
struct token lexer_expect(struct lexer *lexer, int kind, const char *what);
_Noreturn void lexer_expected(struct lexer *lexer, const char *what);

bool token_is(struct token token, const char *word);

#define lexer_fail(lexer, at, ...) job_fail_at((lexer)->job, (lexer)->source, at, __VA_ARGS__)

/* Arguments for "%.*s", cut short so that the rest of a message fits. */
#define TOKEN_TEXT(token) (int)((token).length < 120 ? (token).length : 120), (token).start

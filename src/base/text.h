/* Text for people. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Copies as many whole characters as fit. What is not UTF-8, or could steer a terminal, becomes '?'. */
void text_clean(char *out, size_t capacity, const char *text);

struct short_text {
    char text[24];
};

/* "1.5 GiB". The result lasts to the end of the caller's expression. */
struct short_text text_size(uint64_t bytes);
#define SIZE_TEXT(bytes) (text_size(bytes).text)

/* Adds to the end of a string, as much as fits. */
void text_append(char *text, size_t capacity, const char *format, ...) __attribute__((format(printf, 3, 4)));

#include "base/parse/hostlist.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LINE_ENDS "\r\n"

enum { MOST_DIGITS = 9, LONGEST_WORD = 4096 };

/* One item between brackets: "01-04", or "7". */
struct range {
    size_t first, count;
    int width; /* of the first number as written: Slurm pads every number of the range to it */
};

/* The length in bytes of the blank at `at`, or 0. Pasted text has no-break spaces, and a saved file a byte-order mark.
 */
static size_t blank_length(const char *at)
{
    if (*at && strchr(" \t\"'", *at))
        return 1;
    return strncmp(at, "\xc2\xa0", 2) == 0 ? 2 : strncmp(at, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

static const char *skip_to_word(const char *at, bool at_line_start)
{
    for (;;) {
        if (*at == '#' || (*at == ';' && at_line_start)) {
            at += strcspn(at, LINE_ENDS);
        } else if (*at && strchr("," LINE_ENDS, *at)) {
            at_line_start = *at++ != ',';
        } else if (blank_length(at)) {
            at += blank_length(at);
        } else {
            return at;
        }
    }
}

bool hostlist_next(struct hostlist *list)
{
    const char *at = list->text;
    if (list->word) {
        at = list->word + list->length;
        at += strspn(at, "\"'");
        at += *at == ';';
    }
    at = list->word = skip_to_word(at, !list->word);
    /* A ';' after a blank could mean a comment or a separator. It becomes a word, which no caller takes for a host. */
    at += *at == ';';
    for (bool in_range = false; *at && !strchr(";#" LINE_ENDS, *at); at++) {
        if (!in_range && (*at == ',' || blank_length(at)))
            break;
        in_range = *at == '[' || (in_range && *at != ']');
    }
    list->length = (size_t)(at - list->word);
    return list->length > 0;
}

/* Reads a number and the spaces around it. Returns how many digits it has, or 0 if there are none or too many. */
static int read_number(const char **cursor, size_t *out)
{
    const char *start = *cursor + strspn(*cursor, " ");
    size_t digits = strspn(start, DIGITS);
    *out = strtoul(start, NULL, 10);
    *cursor = start + digits + strspn(start + digits, " ");
    return digits <= MOST_DIGITS ? (int)digits : 0;
}

/* The cursor is on the '[' or ',' before the item, and is left on the ',' or ']' after it. */
static bool read_range(const char **cursor, struct range *out)
{
    ++*cursor;
    if (!(out->width = read_number(cursor, &out->first)))
        return false;
    size_t last = out->first;
    if (**cursor == '-') {
        ++*cursor;
        if (!read_number(cursor, &last) || last < out->first)
            return false;
    }
    out->count = last - out->first + 1;
    return **cursor == ',' || **cursor == ']';
}

/* Brackets with a colon between them hold an IPv6 address. */
static bool opens_ranges(const char *at, const char *end)
{
    if (*at != '[')
        return false;
    while (at < end && *at != ':' && *at != ']')
        at++;
    return at == end || *at == ']';
}

/* Counts the numbers between the brackets at the cursor, and leaves it on the ']'. Returns 0 if they are malformed. */
static size_t count_numbers(const char **cursor)
{
    size_t count = 0;
    for (struct range range; **cursor != ']'; count += range.count)
        if (!read_range(cursor, &range))
            return 0;
    return count;
}

size_t hostlist_count(const struct hostlist *list)
{
    const char *end = list->word + list->length;
    size_t count = 1, longest = 0;
    if (list->length > LONGEST_WORD)
        return 0;
    for (const char *at = list->word; at < end; at++) {
        bool is_range = opens_ranges(at, end);
        longest += is_range ? MOST_DIGITS : 1;
        size_t factor = is_range ? count_numbers(&at) : 1;
        if (factor == 0 || longest >= HOSTLIST_NAME_SIZE)
            return 0;
        if (__builtin_mul_overflow(count, factor, &count))
            count = SIZE_MAX;
    }
    return count;
}

/* Prints number `index` of those between the brackets at `at`, and returns its length. */
static int print_number(const char *at, size_t index, char *to)
{
    struct range range = {0};
    while (read_range(&at, &range) && index >= range.count)
        index -= range.count;
    return snprintf(to, MOST_DIGITS + 1, "%0*zu", range.width, range.first + index);
}

void hostlist_name(const struct hostlist *list, size_t index, char name[HOSTLIST_NAME_SIZE])
{
    const char *end = list->word + list->length;
    size_t stride = hostlist_count(list);
    for (const char *at = list->word; at < end; at++) {
        const char *opening = at;
        size_t numbers = opens_ranges(at, end) ? count_numbers(&at) : 0;
        if (numbers == 0 || stride < numbers) {
            *name++ = *at;
            continue;
        }
        stride /= numbers;
        name += print_number(opening, index / stride % numbers, name);
    }
    *name = '\0';
}

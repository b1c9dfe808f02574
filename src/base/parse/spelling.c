#include "base/parse/spelling.h"

#include "base/log.h"
#include "base/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PREFIX "YONDER"

enum { NAME_SIZE = 40, PREFIX_LENGTH = sizeof PREFIX - 1, LONG_NAME = 7 };

/* Other words for the settings that decide where a job runs, as `simplify` leaves them. */
static const struct {
    const char *word;
    enum option_id meant;
} synonyms[] = {
    {"HOST", OPTION_SERVER}, {"HOSTS", OPTION_SERVER},      {"HOSTLIST", OPTION_SERVER},   {"NODELIST", OPTION_SERVER},
    {"POOL", OPTION_SERVER}, {"SERVERLIST", OPTION_SERVER}, {"ADDRESS", OPTION_SERVER},    {"ADDR", OPTION_SERVER},
    {"URL", OPTION_SERVER},  {"KEYFILE", OPTION_KEY},       {"KEYPATH", OPTION_KEY},       {"CONF", OPTION_CONFIG},
    {"CFG", OPTION_CONFIG},  {"CONFIGFILE", OPTION_CONFIG}, {"CONFIGPATH", OPTION_CONFIG},
};

/* Copies the letters and digits of a variable's name, in upper case. A name that is too long is cut. */
static void simplify(const char *name, char out[NAME_SIZE])
{
    size_t length = 0;
    for (; *name && *name != '=' && length + 1 < NAME_SIZE; name++)
        if (isalnum((unsigned char)*name))
            out[length++] = (char)(*name >= 'a' && *name <= 'z' ? *name - 'a' + 'A' : *name);
    out[length] = '\0';
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn one word into the other. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b);
    uint8_t cost[NAME_SIZE][NAME_SIZE];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t least = i + j;
            if (i && j)
                least = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = MIN(least, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a_length][b_length];
}

/* Whether the name starts with the prefix's letters, in any order. A replaced letter would let in other products'
 * variables, such as WONDER_KEY. */
static bool has_prefix(const char *name)
{
    for (const char *letter = PREFIX; *letter; letter++)
        if (!memchr(name, *letter, strnlen(name, PREFIX_LENGTH)))
            return false;
    return true;
}

static bool is_named(const char *entry, const char *variable)
{
    size_t length = strlen(variable);
    return strncmp(entry, variable, length) == 0 && entry[length] == '=';
}

/* The option that a "NAME=value" was meant for, or OPTION_COUNT if it is spelt right or resembles none. */
static enum option_id find_meant(const char *entry)
{
    char name[NAME_SIZE], right[NAME_SIZE];
    simplify(entry, name);
    if (!has_prefix(name))
        return OPTION_COUNT;
    enum option_id meant = OPTION_COUNT;
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const char *variable = option_table[id].variable;
        if (!variable)
            continue;
        if (is_named(entry, variable))
            return OPTION_COUNT;
        simplify(variable, right);
        if (edit_distance(name + PREFIX_LENGTH, right + PREFIX_LENGTH) <=
            1U + (strlen(right + PREFIX_LENGTH) >= LONG_NAME))
            meant = id;
    }
    for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++)
        if (strcmp(name + PREFIX_LENGTH, synonyms[i].word) == 0)
            meant = synonyms[i].meant;
    return meant;
}

int spelling_check_variables(unsigned commands)
{
    for (char **entry = environ; entry && *entry; entry++) {
        const char *value = strchr(*entry, '=');
        enum option_id id = value && value[1] ? find_meant(*entry) : OPTION_COUNT;
        if (id == OPTION_COUNT || !(option_table[id].commands & commands) ||
            (option_is_stated(id) && !option_is_from_file(id)))
            continue;
        log_error("\"%.*s\" is set, and Yonder has no such variable. Name it %s, or unset it.", (int)(value - *entry),
                  *entry, option_table[id].variable);
        return -EINVAL;
    }
    return 0;
}

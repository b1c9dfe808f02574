#include "base/parse/duration.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SPACE " \t\r\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { MINUTE = 60, HOUR = 3600, DAY = 86400, LONGEST = 3650 * DAY };

static const struct unit {
    const char *name;
    int seconds;
} units[] = {
    {"d", DAY},          {"day", DAY},    {"days", DAY},   {"h", HOUR},   {"hr", HOUR},     {"hrs", HOUR},
    {"hour", HOUR},      {"hours", HOUR}, {"min", MINUTE}, {"m", MINUTE}, {"mins", MINUTE}, {"minute", MINUTE},
    {"minutes", MINUTE}, {"s", 1},        {"sec", 1},      {"secs", 1},   {"second", 1},    {"seconds", 1},
};

#define UNITS_END (units + sizeof units / sizeof *units)

/* Reads a number made of `characters` at the cursor. Returns a negative one if there is none. */
static double read_number(const char **cursor, const char *characters)
{
    char digits[16], *end;
    size_t length = strspn(*cursor, characters);
    if (length == 0 || length >= sizeof digits)
        return -1;
    snprintf(digits, sizeof digits, "%.*s", (int)length, *cursor);
    *cursor += length;
    double number = strtod(digits, &end);
    return *end ? -1 : number;
}

/* "[D-]H:MM:SS" */
static double read_clock_form(const char *at)
{
    double days = 0, hours = read_number(&at, DIGITS);
    if (*at == '-') {
        at++;
        days = hours;
        hours = read_number(&at, DIGITS);
    }
    double total = days * 24 + hours;
    for (int i = 0; i < 2; i++) {
        double part = *at == ':' ? (at++, read_number(&at, DIGITS)) : -1;
        if (days < 0 || hours < 0 || part < 0 || part >= 60)
            return -1;
        total = total * 60 + part;
    }
    return at[strspn(at, SPACE)] ? -1 : total;
}

/* Numbers with units, of which each is smaller than the one before. */
static double read_unit_form(const char *at)
{
    double total = 0;
    for (int before = LONGEST; *at; at += strspn(at, SPACE)) {
        double number = read_number(&at, DIGITS ".");
        at += strspn(at, SPACE);
        if (number == 0 && !*at && before == LONGEST)
            return 0;
        size_t length = strspn(at, LETTERS);
        const struct unit *unit = units;
        while (unit < UNITS_END && (strlen(unit->name) != length || strncasecmp(unit->name, at, length) != 0))
            unit++;
        if (number < 0 || unit == UNITS_END || unit->seconds >= before)
            return -1;
        before = unit->seconds;
        total += number * unit->seconds;
        at += length;
    }
    return total;
}

bool duration_parse(const char *text, double *seconds)
{
    text += strspn(text, SPACE);
    *seconds = strchr(text, ':') ? read_clock_form(text) : read_unit_form(text);
    return *text && *seconds >= 0 && *seconds <= LONGEST;
}

struct short_text duration_text(double seconds)
{
    const struct unit *unit = units;
    long whole = (long)seconds;
    while (unit->seconds > 1 && (whole == 0 || seconds > (double)whole || whole % unit->seconds != 0))
        unit++;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.10g %s", seconds / unit->seconds, unit->name);
    return result;
}

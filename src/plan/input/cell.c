#include "plan/input/cell.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define DIGITS "0123456789"
#define LATEST_MOMENT 1e11

bool cell_is_missing(const char *text)
{
    static const char *const words[] = {"", "-", "NA", "N/A", "#N/A", "NaN", "NaT", "<NA>", "null", "None", "Unknown"};
    for (size_t i = 0; i < sizeof words / sizeof *words && !isdigit((unsigned char)*text); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

/* Removes the marks between thousands where they can be nothing else: spaces, two marks of one kind, or one before a
 * decimal mark of the other kind. Other text is copied as it is. `out` has room for all of `text`. */
static void remove_grouping(const char *text, char *out)
{
    static const char *const marks[] = {" ", "\xc2\xa0", "\xe2\x80\xaf", "'", ",", "."};
    size_t lead = strspn(text, DIGITS);
    for (size_t i = 0; i < sizeof marks / sizeof *marks && lead >= 1 && lead <= 3 && text[lead]; i++) {
        size_t width = strlen(marks[i]), groups = 0;
        const char *rest = text + lead;
        char *end = mempcpy(out, text, lead);
        for (; strncmp(rest, marks[i], width) == 0 && strspn(rest + width, DIGITS) == 3; rest += width + 3, groups++)
            end = mempcpy(end, rest + width, 3);
        bool has_decimals = *rest && strchr(".,", *rest) && *rest != *marks[i];
        if (groups && (has_decimals || (!*rest && (groups > 1 || !strchr(".,", *marks[i]))))) {
            memcpy(end, rest, strlen(rest) + 1);
            return;
        }
    }
    memcpy(out, text, strlen(text) + 1);
}

const char *cell_number(struct dialect dialect, const char *text, double *out)
{
    static const char plainly[] = "Write a number of 0 or more, with no unit";
    char number[48], *end;
    if (strlen(text) >= sizeof number)
        return plainly;
    remove_grouping(text + (*text == '+'), number);
    text = number;
    size_t length = strlen(text), whole = strspn(text, DIGITS);
    if (strspn(text, DIGITS ".,eE+-") != length || (!whole && !strchr(".,", *text)))
        return plainly;
    /* Where semicolons divide the cells, a point often divides the thousands. */
    bool may_be_thousands = text[whole] == ',' || (text[whole] == '.' && dialect.delimiter == ';');
    if (may_be_thousands && whole >= 1 && whole <= 3 && *text != '0' && length == whole + 4 &&
        strspn(text + whole + 1, DIGITS) == 3)
        return "That may be thousands or a fraction. Leave out the mark, or add a fourth decimal";
    if (text[whole] == ',')
        number[whole] = '.';
    *out = strtod(number, &end);
    return length && !*end && *out < 1e18 ? NULL : plainly;
}

/* Takes from `least` to `most` digits. */
static bool take_digits(const char **cursor, int least, int most, int *out)
{
    int count = 0;
    for (*out = 0; count < most && isdigit((unsigned char)**cursor); count++)
        *out = *out * 10 + *(*cursor)++ - '0';
    return count >= least;
}

static bool take_mark(const char **cursor, const char *marks)
{
    bool found = **cursor && strchr(marks, **cursor);
    *cursor += found;
    return found;
}

/* Takes H:MM or H:MM:SS[.F], and returns how many parts it had, or 0. */
static int take_clock(const char **cursor, double *out)
{
    int hours, minutes, seconds;
    if (!take_digits(cursor, 1, 6, &hours) || !take_mark(cursor, ":") || !take_digits(cursor, 2, 2, &minutes) ||
        minutes > 59)
        return 0;
    *out = hours * 3600.0 + minutes * 60;
    if (!take_mark(cursor, ":"))
        return 2;
    if (!take_digits(cursor, 2, 2, &seconds) || seconds > 60)
        return 0;
    *out += seconds;
    double unit = 1;
    for (bool fraction = take_mark(cursor, ".,"); fraction && isdigit((unsigned char)**cursor);)
        *out += (*(*cursor)++ - '0') * (unit /= 10);
    return 3;
}

/* Returns the seconds in the unit that stands here, or 0. */
static double take_unit(const char **cursor)
{
    static const struct {
        double seconds;
        const char *names[5];
    } units[] = {
        {86400, {"d", "day", "days"}},
        {3600, {"h", "hr", "hrs", "hour", "hours"}},
        {60, {"m", "min", "mins", "minute", "minutes"}},
        {1, {"s", "sec", "secs", "second", "seconds"}},
    };
    const char *word = *cursor;
    size_t length = 0;
    while (isalpha((unsigned char)word[length]))
        length++;
    *cursor += length;
    if (length == 2 && strncmp(word, "DT", 2) == 0) /* ISO 8601 puts a T between days and hours */
        length = 1;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        for (size_t j = 0; j < 5 && units[i].names[j]; j++)
            if (strlen(units[i].names[j]) == length && strncasecmp(word, units[i].names[j], length) == 0)
                return units[i].seconds;
    return 0;
}

/* Amounts with their units, the largest first. After days, the rest may be HH:MM:SS. */
static bool read_amounts(struct dialect dialect, const char *text, double *out)
{
    /* In ISO 8601, an M before the T is months. */
    if (*text == 'P' && strcspn(text, "M") < strcspn(text, "T"))
        return false;
    if (take_mark(&text, "P"))
        take_mark(&text, "T");
    *out = 0;
    for (double larger = INFINITY; *text || isinf(larger); text += strspn(text, ", ")) {
        char number[24] = "";
        double amount;
        size_t length = strspn(text, DIGITS ".,");
        if (text[length] == ':') {
            bool whole = larger == 86400 && take_clock(&text, &amount) == 3 && !*text;
            *out += whole ? amount : 0;
            return whole;
        }
        memcpy(number, text, length < sizeof number ? length : 0);
        text += length + strspn(text + length, " ");
        double unit = take_unit(&text);
        if (cell_number(dialect, number, &amount) || unit == 0 || unit >= larger)
            return false;
        *out += amount * unit;
        larger = unit;
    }
    return true;
}

const char *cell_duration(struct dialect dialect, const char *text, double *out)
{
    if (strpbrk(text, "dhmsDHMS") && read_amounts(dialect, text, out))
        return NULL;
    if (!strchr(text, ':'))
        return cell_number(dialect, text, out);
    int days = 0;
    bool has_days = strchr(text, '-');
    bool sound = !has_days || (take_digits(&text, 1, 6, &days) && take_mark(&text, "-"));
    int parts = sound ? take_clock(&text, out) : 0;
    if (*text || !(parts == 3 || (parts == 2 && dialect.slurm && !has_days)))
        return "Write seconds, or [DAYS-]HH:MM:SS";
    *out = parts == 2 ? *out / 60 : *out + days * 86400.0;
    return NULL;
}

static bool make_date(int year, int month, int day, double *out)
{
    struct tm date = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    *out = (double)timegm(&date);
    return date.tm_mon == month - 1 && date.tm_mday == day;
}

static bool take_date(const char **cursor, double *out)
{
    int year, month, day;
    return take_digits(cursor, 4, 4, &year) && take_mark(cursor, "-/.") && take_digits(cursor, 1, 2, &month) &&
           take_mark(cursor, "-/.") && take_digits(cursor, 1, 2, &day) && make_date(year, month, day, out);
}

/* Takes a date that ends with its year, where the order of day and month is certain: the month has its name, or dots
 * divide the numbers, which no country does with the month first. */
static bool take_date_with_year_last(const char **cursor, double *out)
{
    static const char *const formats[] = {"%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        struct tm date = {0};
        const char *end = strptime(*cursor, formats[i], &date);
        if (end && date.tm_year >= 70 && make_date(date.tm_year + 1900, date.tm_mon + 1, date.tm_mday, out)) {
            *cursor = end;
            return true;
        }
    }
    return false;
}

static bool take_any_date(const char **cursor, double *out)
{
    const char *start = *cursor;
    if (take_date(cursor, out))
        return true;
    *cursor = start;
    /* strptime is slow to fail, so it is spared plain numbers and text that holds no year. */
    bool has_year = strstr(start, "19") || strstr(start, "20");
    return has_year && start[strspn(start, DIGITS)] && take_date_with_year_last(cursor, out);
}

/* Takes YYYYMMDD[T]HHMM[SS]. As a count of seconds, twelve digits would be thousands of years, so this is no guess. */
static bool take_compact_moment(const char **cursor, double *out)
{
    int year, month, day, hours, minutes, seconds = 0;
    if (!take_digits(cursor, 4, 4, &year) || year < 1970 || !take_digits(cursor, 2, 2, &month) ||
        !take_digits(cursor, 2, 2, &day))
        return false;
    take_mark(cursor, "T _");
    if (!take_digits(cursor, 2, 2, &hours) || !take_digits(cursor, 2, 2, &minutes) ||
        (isdigit((unsigned char)**cursor) && !take_digits(cursor, 2, 2, &seconds)) || hours > 23 || minutes > 59 ||
        seconds > 60 || !make_date(year, month, day, out))
        return false;
    *out += hours * 3600 + minutes * 60 + seconds;
    return true;
}

static bool take_zone(const char **cursor, double *out)
{
    int hours, minutes = 0;
    take_mark(cursor, " ");
    if (strcmp(*cursor, "Z") == 0 || strcmp(*cursor, "UTC") == 0 || !**cursor)
        return true;
    int sign = **cursor == '-' ? -1 : 1;
    if (!take_mark(cursor, "+-") || !take_digits(cursor, 2, 2, &hours))
        return false;
    if ((take_mark(cursor, ":") || **cursor) && !take_digits(cursor, 2, 2, &minutes))
        return false;
    *out -= sign * (hours * 3600 + minutes * 60);
    return !**cursor && hours < 24 && minutes < 60;
}

const char *cell_moment(struct dialect dialect, const char *text, double *out)
{
    static const char as_date[] = "Write seconds, or a date with its year first, such as 2027-01-31T08:00:00";
    const char *cursor = text;
    if (take_compact_moment(&cursor, out) && take_zone(&cursor, out))
        return NULL;
    cursor = text;
    if (!take_any_date(&cursor, out)) {
        if (strspn(text, DIGITS) <= 2 && text[strspn(text, DIGITS)] == '/')
            return "Day and month could be either way round. Write the year first, as in 2027-01-31T08:00:00";
        const char *advice = cell_number(dialect, text, out);
        if (!advice && *out > LATEST_MOMENT)
            return "That is too large for seconds, and may be milliseconds. Write seconds, or a date";
        return advice && strspn(text, DIGITS ".,") != strlen(text) ? as_date : advice;
    }
    double clock = 0;
    if (*cursor && !(take_mark(&cursor, "T ") && take_clock(&cursor, &clock) && clock <= 86400))
        return as_date;
    *out += clock;
    return take_zone(&cursor, out) ? NULL : as_date;
}

static bool is_compact_date(double number)
{
    double unused;
    int date = number >= 19900101 && number < 21000101 && number == floor(number) ? (int)number : 0;
    return date && make_date(date / 10000, date / 100 % 100, date % 100, &unused);
}

unsigned cell_doubts(double moment)
{
    /* A spreadsheet's numbers for the years 2010 and 2060. */
    enum { FIRST_DAY_NUMBER = 40179, LAST_DAY_NUMBER = 58441 };
    bool compact = is_compact_date(moment) || (fmod(moment, 100) < 24 && is_compact_date(floor(moment / 100)));
    return (moment >= FIRST_DAY_NUMBER && moment <= LAST_DAY_NUMBER ? CELL_DAY_NUMBER : 0) |
           (compact ? CELL_COMPACT_DATE : 0);
}

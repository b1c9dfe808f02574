#include "ptx/run/print.h"

#include "ptx/common/job.h"

#include <stdlib.h>
#include <string.h>

enum { FLUSH_BYTES = 1 << 20, MAX_WIDTH = 1 << 16 };

struct arguments {
    const u8 *bytes;
    size_t offset;
    int count;
};

struct conversion {
    char flags[8];
    int width, precision;
    const char *length; /* "", "h", "hh" or "ll" */
    char letter;
};

static u64 next_argument(struct arguments *arguments, size_t size)
{
    u64 value = 0;
    arguments->offset = round_up_to(arguments->offset, size);
    memcpy(&value, arguments->bytes + arguments->offset, size);
    arguments->offset += size;
    arguments->count++;
    return value;
}

static int parse_number(const char **format, struct arguments *arguments)
{
    long value = 0;
    if (**format == '*') {
        value = (s32)next_argument(arguments, 4);
        ++*format;
    }
    for (; **format >= '0' && **format <= '9'; ++*format)
        if (value < MAX_WIDTH && value >= 0)
            value = value * 10 + **format - '0';
    return value > MAX_WIDTH ? MAX_WIDTH : value < -MAX_WIDTH ? -MAX_WIDTH : (int)value;
}

/* Starts after the percent sign and returns where the letter is. */
static const char *parse_conversion(const char *format, struct arguments *arguments, struct conversion *c)
{
    *c = (struct conversion){.precision = -1, .length = ""};
    for (; *format && strchr("#0- +", *format); format++)
        if (!strchr(c->flags, *format))
            c->flags[strlen(c->flags)] = *format;
    c->width = parse_number(&format, arguments);
    if (*format == '.') {
        format++;
        c->precision = parse_number(&format, arguments);
    }
    for (; *format && strchr("hlzjtL", *format); format++)
        c->length = *format != 'h' ? "ll" : *c->length ? "hh" : "h";
    c->letter = *format;
    return format;
}

/* Returns false for a letter that is no conversion. */
static bool convert(FILE *output, const struct conversion *c, struct arguments *arguments)
{
    bool integer = strchr("diouxX", c->letter);
    char format[24];
    (void)snprintf(format, sizeof format, "%%%s*.*%s%c", c->flags, integer ? c->length : "", c->letter);
    union {
        u64 bits;
        double real;
        const char *text;
    } value;
    if (c->letter == 'c' || (integer && *c->length != 'l')) {
        (void)fprintf(output, format, c->width, c->precision, (int)next_argument(arguments, 4));
    } else if (integer) {
        (void)fprintf(output, format, c->width, c->precision, next_argument(arguments, 8));
    } else if (strchr("eEfFgGaA", c->letter)) {
        value.bits = next_argument(arguments, 8);
        (void)fprintf(output, format, c->width, c->precision, value.real);
    } else if (c->letter == 's' || c->letter == 'p') {
        value.bits = next_argument(arguments, 8);
        (void)fprintf(output, format, c->width, c->precision, value.text);
    } else {
        return false;
    }
    return true;
}

static int print(FILE *output, const char *format, struct arguments arguments)
{
    while (*format) {
        const char *percent = strchrnul(format, '%');
        (void)fwrite(format, 1, percent - format, output);
        if (!*percent)
            break;
        struct conversion conversion;
        format = parse_conversion(percent + 1, &arguments, &conversion);
        format += conversion.letter != '\0';
        if (conversion.letter == '%')
            (void)fputc('%', output);
        else if (!conversion.letter || !convert(output, &conversion, &arguments))
            (void)fwrite(percent, 1, format - percent, output);
    }
    return arguments.count;
}

/* vprintf(format, arguments) returns how many arguments it used, or -1 without a format, or -2 for an inner error. */
void host_print(struct block *block, u8 *const *arguments)
{
    struct runner *runner = (struct runner *)block;
    s32 *result = (s32 *)arguments[0];
    const char *format = *(char **)arguments[1];
    if (!runner->output)
        runner->output = open_memstream(&runner->output_bytes, &runner->output_length);
    if (!format || !runner->output) {
        *result = format ? -2 : -1;
        return;
    }
    *result = print(runner->output, format, (struct arguments){.bytes = *(u8 **)arguments[2]});
    if (ftell(runner->output) >= FLUSH_BYTES)
        host_flush_output(runner);
}

void host_flush_output(struct runner *runner)
{
    if (!runner->output)
        return;
    if (fclose(runner->output) == 0) {
        (void)fwrite(runner->output_bytes, 1, runner->output_length, stdout);
        (void)fflush(stdout);
    }
    free(runner->output_bytes);
    runner->output = NULL;
}

#include "nvml/smi/field.h"

#include "nvml/smi/fail.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool field_is_named(const char *names, const char *name)
{
    for (size_t length; *names; names += length + (names[length] == '|')) {
        length = strcspn(names, "|");
        if (length == strlen(name) && strncasecmp(names, name, length) == 0)
            return true;
    }
    return false;
}

const struct field *field_find(const char *name)
{
    for (const struct field *field = field_table; field->names; field++)
        if (field_is_named(field->names, name))
            return field;
    return NULL;
}

nvmlReturn_t field_check(nvmlReturn_t result)
{
    if (result == NVML_ERROR_GPU_IS_LOST)
        FAIL(EXIT_GPU_LOST, "the GPU is lost. Check the server.");
    return result;
}

unsigned long long field_mebibytes(unsigned long long bytes)
{
    return (bytes >> 20) + (bytes % (1 << 20) != 0);
}

void field_make_printable(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = '?';
}

static void choose_word(const char *words, long long number, char *text)
{
    for (; number > 0 && words; number--)
        words = strchr(words, '|') ? strchr(words, '|') + 1 : NULL;
    if (!words || number < 0)
        words = "Unknown";
    snprintf(text, FIELD_TEXT_SIZE, "%.*s", (int)strcspn(words, "|"), words);
}

static bool has_unit(const struct field *field, const char *unit)
{
    return field->unit && strcmp(field->unit, unit) == 0;
}

static void format_number(const struct field *field, long long number, struct value *value)
{
    value->number = has_unit(field, "MiB")                          ? (long long)field_mebibytes(number)
                    : has_unit(field, "W") || has_unit(field, "us") ? number / 1000
                                                                    : number;
    if (has_unit(field, "W"))
        snprintf(value->text, sizeof value->text, "%.2f", (double)number / 1000);
    else if (field->format && !strchr(field->format, '%'))
        choose_word(field->format, number, value->text);
    else
        snprintf(value->text, sizeof value->text, field->format ? field->format : "%lld", value->number);
}

/* The readers' arguments are fixed, so a driver that finds fault with one is older than the property. */
static bool is_unavailable(nvmlReturn_t result)
{
    return result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_INVALID_ARGUMENT ||
           result == NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

struct value field_read(const char *name, nvmlDevice_t device)
{
    const struct field *field = field_find(name);
    assert(field);
    struct reading reading = {0};
    struct value value = {.result = field_check(field->read(field, device, &reading))};
    if (value.result != NVML_SUCCESS)
        snprintf(value.text, sizeof value.text, "%s",
                 is_unavailable(value.result) ? "N/A" : nvmlErrorString(value.result));
    else if (*reading.text)
        memcpy(value.text, reading.text, sizeof value.text - 1);
    else
        format_number(field, reading.number, &value);
    field_make_printable(value.text);
    return value;
}

struct value field_read_with_unit(const char *name, nvmlDevice_t device, const char *separator)
{
    struct value value = field_read(name, device);
    const char *unit = field_find(name)->unit;
    size_t length = strlen(value.text);
    if (value.result == NVML_SUCCESS && unit)
        snprintf(value.text + length, sizeof value.text - length, "%s%s", separator, unit);
    return value;
}

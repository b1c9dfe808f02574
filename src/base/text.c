#include "base/text.h"

#include <openssl/asn1.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_harmless(unsigned long code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !control && !reorders && (code < 0xd800 || code > 0xdfff) && code <= 0x10ffff;
}

void text_clean(char *out, size_t capacity, const char *text)
{
    size_t used = 0;
    while (*text) {
        unsigned long code = 0;
        int length = UTF8_getc((const unsigned char *)text, (int)strnlen(text, 4), &code);
        bool keep = length > 0 && is_harmless(code);
        size_t size = keep ? (size_t)length : 1;
        if (used + size >= capacity)
            break;
        memcpy(out + used, keep ? text : "?", size);
        used += size;
        text += length > 0 ? length : 1;
    }
    out[used] = '\0';
}

struct short_text text_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    double number = (double)bytes;
    for (; number >= 1024; unit++)
        number /= 1024;
    struct short_text result;
    snprintf(result.text, sizeof result.text, number < 1000 ? "%.3g %s" : "%.0f %s", number, units[unit]);
    return result;
}

void text_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

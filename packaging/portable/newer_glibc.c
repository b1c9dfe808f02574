/* What the static libraries of Debian 12 and 13 take from a glibc newer than 2.28. Yonder's own code must not use
 * these: it also compiles where that glibc is the machine's own. */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* glibc 2.36. As there, a kernel that gives no random bytes ends the process, since the caller cannot be told. */
void arc4random_buf(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = getrandom((char *)buffer + done, size - done, 0);
        if (got < 0 && errno != EINTR)
            abort();
        done += got < 0 ? 0 : (size_t)got;
    }
}

uint32_t arc4random(void)
{
    uint32_t value;
    arc4random_buf(&value, sizeof value);
    return value;
}

/* glibc 2.38. */
size_t strlcpy(char *to, const char *from, size_t size)
{
    snprintf(to, size, "%s", from);
    return strlen(from);
}

/* glibc 2.38 renamed these because C23 has them read "0b" as the start of a binary number. No library needs that. */
#define C23_NAME(type, name)                                                                                           \
    type __isoc23_##name(const char *text, char **end, int base)                                                       \
    {                                                                                                                  \
        return name(text, end, base);                                                                                  \
    }
C23_NAME(long, strtol)
C23_NAME(long long, strtoll)
C23_NAME(unsigned long, strtoul)
C23_NAME(unsigned long long, strtoull)

int __isoc23_sscanf(const char *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vsscanf(text, format, arguments);
    va_end(arguments);
    return count;
}

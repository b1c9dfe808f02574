#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static atomic_int threshold = -1;
static atomic_int destination = STDERR_FILENO;

static int read_threshold(void)
{
    static const char *const names[] = {"error", "warn", "info", "debug", "trace"};
    const char *wanted = getenv("YONDER_LOG");
    if (!wanted || !*wanted)
        return LOG_LEVEL_WARN;
    for (int level = 0; level <= LOG_LEVEL_TRACE; level++)
        if (strcasecmp(wanted, names[level]) == 0)
            return level;
    dprintf(destination, "yonder: YONDER_LOG is \"%.40s\". Use error, warn, info, debug or trace.\n", wanted);
    return LOG_LEVEL_WARN;
}

bool log_enabled(enum log_level level)
{
    if (threshold < 0)
        threshold = read_threshold();
    return (int)level <= threshold;
}

void log_redirect(int fd)
{
    destination = fd;
}

void log_line(enum log_level level, const char *format, ...)
{
    if (!log_enabled(level))
        return;
    int saved = errno;
    char line[1024] = "yonder: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    /* Messages quote names from the network and from files. Control characters in them could steer a terminal or forge
     * a line, so they are replaced. */
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ' || line[length] == 0x7f)
            line[length] = '?';
    line[length++] = '\n';
    while (write(destination, line, length) < 0 && errno == EINTR)
        continue;
    errno = saved;
}

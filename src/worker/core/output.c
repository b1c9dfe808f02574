#include "worker/core/output.h"

#include "worker/core/outbox.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

enum { PIECE_LIMIT = 1 << 20 };

static ssize_t forward(void *stream, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += PIECE_LIMIT)
        outbox_put(MESSAGE_OUTPUT, (uintptr_t)stream, 0, bytes + at, MIN(size - at, PIECE_LIMIT));
    return (ssize_t)size;
}

static bool divert(FILE **stream, uintptr_t number)
{
    FILE *diverted = fopencookie((void *)number, "w", (cookie_io_functions_t){.write = forward});
    if (!diverted)
        return false;
    setvbuf(diverted, NULL, _IONBF, 0);
    *stream = diverted;
    return true;
}

bool output_divert(void)
{
    return divert(&stdout, STDOUT_FILENO) && divert(&stderr, STDERR_FILENO);
}

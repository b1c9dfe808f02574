#include "server/lease/reasons.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RING_SIZE = 2048 };

static_assert(PROTOCOL_TICKET_SIZE == PROTOCOL_TOKEN_SIZE, "either may be an id");

struct reason {
    uint8_t id[PROTOCOL_TOKEN_SIZE];
    char tenant[64];
    char text[sizeof(struct admission_reply){0}.reason];
};

void reasons_note(struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE],
                  const char *format, ...)
{
    if (!reasons->ring && !(reasons->ring = calloc(RING_SIZE, sizeof *reasons->ring)))
        return;
    struct reason *reason = &reasons->ring[reasons->count++ % RING_SIZE];
    memcpy(reason->id, id, sizeof reason->id);
    snprintf(reason->tenant, sizeof reason->tenant, "%s", tenant);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason->text, sizeof reason->text, format, arguments);
    va_end(arguments);
}

const char *reasons_find(const struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE])
{
    for (size_t i = 0; i < reasons->count && i < RING_SIZE; i++)
        if (memcmp(reasons->ring[i].id, id, PROTOCOL_TOKEN_SIZE) == 0 && strcmp(reasons->ring[i].tenant, tenant) == 0)
            return reasons->ring[i].text;
    return NULL;
}

void reasons_fini(struct reasons *reasons)
{
    free(reasons->ring);
    *reasons = (struct reasons){0};
}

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
    bool is_move; /* the text is then the name of the lease's new server */
};

static struct reason *add(struct reasons *reasons, const char *tenant, const uint8_t *id, bool is_move)
{
    if (!reasons->ring && !(reasons->ring = calloc(RING_SIZE, sizeof *reasons->ring)))
        return NULL;
    struct reason *reason = &reasons->ring[reasons->count++ % RING_SIZE];
    memcpy(reason->id, id, sizeof reason->id);
    snprintf(reason->tenant, sizeof reason->tenant, "%s", tenant);
    reason->is_move = is_move;
    return reason;
}

void reasons_note(struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE],
                  const char *format, ...)
{
    struct reason *reason = add(reasons, tenant, id, false);
    if (!reason)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason->text, sizeof reason->text, format, arguments);
    va_end(arguments);
}

void reasons_note_move(struct reasons *reasons, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE],
                       const char *server)
{
    struct reason *reason = add(reasons, tenant, token, true);
    if (reason)
        snprintf(reason->text, sizeof reason->text, "%s", server);
}

static struct reason *find(const struct reasons *reasons, const char *tenant, const uint8_t *id)
{
    for (size_t i = 0; i < reasons->count && i < RING_SIZE; i++)
        if (memcmp(reasons->ring[i].id, id, PROTOCOL_TOKEN_SIZE) == 0 && strcmp(reasons->ring[i].tenant, tenant) == 0)
            return &reasons->ring[i];
    return NULL;
}

const char *reasons_find(const struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE])
{
    const struct reason *reason = find(reasons, tenant, id);
    return reason && !reason->is_move ? reason->text : NULL;
}

const char *reasons_find_move(const struct reasons *reasons, const char *tenant,
                              const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    const struct reason *reason = find(reasons, tenant, token);
    return reason && reason->is_move ? reason->text : NULL;
}

void reasons_forget(struct reasons *reasons, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    for (struct reason *reason; (reason = find(reasons, tenant, token));)
        *reason->tenant = '\0';
}

void reasons_fini(struct reasons *reasons)
{
    free(reasons->ring);
    *reasons = (struct reasons){0};
}

/* Why the server ended recent leases and workers, kept for their clients, which ask once they have lost their link. */
#pragma once

#include "server/lease/lease.h"

/* All zeros is an empty one. */
struct reasons {
    struct reason *ring; /* the oldest is overwritten */
    size_t count;
};

/* `id` is a lease's token or a worker's ticket. The text completes a sentence that starts with the server's name. */
void reasons_note(struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE],
                  const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Returns null if nothing is known. */
const char *reasons_find(const struct reasons *reasons, const char *tenant, const uint8_t id[PROTOCOL_TOKEN_SIZE]);

/* The same for the name of the server that a lease has moved to. */
void reasons_note_move(struct reasons *reasons, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE],
                       const char *server);
const char *reasons_find_move(const struct reasons *reasons, const char *tenant,
                              const uint8_t token[PROTOCOL_TOKEN_SIZE]);

/* For a lease that has come back. */
void reasons_forget(struct reasons *reasons, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE]);

void reasons_fini(struct reasons *reasons);

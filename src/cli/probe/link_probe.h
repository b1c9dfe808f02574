/* Times a link with no CUDA on it. Times are as in timing.h. */
#pragma once

#include "link/link.h"

struct link_probe;

enum direction { DIRECTION_UP, DIRECTION_DOWN };

/* `role` is LINK_ROLE_PROBE or LINK_ROLE_RAW_PROBE. Logs a failure and returns null. */
struct link_probe *link_probe_create(enum link_role role);
void link_probe_destroy(struct link_probe *probe);

const struct link *link_probe_link(const struct link_probe *probe);

/* A small message each way, with both ends polling. */
double link_probe_round_trip(struct link_probe *probe);

/* Moves `size` bytes, over as many lanes as a copy of that size would take. */
double link_probe_transfer(struct link_probe *probe, size_t size, enum direction direction);

/* The worker's end. Returns an exit status when the client has gone. */
int link_probe_serve(void);

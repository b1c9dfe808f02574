/* Times a link with no CUDA on it. Times are as in timing.h. */
#pragma once

#include "link/link.h"

struct meter;

enum direction { DIRECTION_UP, DIRECTION_DOWN };

/* `role` is one of the meters'. Logs a failure and returns null. */
struct meter *meter_create(enum link_role role);
void meter_destroy(struct meter *meter);

const struct link *meter_link(const struct meter *meter);

/* A small message each way, with both ends polling. */
double meter_round_trip(struct meter *meter);

/* Moves `size` bytes, over as many lanes as a copy of that size would take. */
double meter_transfer(struct meter *meter, size_t size, enum direction direction);

/* The worker's end. Returns an exit status when the client has gone. */
int meter_serve(void);

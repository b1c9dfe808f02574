/* The worker's address space. All that it and its driver map lies in one window, which the client leaves free; the
 * rest is kept for copies of the client's memory, at the client's addresses. */
#pragma once

#include "wire/address.h"

#define SPACE_STAGING ((struct span){30 * ADDRESS_UNIT, ADDRESS_UNIT / 2})

/* A client may have workers on several servers. The index of this server among them selects the addresses that its
 * worker uses, so that no two workers' device pointers collide. */
unsigned space_server_index(void);
struct span space_window(void);
struct span space_pool_zone(void);

/* The parts of the window, above the arena, that hints name: for the program's calls, and for each device's primary
 * context. Nothing else lands there. */
struct span space_mapping_zone(void);
uint64_t space_primary_context(unsigned device);

/* From here on, the CPU device maps its kernels' heaps. */
uint64_t space_heaps(void);

/* Makes all later mappings land in the window. Call it before the driver is loaded and before any thread starts. */
bool space_confine(void);

/* Reserves the zone of pinned memory, and the addresses below this worker's pool zone so that pools land there. Call it
 * after cuInit: the driver never gives out addresses that were mapped at that time, even once they are free. */
bool space_reserve_zones(void);

/* Maps zeros at a range of the client's addresses. Fails if the worker has something of its own there. Callers must not
 * run at the same time. */
bool space_claim(struct span span);

/* `yonder run --roam`: a thread that follows the run's lease, and has it moved between its GPU and a server of the CPU
 * device. It asks the servers only what any client of the tenant may. pool/roaming.h decides when, and wire/roaming.h
 * says what may leave the GPU. */
#pragma once

#include "pool/lease_set.h"

struct roamer;

/* Call it before the program starts, with signals blocked. Returns null, having said why, if the run cannot roam. */
struct roamer *roamer_start(struct lease_set *set);

/* Accepts null. If processes are left on the CPU device, it first brings them back, since nobody would later. */
void roamer_stop(struct roamer *roamer, bool has_survivors);

/* Keeps the calls that need the GPU from a worker on the CPU device. wire/roaming.h says which those are. */
#pragma once

#include "client/rpc/sender.h"

/* As sender_append, but while the process is away it asks to be brought home, and waits for that. Other threads' calls
 * go on meanwhile. */
void homing_append(struct remote *remote, const struct frame *frame, size_t size, enum send_urgency urgency);

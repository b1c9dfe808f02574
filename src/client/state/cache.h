/* The reply cache. It remembers what the driver has answered, and which calls it has accepted. A key is a hash of the
 * request and of the settings that the answer depends on, so a setter invalidates nothing: a program that goes back and
 * forth between two settings finds its answers for both. */
#pragma once

#include "base/buffer.h"

/* Appends the answer to `out`, if that is not null. */
bool cache_find(uint64_t key, struct buffer *out);
void cache_store(uint64_t key, const void *bytes, size_t size);

/* Forgets everything. Call it when cached answers may hold handles of objects that have been destroyed. */
void cache_flush(void);

/* The host memory that swapped bytes lie in. It is pinned piece by piece, so that copying can begin after the first.
 * Most of the time of pinning goes to clearing new pages, so several threads do that ahead.
 *
 * memory/stash.c calls these functions with its lock held, and the same context current each time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Keeps the memory if it has that size, and else replaces it. Returns false if there is none. */
bool stash_host_obtain(uint64_t size);

/* The bytes at that offset. Shortens `size` to the end of their piece, since a copy must not cross that. */
uint8_t *stash_host_at(uint64_t offset, size_t *size);

/* Keeps the bytes. Each piece is pinned again when it is next asked for. */
void stash_host_unpin(void);

void stash_host_free(void);

/* The host memory that swapped bytes lie in. It is a row of pieces, which are pinned from the first on and freed from
 * the last. So copying can begin after the first, and the work can be done in short steps between calls. Most of the
 * time of pinning goes to clearing new pages, so several threads do that ahead. A piece counts in the account from
 * before it has pages until they are gone.
 *
 * memory/stash.c calls these functions with its lock held, and the same context current for all that pin or unpin. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { STASH_HOST_PIECE = 256 << 20 }; /* the largest */

/* For a swap, whose room the server has seen to. Adds or frees memory to get that size. Returns false if it cannot. */
bool stash_host_obtain(uint64_t size);

/* Adds memory to get that size, unless that would pass the lease's allowance. It is expected to reach `final_size`. */
void stash_host_grow(uint64_t size, uint64_t final_size);

/* The bytes at that offset. Shortens `size` to the end of their piece, since a copy must not cross that. */
uint8_t *stash_host_at(uint64_t offset, size_t *size);

/* Whether all pieces are. */
bool stash_host_is_pinned(void);

/* Clears a part of the first piece that is not pinned, or pins it if no part is left. There must be one. */
void stash_host_pin_some(void);

/* Keeps the bytes. Each piece is pinned again when it is next asked for. */
void stash_host_unpin(void);

/* Returns false if there is no piece. */
bool stash_host_free_last(void);

void stash_host_free(void);

/* Buffers that hold the pieces of an upload until the worker fetches them, so that the program has its memory back at
 * once. There are 32 MiB of them. The lowest free one is used, so only as many are ever touched as the link's rate
 * times its delay calls for. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Copies at most UPLOAD_PIECE_LIMIT bytes and searches them for addresses, which may run on into the `readable` bytes.
 * Returns the transfer that holds the copy, or 0 if no buffer has come free within `timeout_us`. */
uint64_t piece_take(const uint8_t *bytes, size_t size, size_t readable, int64_t timeout_us);

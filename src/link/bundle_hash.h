/* The hash by which a module's bundle is known in a server's cache: the SHA-256 of the SHA-256 of each MiB. A program's
 * first step loads hundreds of MiB of them, and this way several threads share the work. */
#pragma once

#include "wire/call.h"

#include <sys/uio.h>

enum { BUNDLE_HASH_STRETCH = 1 << 20 };

/* The bundle is the pieces, one after another. */
bool bundle_hash(const struct iovec *pieces, size_t count, uint8_t out[YD_HASH]);

/* Reads the first `size` bytes of the file into `bytes`, and hashes those. Fails if the file has fewer. */
bool bundle_hash_file(int fd, void *bytes, size_t size, uint8_t out[YD_HASH]);

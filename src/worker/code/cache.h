/* The tenant's module images on disk, each named by its SHA-256. The server keeps the folder within its size. */
#pragma once

#include "base/buffer.h"

/* With an empty `folder` nothing is cached. The string is not copied, so it must outlive the worker. */
void cache_init(const char *folder);

/* Returns false if the image is absent or damaged. */
bool cache_read(const uint8_t *hash, struct buffer *out);

/* A failure is logged once and otherwise ignored: the next client just sends the image again. */
void cache_write(const uint8_t *hash, const void *bytes, size_t size);

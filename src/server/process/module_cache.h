/* The module cache: a folder per tenant, in which workers keep files whose names start with a SHA-256 in hexadecimal,
 * and touch them on use. The server only makes the folders and keeps them within their size. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Makes the tenant's folder and gives its path. Returns a negative errno if it cannot. */
int module_cache_prepare(const char *root, const char *tenant, char *path, size_t capacity);

/* Removes the least recently used modules until the rest take at most `limit` bytes. Other files are left alone. */
void module_cache_trim(const char *root, const char *tenant, uint64_t limit);

/* The module cache: a folder per tenant, in which workers keep files whose names start with a SHA-256 in hexadecimal,
 * and touch them on use. The server only makes the folders and keeps them within their size. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Makes the folders above `path`, where it can. */
void cache_make_parents(char *path);

/* Makes the tenant's folder and gives its path. Returns a negative errno if it cannot. */
int cache_prepare(const char *root, const char *tenant, char *path, size_t capacity);

/* Removes a folder that a worker could write to, and never follows a link out of it. */
void cache_remove_tree(const char *path);

/* Removes the least recently used modules until the rest take at most `limit` bytes. Other files are left alone. */
void cache_trim(const char *root, const char *tenant, uint64_t limit);

/* The folder in which compiled kernels are kept. */
#pragma once

#include <limits.h>
#include <stdbool.h>

struct cache {
    char folder[PATH_MAX - 128]; /* leaves room for a file's name */
    bool temporary;              /* the user's cache is unusable, so this folder lasts only until cache_close */
};

/* Returns 0 or a negative errno. */
int cache_open(struct cache *cache);

/* Removes the files that have gone unused longest, if there are too many bytes of them. */
void cache_trim(const struct cache *cache);
void cache_close(const struct cache *cache);

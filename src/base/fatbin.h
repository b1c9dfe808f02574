/* Reads the entries of a fat binary, nvcc's container for the code of several architectures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FATBIN_MAGIC "\x50\xed\x55\xba"

enum fatbin_kind { FATBIN_PTX = 1, FATBIN_CUBIN = 2 };

struct fatbin {
    const char *next;
    uint64_t left;
    const char *damage; /* what is wrong with it, or null */
};

struct fatbin_entry {
    unsigned kind, sm;
    unsigned compression; /* 0 for none */
    const char *payload;
    size_t size, plain_size; /* the second is at most 1 GiB, and only set if it is compressed */
};

/* `image` starts with the magic number, and has `size` bytes. */
struct fatbin fatbin_open(const char *image, size_t size);

/* Returns false at the end, and at any damage. */
bool fatbin_next(struct fatbin *fatbin, struct fatbin_entry *out);

/* `plain` has room for the entry's `plain_size`. */
bool fatbin_decompress(const struct fatbin_entry *entry, char *plain, size_t *size);

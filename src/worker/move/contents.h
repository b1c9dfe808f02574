/* Lists the memory whose bytes a move carries. Both workers make the list, each from its own driver, and the two must
 * be equal: that is the check of every address. The dispatcher must be parked, or be the caller. */
#pragma once

#include "worker/code/image.h"

struct extent {
    uint64_t address, size;
    uint64_t context;  /* the handle of one in which it can be reached */
    uint64_t access;   /* for the program's own mapping, a bit for each device that may write it */
    uint64_t digested; /* how many of its first bytes a kernel may read, in whole blocks; see digest.h */
};

/* Finds the variables of an image ahead of contents_list, which takes a while. Returns as that does. */
const char *contents_prepare(struct image *image);

/* Appends the extents. Returns null, or why the process cannot be moved. */
const char *contents_list(struct buffer *extents);

/* Gives a mapping the access that it has in the other worker. */
void contents_open_mapping(const struct extent *extent);

/* A level of an array, as a copy to or from packed rows in host memory. */
struct array_level {
    CUcontext context;
    CUarray array;
    size_t row_bytes, rows, depth;
};

/* Appends them, and returns as contents_list does. */
const char *contents_list_arrays(struct buffer *levels);

static inline size_t array_level_size(const struct array_level *level)
{
    return level->row_bytes * level->rows * level->depth;
}

CUresult contents_copy_array(const struct array_level *level, void *bytes, bool to_array);

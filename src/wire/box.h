/* A box is the server's end of a copy: a line, rows or slices, in memory or in an array. */
#pragma once

#include "wire/call.h"

static inline size_t box_size(const yd_box *box)
{
    return box->width * box->height * box->depth;
}

static inline bool box_is_line(const yd_box *box)
{
    return !box->array && box->height == 1 && box->depth == 1;
}

/* Whether there is a box, and its size is from 1 to `limit`. */
bool box_is_valid(const yd_box *box, size_t limit);

/* The largest box of at most `limit` bytes that begins `offset` bytes into the packed form of the whole. */
yd_box box_part(const yd_box *whole, size_t offset, size_t limit);

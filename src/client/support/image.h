/* Module images. Loaders are given no length, so it has to be read from the image. */
#pragma once

#include "wire/bundle.h"
#include "wire/call.h"

#include <sys/uio.h>

/* An image, and all that it points to, in the form of wire/bundle.h. The pieces point into the program's memory, so
 * nothing is copied for an image that the server has. */
struct image_pieces {
    struct iovec *each;
    size_t count, size;
    struct bundle header;
    struct bundle_part *part_headers;
};

/* `size` is 0 unless the image is a file's contents, which must then hold all that it claims to. The result must not be
 * moved, and needs image_pieces_fini even after a failure. */
CUresult image_pieces_init(struct image_pieces *pieces, const void *image, size_t size);
void image_pieces_fini(struct image_pieces *pieces);

CUresult image_pieces_join(const struct image_pieces *pieces, struct buffer *out);

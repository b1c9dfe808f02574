/* Module images. Loaders are given no length, so it has to be read from the image. */
#pragma once

#include "wire/call.h"

/* Writes the image, and all that it points to, in the form of wire/bundle.h. `size` is 0 unless the image is a file's
 * contents, which must then hold all that it claims to. */
CUresult image_bundle(const void *image, size_t size, struct buffer *out);

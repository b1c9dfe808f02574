/* Files that CUDA calls name. They are the program's, so they are read and written on its node. */
#pragma once

#include "wire/call.h"

/* The contents are followed by a zero that the size leaves out. The caller resets the buffer in any case. */
CUresult file_read(const char *path, struct buffer *contents);
CUresult file_write(const char *path, const void *bytes, size_t size);

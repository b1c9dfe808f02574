/* Error messages for the caller. */
#pragma once

#include <cuda.h>
#include <stdarg.h>

/* Why a call failed: one line with the cause and the fix. Nothing here logs it; that is up to the caller. */
struct ptx_error {
    char text[512];
};

/* Fills in `error`, which may be null, and returns `result`. A message can quote the program's PTX, so anything but
 * printable ASCII is replaced. */
CUresult ptx_error_set(struct ptx_error *error, CUresult result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void ptx_error_vformat(struct ptx_error *error, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

/* The errors that the tests expect, by name. glibc has strerrorname_np only from 2.32 on. */
#pragma once

#include <errno.h>
#include <string.h>

static inline const char *error_name(int error)
{
#define NAME(code) error == (code) ? #code:
    return NAME(EKEYREJECTED) NAME(ENODEV) NAME(ENOENT) NAME(EPERM) strerror(error);
#undef NAME
}

/* An error as one word: the name of one that the tests expect, or else its number. glibc has strerrorname_np only from
 * 2.32 on. */
#pragma once

#include <errno.h>
#include <stdio.h>

static inline const char *error_name(int error)
{
    static char number[16];
    snprintf(number, sizeof number, "E%d", error);
#define NAME(code) error == (code) ? #code:
    return NAME(EKEYREJECTED) NAME(ENODEV) NAME(ENOENT) NAME(EPERM) number;
#undef NAME
}

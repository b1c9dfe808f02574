#include "ptx/common/error.h"

#include <stdio.h>

void ptx_error_vformat(struct ptx_error *error, const char *format, va_list arguments)
{
    if (!error)
        return;
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    for (char *c = error->text; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
}

CUresult ptx_error_set(struct ptx_error *error, CUresult result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ptx_error_vformat(error, format, arguments);
    va_end(arguments);
    return result;
}

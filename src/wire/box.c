#include "wire/box.h"

#include <sys/param.h>

bool box_is_valid(const yd_box *box, size_t limit)
{
    size_t size;
    return box && !__builtin_mul_overflow(box->width, box->height, &size) &&
           !__builtin_mul_overflow(size, box->depth, &size) && size && size <= limit;
}

yd_box box_part(const yd_box *whole, size_t offset, size_t limit)
{
    size_t x = offset % whole->width, y = offset / whole->width % whole->height;
    size_t z = offset / whole->width / whole->height;
    yd_box part = *whole;
    part.width = MIN(whole->width - x, limit);
    part.height = part.width < whole->width ? 1 : MIN(whole->height - y, limit / part.width);
    bool whole_slices = part.width == whole->width && part.height == whole->height;
    part.depth = whole_slices ? MIN(whole->depth - z, limit / (part.width * part.height)) : 1;
    if (whole->array) {
        part.x += x;
        part.y += y;
        part.z += z;
    } else {
        part.address += (z * whole->rows + y) * whole->pitch + x;
    }
    return part;
}

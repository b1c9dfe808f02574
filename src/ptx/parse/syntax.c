#include "ptx/parse/syntax.h"

uint64_t constant_bits(const struct operand *constant, enum type type)
{
    union {
        uint64_t bits;
        float f32;
        double f64;
    } from = {constant->value}, to = {0};
    if (constant->type == type || ptx_types[type].class != CLASS_FLOAT)
        return constant->value;
    double value = constant->type == TYPE_f32 ? from.f32 : from.f64;
    if (constant->type == TYPE_s64)
        value = (double)(int64_t)constant->value;
    if (type == TYPE_f32)
        to.f32 = (float)value;
    else
        to.f64 = value;
    return to.bits;
}

#include "cpu/texture/sampler.h"

#include <math.h>
#include <string.h>

enum {
    WEIGHT_STEPS = 256, /* the hardware keeps 8 bits of a filter's weight */
    FAR_OUTSIDE = 1 << 30,
    BORDER = -1, /* in place of an index: the texel has the border colour */
};

typedef union {
    float real[4];
    uint32_t bits[4];
} texel;

/* The two neighbouring indices on each axis, and the weight of the second. */
struct footprint {
    const struct texture_image *image;
    int index[3][2];
    float weight[3];
};

static int clamp(int value, int last)
{
    return value < 0 ? 0 : value > last ? last : value;
}

static float half_to_float(uint16_t half)
{
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexpf((float)(fraction + 1024), exponent - 25)
                                     : ldexpf((float)fraction, -24);
    return half >> 15 ? -magnitude : magnitude;
}

static bool reads_floats(const struct texture *texture)
{
    if (texture->format == CU_AD_FORMAT_FLOAT || texture->format == CU_AD_FORMAT_HALF)
        return true;
    return texture->element_bytes < 4 * texture->channels && !(texture->sampler.flags & CU_TRSF_READ_AS_INTEGER);
}

static void decode(const struct texture *texture, const void *element, unsigned channel, texel *out)
{
    int32_t value, largest = 0;
    switch (texture->format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
        value = ((const uint8_t *)element)[channel];
        largest = UINT8_MAX;
        break;
    case CU_AD_FORMAT_SIGNED_INT8:
        value = (int32_t)((const int8_t *)element)[channel];
        largest = INT8_MAX;
        break;
    case CU_AD_FORMAT_UNSIGNED_INT16:
        value = ((const uint16_t *)element)[channel];
        largest = UINT16_MAX;
        break;
    case CU_AD_FORMAT_SIGNED_INT16:
        value = ((const int16_t *)element)[channel];
        largest = INT16_MAX;
        break;
    case CU_AD_FORMAT_HALF:
        out->real[channel] = half_to_float(((const uint16_t *)element)[channel]);
        return;
    default:
        value = ((const int32_t *)element)[channel];
    }
    if (largest && !(texture->sampler.flags & CU_TRSF_READ_AS_INTEGER))
        out->real[channel] = value < -largest ? -1 : (float)value / (float)largest;
    else
        out->bits[channel] = (uint32_t)value;
}

static texel load(const struct texture *texture, const struct texture_image *image, int x, int y, int z)
{
    texel result = {0};
    if (x == BORDER || y == BORDER || z == BORDER) {
        memcpy(result.real, texture->sampler.borderColor, sizeof result);
        return result;
    }
    const char *element =
        image->start + (size_t)x * texture->element_bytes + y * image->row_stride + z * image->slice_stride;
    for (unsigned channel = 0; channel < texture->channels; channel++)
        decode(texture, element, channel, &result);
    return result;
}

static int resolve(int index, int size, CUaddress_mode mode)
{
    if (index >= 0 && index < size)
        return index;
    if (mode == CU_TR_ADDRESS_MODE_BORDER)
        return BORDER;
    if (mode == CU_TR_ADDRESS_MODE_CLAMP)
        return clamp(index, size - 1);
    int period = mode == CU_TR_ADDRESS_MODE_MIRROR ? 2 * size : size;
    index = (index % period + period) % period;
    return index < size ? index : period - 1 - index;
}

static int64_t floor_of(double value)
{
    int64_t whole = (int64_t)value;
    return whole - ((double)whole > value);
}

static void locate_on_axis(const struct texture *texture, float position, int axis, bool linear,
                           struct footprint *footprint)
{
    int size = footprint->image->size[axis];
    bool normalised = texture->sampler.flags & CU_TRSF_NORMALIZED_COORDINATES;
    CUaddress_mode mode = texture->sampler.addressMode[axis];
    if (!normalised && mode != CU_TR_ADDRESS_MODE_BORDER)
        mode = CU_TR_ADDRESS_MODE_CLAMP;
    double x = normalised ? position * (float)size : position;
    if (!(fabs(x) < FAR_OUTSIDE))
        x = isnan(x) ? 0 : copysign(FAR_OUTSIDE, x);
    if (linear)
        x = (double)floor_of((x - 0.5) * WEIGHT_STEPS + 0.5) / WEIGHT_STEPS;
    int first = (int)floor_of(x);
    footprint->index[axis][0] = resolve(first, size, mode);
    if (linear) {
        footprint->index[axis][1] = resolve(first + 1, size, mode);
        footprint->weight[axis] = (float)(x - first);
    }
}

/* Turns a direction into a position on a face, and returns the face. */
static int project(const float direction[3], float position[2])
{
    float x = direction[0], y = direction[1], z = direction[2];
    int axis = fabsf(x) > fabsf(y) && fabsf(x) > fabsf(z) ? 0 : fabsf(y) > fabsf(z) ? 1 : 2;
    int face = 2 * axis + (direction[axis] < 0);
    const float across[CUBE_FACES][2] = {{-z, -y}, {z, -y}, {x, z}, {x, -z}, {x, -y}, {-x, -y}};
    for (int i = 0; i < 2; i++)
        position[i] = (across[face][i] / fabsf(direction[axis]) + 1) / 2;
    return face;
}

static void locate(const struct texture *texture, const struct texture_access *access, unsigned level, bool linear,
                   struct footprint *footprint)
{
    *footprint = (struct footprint){.image = &texture->levels[level]};
    const float *position = access->position;
    float on_face[2];
    int dimensions = access->dimensions, last = footprint->image->size[2] - 1;
    int slice = access->layer < (unsigned)last ? (int)access->layer : last;
    if (access->cube) {
        slice = clamp(clamp(slice, last / CUBE_FACES) * CUBE_FACES + project(access->position, on_face), last);
        position = on_face;
        dimensions = 2;
    }
    footprint->index[2][0] = slice;
    for (int axis = 0; axis < dimensions; axis++)
        locate_on_axis(texture, position[axis], axis, linear, footprint);
}

static texel mix(texel a, texel b, float weight)
{
    for (int i = 0; i < 4; i++)
        a.real[i] = (1 - weight) * a.real[i] + weight * b.real[i];
    return a;
}

/* A texel of weight 0 is not read, so it cannot bring in a NaN. */
static texel filter_row(const struct texture *texture, const struct footprint *footprint, int y, int z)
{
    texel first = load(texture, footprint->image, footprint->index[0][0], y, z);
    return footprint->weight[0]
               ? mix(first, load(texture, footprint->image, footprint->index[0][1], y, z), footprint->weight[0])
               : first;
}

static texel filter_plane(const struct texture *texture, const struct footprint *footprint, int z)
{
    texel first = filter_row(texture, footprint, footprint->index[1][0], z);
    return footprint->weight[1]
               ? mix(first, filter_row(texture, footprint, footprint->index[1][1], z), footprint->weight[1])
               : first;
}

static texel sample_level(const struct texture *texture, const struct texture_access *access, unsigned level)
{
    struct footprint footprint;
    bool linear = texture->sampler.filterMode == CU_TR_FILTER_MODE_LINEAR && reads_floats(texture) &&
                  texture->resource.resType != CU_RESOURCE_TYPE_LINEAR;
    locate(texture, access, level, linear, &footprint);
    texel first = filter_plane(texture, &footprint, footprint.index[2][0]);
    return footprint.weight[2]
               ? mix(first, filter_plane(texture, &footprint, footprint.index[2][1]), footprint.weight[2])
               : first;
}

static texel sample(const struct texture *texture, const struct texture_access *access)
{
    if (texture->level_count == 1)
        return sample_level(texture, access, 0);
    const CUDA_TEXTURE_DESC *sampler = &texture->sampler;
    float level = access->level + sampler->mipmapLevelBias;
    level = fminf(fmaxf(level, sampler->minMipmapLevelClamp), sampler->maxMipmapLevelClamp);
    level = fminf(fmaxf(level, 0), (float)texture->level_count - 1);
    if (sampler->mipmapFilterMode == CU_TR_FILTER_MODE_POINT || !reads_floats(texture))
        return sample_level(texture, access, (unsigned)lroundf(level));
    unsigned finer = (unsigned)level;
    float weight = floorf((level - (float)finer) * WEIGHT_STEPS) / WEIGHT_STEPS;
    texel first = sample_level(texture, access, finer);
    return weight ? mix(first, sample_level(texture, access, finer + 1), weight) : first;
}

/* One component of each of the four texels that a linear filter would mix. Their order is counterclockwise from the
 * lower left, with y growing downwards. */
static texel gather(const struct texture *texture, const struct texture_access *access)
{
    static const int corners[4][2] = {{0, 1}, {1, 1}, {1, 0}, {0, 0}};
    struct footprint footprint;
    texel result;
    locate(texture, access, 0, true, &footprint);
    for (int i = 0; i < 4; i++) {
        int x = footprint.index[0][corners[i][0]], y = footprint.index[1][corners[i][1]];
        result.bits[i] = load(texture, footprint.image, x, y, footprint.index[2][0]).bits[access->component];
    }
    return result;
}

/* A read at integer coordinates. Address modes do not apply to these: outside the image the result is zero. */
static texel fetch(const struct texture *texture, const struct texture_access *access)
{
    if (!(access->level >= 0 && access->level < (float)texture->level_count))
        return (texel){0};
    const struct texture_image *image = &texture->levels[(unsigned)access->level];
    const int at[3] = {access->index[0], access->index[1],
                       access->dimensions == 3 ? access->index[2] : (int)access->layer};
    for (int axis = 0; axis < 3; axis++)
        if (at[axis] < 0 || at[axis] >= image->size[axis])
            return (texel){0};
    return load(texture, image, at[0], at[1], at[2]);
}

void sampler_read(const struct texture *texture, struct texture_access *access)
{
    texel result = access->operation == TEXTURE_SAMPLE  ? sample(texture, access)
                   : access->operation == TEXTURE_FETCH ? fetch(texture, access)
                                                        : gather(texture, access);
    memcpy(&access->value, &result, sizeof result);
}

CUresult surface_access(const struct texture *surface, struct texture_access *access, const char **cause)
{
    const struct texture_image *image = &surface->levels[0];
    int bytes = access->bytes;
    if (access->index[0] % bytes) {
        *cause = "it used a surface at an x that is not a multiple of the access's size. A surface's x is in bytes";
        return CUDA_ERROR_MISALIGNED_ADDRESS;
    }
    int at[3] = {access->index[0] / bytes, access->index[1],
                 access->dimensions == 3 ? access->index[2] : (int)access->layer};
    const int size[3] = {(int)image->row_stride / bytes, image->size[1], image->size[2]};
    for (int axis = 0; axis < 3; axis++) {
        if (at[axis] >= 0 && at[axis] < size[axis])
            continue;
        if (access->boundary == BOUNDARY_ZERO)
            return CUDA_SUCCESS; /* a load's value starts as zeros */
        if (access->boundary == BOUNDARY_TRAP || !size[axis]) {
            *cause = "it used a surface outside its bounds";
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
        at[axis] = clamp(at[axis], size[axis] - 1);
    }
    char *element = image->start + (size_t)at[0] * bytes + at[1] * image->row_stride + at[2] * image->slice_stride;
    if (access->operation == SURFACE_STORE)
        memcpy(element, &access->value, bytes);
    else
        memcpy(&access->value, element, bytes);
    return CUDA_SUCCESS;
}

/* Loads modules and libraries from bundles. */
#include "generated/worker.h"
#include "wire/bundle.h"
#include "worker/core/cache.h"
#include "worker/core/jit.h"
#include "worker/core/job.h"

#include <stdlib.h>

/* All that the driver may look at for as long as the module or library lives. */
struct image {
    struct attachment attachment;
    struct buffer bundle;
    const void **parts; /* ends with null */
    struct fatbin_wrapper wrapper;
    struct jit *jit;
};

static void destroy_image(struct attachment *attachment)
{
    struct image *image = (struct image *)attachment;
    buffer_reset(&image->bundle, 0);
    free(image->parts);
    free(image->jit);
    free(image);
}

static CUresult unbundle(struct image *image)
{
    const uint8_t *at = image->bundle.bytes, *end = at + image->bundle.size;
    const struct bundle *bundle = (const void *)at;
    if (image->bundle.size < sizeof *bundle || !bundle->parts || bundle->parts > image->bundle.size / BUNDLE_ALIGNMENT)
        return CUDA_ERROR_INVALID_IMAGE;
    if (!(image->parts = calloc(bundle->parts + 1, sizeof *image->parts)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    at += sizeof *bundle;
    for (uint64_t i = 0; i < bundle->parts; i++) {
        const struct bundle_part *part = (const void *)at;
        if (end - at <= (ptrdiff_t)sizeof *part)
            return CUDA_ERROR_INVALID_IMAGE;
        at += sizeof *part;
        if (part->size >= (size_t)(end - at) || at[part->size])
            return CUDA_ERROR_INVALID_IMAGE;
        image->parts[i] = at;
        at += round_up(part->size + 1, BUNDLE_ALIGNMENT);
    }
    image->wrapper = (struct fatbin_wrapper){WRAPPER_MAGIC, bundle->wrapper_version, image->parts[0],
                                             bundle->wrapper_version == 2 ? image->parts + 1 : NULL};
    return CUDA_SUCCESS;
}

/* Gets the image from the call or the cache. It is attached to the job, and so to the module or library that the job
 * creates. */
static CUresult obtain(struct job *job, const uint8_t *hash, const void *bundle, size_t size, const yd_jit *jit,
                       int *missing, struct image **out)
{
    struct image *image = *out = missing ? calloc(1, sizeof *image) : NULL;
    if (!image)
        return missing ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    image->attachment.destroy = destroy_image;
    job->attachment = &image->attachment;
    *missing = !bundle && !(hash && cache_read(hash, &image->bundle));
    if (*missing)
        return CUDA_ERROR_NOT_FOUND;
    if (bundle)
        buffer_append(&image->bundle, bundle, size);
    CUresult result = image->bundle.failed ? CUDA_ERROR_OUT_OF_MEMORY : unbundle(image);
    if (!result && bundle && hash)
        cache_write(hash, bundle, size);
    return result ? result : jit_create(jit, &image->jit);
}

static const void *code_of(const struct image *image)
{
    return image->wrapper.version ? &image->wrapper : image->parts[0];
}

CUresult worker_ydLoadModule(struct job *job, CUmodule *module, const uint8_t *hash, const void *bundle, size_t size,
                             yd_jit *jit, int *missing)
{
    struct image *image;
    CUresult result = obtain(job, hash, bundle, size, jit, missing, &image);
    if (result)
        return result;
    struct jit *options = image->jit;
    result = driver.cuModuleLoadDataEx(module, code_of(image), JIT_COUNT(options), JIT_OPTIONS(options),
                                       JIT_VALUES(options));
    jit_report(options, jit);
    /* The driver has made its own copy. */
    buffer_reset(&image->bundle, 0);
    return result;
}

CUresult worker_ydLoadLibrary(struct job *job, CUlibrary *library, const uint8_t *hash, const void *bundle, size_t size,
                              yd_jit *jit, int *missing)
{
    struct image *image;
    CUresult result = obtain(job, hash, bundle, size, jit, missing, &image);
    if (result)
        return result;
    struct jit *options = image->jit;
    result =
        driver.cuLibraryLoadData(library, code_of(image), JIT_OPTIONS(options), JIT_VALUES(options), JIT_COUNT(options),
                                 &(CUlibraryOption){CU_LIBRARY_BINARY_IS_PRESERVED}, &(void *){(void *)1}, 1);
    jit_report(options, jit);
    return result;
}

CUresult worker_ydBindKernel(struct job *job, CUkernel *kernel, CUlibrary library, const char *name)
{
    return driver.cuLibraryGetKernel(kernel, library, name);
}

/* Loads modules and libraries from bundles. */
#include "generated/worker.h"
#include "worker/code/cache.h"
#include "worker/code/image.h"
#include "worker/code/jit.h"
#include "worker/core/job.h"

#include <stdlib.h>

static void destroy_code(struct attachment *attachment)
{
    struct loaded_code *code = (struct loaded_code *)attachment;
    image_release(code->image);
    free(code->jit);
    free(code);
}

static CUresult read_image(const uint8_t *hash, const void *bundle, size_t size, int *missing, struct image **out)
{
    struct buffer bytes = {0};
    *missing = !bundle && !(hash && cache_read(hash, &bytes));
    if (*missing) {
        free(bytes.bytes);
        return CUDA_ERROR_NOT_FOUND;
    }
    if (bundle)
        buffer_append(&bytes, bundle, size);
    CUresult result = image_create(bytes, out);
    if (!result && bundle && hash)
        cache_write(hash, bundle, size);
    return result;
}

/* Gets the image from a replay, the call or the cache. It is attached to the job, and so to the module or library that
 * the job creates. */
static CUresult obtain(struct job *job, const uint8_t *hash, const void *bundle, size_t size, const yd_jit *jit,
                       int *missing, struct loaded_code **out)
{
    struct loaded_code *code = *out = missing ? calloc(1, sizeof *code) : NULL;
    if (!code)
        return missing ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    code->attachment.destroy = destroy_code;
    job->attachment = &code->attachment;
    code->image = job_is_replay(job) ? image_retain(job->image) : NULL;
    CUresult result = code->image ? CUDA_SUCCESS : read_image(hash, bundle, size, missing, &code->image);
    job->image = code->image;
    return result ? result : jit_create(jit, &code->jit);
}

CUresult worker_ydLoadModule(struct job *job, CUmodule *module, const uint8_t *hash, const void *bundle, size_t size,
                             yd_jit *jit, int *missing)
{
    struct loaded_code *code;
    CUresult result = obtain(job, hash, bundle, size, jit, missing, &code);
    if (result)
        return result;
    struct jit *options = code->jit;
    result = driver.cuModuleLoadDataEx(module, image_code(code->image), JIT_COUNT(options), JIT_OPTIONS(options),
                                       JIT_VALUES(options));
    jit_report(options, jit);
    return result;
}

CUresult worker_ydLoadLibrary(struct job *job, CUlibrary *library, const uint8_t *hash, const void *bundle, size_t size,
                              yd_jit *jit, int *missing)
{
    struct loaded_code *code;
    CUresult result = obtain(job, hash, bundle, size, jit, missing, &code);
    if (result)
        return result;
    struct jit *options = code->jit;
    result = driver.cuLibraryLoadData(library, image_code(code->image), JIT_OPTIONS(options), JIT_VALUES(options),
                                      JIT_COUNT(options), &(CUlibraryOption){CU_LIBRARY_BINARY_IS_PRESERVED},
                                      &(void *){(void *)1}, 1);
    jit_report(options, jit);
    return result;
}

CUresult worker_ydBindKernel(struct job *job, CUkernel *kernel, CUlibrary library, const char *name)
{
    return driver.cuLibraryGetKernel(kernel, library, name);
}

CUresult worker_ydLoadKernel(struct job *job, CUkernel kernel)
{
    CUfunction function;
    CUresult result = driver.cuKernelGetFunction(&function, kernel);
    const struct object *context = object_find(job->frame.subject, KIND_CONTEXT);
    if (!result && context && object_kind(job->function) == KIND_KERNEL) {
        job->function->loaded.context_serial = context->serial;
        job->function->loaded.function = function;
    }
    return result;
}

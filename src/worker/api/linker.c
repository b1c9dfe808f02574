/* The linker, which writes to the options that it was created with at every step. */
#include "generated/worker.h"
#include "worker/code/jit.h"
#include "worker/core/job.h"

#include <stdlib.h>

struct linker {
    struct attachment attachment;
    struct jit *jit;
};

static void destroy_linker(struct attachment *linker)
{
    free(((struct linker *)linker)->jit);
    free(linker);
}

static CUresult report(struct job *job, yd_jit *lasting, CUresult result)
{
    const struct object *object = job->origin.subject;
    if (object)
        jit_report(((struct linker *)object->attachment)->jit, lasting);
    return result;
}

CUresult worker_ydLinkCreate(struct job *job, CUlinkState *linker, yd_jit *lasting)
{
    struct linker *own = calloc(1, sizeof *own);
    if (!own)
        return CUDA_ERROR_OUT_OF_MEMORY;
    own->attachment.destroy = destroy_linker;
    job->attachment = &own->attachment;
    CUresult result = jit_create(lasting, &own->jit);
    return result ? result
                  : driver.cuLinkCreate_v2(JIT_COUNT(own->jit), JIT_OPTIONS(own->jit), JIT_VALUES(own->jit), linker);
}

CUresult worker_ydLinkAdd(struct job *job, CUlinkState linker, CUjitInputType type, const void *data, size_t size,
                          const char *name, yd_jit *jit, yd_jit *lasting)
{
    /* The driver may read PTX past `size`, up to a null byte, so it gets a copy that ends in one. */
    char *copy = job->scratch = data ? calloc(size + 1, 1) : NULL;
    if (data && !copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (data)
        memcpy(copy, data, size);
    struct jit *options;
    CUresult result = jit_create(jit, &options);
    if (!result)
        result = driver.cuLinkAddData_v2(linker, type, copy, size, name, JIT_COUNT(options), JIT_OPTIONS(options),
                                         JIT_VALUES(options));
    jit_report(options, jit);
    free(options);
    return report(job, lasting, result);
}

CUresult worker_ydLinkComplete(struct job *job, CUlinkState linker, const void **image, size_t *size, yd_jit *lasting)
{
    return image && size ? report(job, lasting, driver.cuLinkComplete(linker, (void **)image, size))
                         : CUDA_ERROR_INVALID_VALUE;
}

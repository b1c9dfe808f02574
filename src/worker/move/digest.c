#include "worker/move/digest.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"

#include <stdlib.h>

__asm__(".pushsection .rodata\n"
        "digest_kernel: .incbin \"" DIGEST_KERNEL_PATH "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char digest_kernel[] __attribute__((visibility("hidden")));

enum { THREADS = 256, BATCH = 8192 };

_Static_assert(DIGEST_BLOCK == 262144 && sizeof(struct digest) == 32, "digest.ptx has these sizes");

struct pinned {
    uint8_t staging[DIGEST_STAGING];
    struct digest digests[BATCH];
    uint64_t addresses[BATCH];
};

struct digester {
    uint64_t context_handle, context_serial;
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUstream stream;
    CUdeviceptr key;
    unsigned key_number;
    struct pinned *pinned;
    unsigned waiting; /* addresses */
    struct digester *next;
};

static struct digester *digesters;
static const uint8_t *present_key;
static unsigned key_number;

void digest_set_key(const uint8_t *key)
{
    present_key = key;
    key_number++;
}

/* What a failure leaves is kept for the next try. */
static CUresult load(struct digester *digester)
{
    CUresult result = CUDA_SUCCESS;
    if (!digester->kernel && !(result = driver.cuModuleLoadData(&digester->module, digest_kernel)))
        result = driver.cuModuleGetFunction(&digester->kernel, digester->module, "digest");
    if (!result && !digester->stream)
        result = driver.cuStreamCreateWithPriority(&digester->stream, CU_STREAM_NON_BLOCKING, 0);
    if (!result && !digester->key)
        result = driver.cuMemAlloc_v2(&digester->key, DIGEST_KEY_SIZE);
    if (!result && !digester->pinned)
        result = driver.cuMemAllocHost_v2((void **)&digester->pinned, sizeof *digester->pinned);
    if (result || digester->key_number == key_number)
        return result;
    memcpy(digester->pinned->staging, present_key, DIGEST_KEY_SIZE);
    result = digester_write(digester, (struct span){digester->key, DIGEST_KEY_SIZE});
    digester->key_number = result ? 0 : key_number;
    return result;
}

/* The driver has freed all that one holds in a context that has ended. */
static struct digester *find(const struct object *context)
{
    for (struct digester **slot = &digesters, *digester; (digester = *slot);) {
        const struct object *own = object_find(digester->context_handle, KIND_CONTEXT);
        if (!own || own->serial != digester->context_serial) {
            *slot = digester->next;
            free(digester);
        } else if (own == context) {
            return digester;
        } else {
            slot = &digester->next;
        }
    }
    return NULL;
}

CUresult digester_for(uint64_t context, struct digester **out)
{
    const struct object *object = object_find(context, KIND_CONTEXT);
    if (!object || !object->serial || !present_key)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!(*out = find(object))) {
        if (!(*out = malloc(sizeof **out)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        **out = (struct digester){context, object->serial, (CUcontext)object->raw, .next = digesters};
        digesters = *out;
    }
    context_enter((*out)->context);
    return load(*out);
}

CUresult digester_flush(struct digester *digester, struct buffer *digests)
{
    unsigned count = digester->waiting;
    digester->waiting = 0;
    if (!count)
        return CUDA_SUCCESS;
    void *addresses = digester->pinned->addresses, *out = digester->pinned->digests;
    context_enter(digester->context);
    CUresult result = driver.cuLaunchKernel(digester->kernel, count, 1, 1, THREADS, 1, 1, 0, digester->stream,
                                            (void *[]){&addresses, &digester->key, &out}, NULL);
    result = result ? result : driver.cuStreamSynchronize(digester->stream);
    buffer_append(digests, out, count * sizeof(struct digest));
    return digests->failed ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

CUresult digester_add(struct digester *digester, struct span blocks, struct buffer *digests)
{
    CUresult result = CUDA_SUCCESS;
    for (uint64_t at = blocks.start; !result && at < span_end(&blocks); at += DIGEST_BLOCK) {
        digester->pinned->addresses[digester->waiting++] = at;
        if (digester->waiting == BATCH)
            result = digester_flush(digester, digests);
    }
    return result;
}

uint8_t *digester_staging(struct digester *digester)
{
    return digester->pinned->staging;
}

static CUresult copy(struct digester *digester, CUdeviceptr to, CUdeviceptr from, size_t size)
{
    context_enter(digester->context);
    CUresult result = driver.cuMemcpyAsync(to, from, size, digester->stream);
    return result ? result : driver.cuStreamSynchronize(digester->stream);
}

CUresult digester_read(struct digester *digester, struct span span)
{
    return copy(digester, (CUdeviceptr)digester->pinned->staging, span.start, span.size);
}

CUresult digester_write(struct digester *digester, struct span span)
{
    return copy(digester, span.start, (CUdeviceptr)digester->pinned->staging, span.size);
}

static CUresult copy_by_kernel(struct digester *digester, CUdeviceptr to, CUdeviceptr from, size_t size)
{
    enum { BLOCKS = 32 };
    CUfunction kernel;
    context_enter(digester->context);
    CUresult result = driver.cuModuleGetFunction(&kernel, digester->module, "copy");
    if (!result)
        result = driver.cuLaunchKernel(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, digester->stream,
                                       (void *[]){&to, &from, &size}, NULL);
    return result ? result : driver.cuStreamSynchronize(digester->stream);
}

CUresult digester_read_hidden(struct digester *digester, struct span span)
{
    return copy_by_kernel(digester, (CUdeviceptr)digester->pinned->staging, span.start, span.size);
}

CUresult digester_write_hidden(struct digester *digester, struct span span)
{
    return copy_by_kernel(digester, span.start, (CUdeviceptr)digester->pinned->staging, span.size);
}

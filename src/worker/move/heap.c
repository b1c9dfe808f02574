#include "worker/move/heap.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/move/digest.h"

#include <stdlib.h>

__asm__(".pushsection .rodata\n"
        "heap_kernel: .incbin \"" HEAP_KERNEL_PATH "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char heap_kernel[] __attribute__((visibility("hidden")));

_Static_assert(sizeof(struct heap_probe) == 24, "heap.ptx has this size");
_Static_assert((size_t)HEAPS_PAGE <= DIGEST_STAGING && (size_t)HEAP_PIECE <= DIGEST_STAGING, "both are staged whole");

/* On a GPU each malloc walks the heap's lists, which takes about 1.5 ms among 3,000 blocks. The server ends a move that
 * holds a job for 10 seconds with no progress. */
static const uint64_t PATIENCE_NS = 3000000000;

/* CUDA refuses to set a heap's size once a kernel may have used it. */
bool heap_is_made(const struct object *context)
{
    size_t limit;
    bool was_probing = driver_probing;
    context_enter((CUcontext)context->raw);
    driver_probing = true;
    bool is_made = driver.cuCtxGetLimit(&limit, CU_LIMIT_MALLOC_HEAP_SIZE) ||
                   driver.cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, limit);
    driver_probing = was_probing;
    return is_made;
}

/* The module does not stay, so that it cannot shift the variables of those that the program loads later. */
static CUresult run_probe(const struct object *context, uint64_t address, uint64_t most_blocks, void *out)
{
    CUmodule module = NULL;
    CUfunction kernel;
    size_t limit = 0, size = 8;
    uint64_t patience = PATIENCE_NS;
    context_enter((CUcontext)context->raw);
    heaps_watch_load(context);
    CUresult result = driver.cuModuleLoadData(&module, heap_kernel);
    result = result ? result : driver.cuModuleGetFunction(&kernel, module, "probe");
    heaps_watch_load(NULL);
    result = result ? result : driver.cuCtxGetLimit(&limit, CU_LIMIT_MALLOC_HEAP_SIZE);
    while (out && size < limit)
        size *= 2;
    struct buffer fillers = {0};
    heaps_begin_steering(address, &fillers);
    if (!result)
        result = driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL,
                                       (void *[]){&out, &size, &most_blocks, &patience}, NULL);
    result = result ? result : driver.cuStreamSynchronize(NULL);
    heaps_end_steering(&fillers);
    if (module)
        driver.cuModuleUnload(module);
    return result;
}

/* A stream of its own could take the heap's place, and the legacy stream would spoil a capture that is being replayed.
 */
CUresult heap_make(uint64_t context, uint64_t address)
{
    const struct object *object = object_find(context, KIND_CONTEXT);
    if (!object || !object->serial)
        return CUDA_ERROR_INVALID_CONTEXT;
    context_enter((CUcontext)object->raw);
    if (context_is_capturing(NULL))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return heap_is_made(object) ? CUDA_SUCCESS : run_probe(object, address, 1, NULL);
}

CUresult heap_probe(uint64_t context, uint64_t most_blocks, struct heap_probe *out)
{
    struct digester *digester;
    CUresult result = digester_for(context, &digester);
    if (!result &&
        !(result = run_probe(object_find(context, KIND_CONTEXT), 0, most_blocks, digester_staging(digester))))
        memcpy(out, digester_staging(digester), sizeof *out);
    return result;
}

/* Heads that seem to be in two places count as not found. */
CUresult heap_locate(uint64_t context, struct heap_place *out)
{
    struct digester *digester;
    CUresult result = digester_for(context, &digester);
    if (result)
        return result;
    const struct object *object = object_find(context, KIND_CONTEXT);
    *out = heaps_find((CUcontext)object->raw);
    if (!out->bytes.size || out->heads.size)
        return CUDA_SUCCESS;
    struct buffer list = {0};
    heaps_list_pages(object, &list);
    const uint64_t *pages = (const uint64_t *)list.bytes;
    size_t found = 0;
    for (size_t i = 0; !result && i < list.size / sizeof *pages; i++)
        if (!(result = digester_read_hidden(digester, (struct span){pages[i], HEAPS_PAGE})))
            found += heaps_search_page(out->bytes, pages[i], (const uint64_t *)digester_staging(digester), &out->heads);
    if (found != 1 || list.failed)
        out->heads = (struct span){0};
    free(list.bytes);
    return result;
}

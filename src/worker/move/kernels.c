#include "worker/move/kernels.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/object.h"

#include <stdio.h>

struct kernel_facts {
    uint64_t handle;
    int64_t architecture; /* the virtual one that it was compiled for, which is its __CUDA_ARCH__ */
    int64_t most_threads, most_shared;
};

static bool is_kernel(const struct object *object)
{
    return object && object->serial && (object_kind(object) == KIND_KERNEL || object_kind(object) == KIND_FUNCTION);
}

/* Negative if the driver does not say. */
static int attribute_of(const struct object *kernel, CUfunction_attribute attribute)
{
    int value;
    CUresult result = object_kind(kernel) == KIND_KERNEL
                          ? driver.cuKernelGetAttribute(&value, attribute, (CUkernel)kernel->raw, 0)
                          : driver.cuFuncGetAttribute(&value, attribute, (CUfunction)kernel->raw);
    return result ? -1 : value;
}

/* A library's kernel belongs to no context, so any will do for it. */
static bool enter_context_of(const struct object *kernel)
{
    const struct object *any = object_next_context(&(uint32_t){0});
    if (any)
        context_enter(kernel->context ? kernel->context : (CUcontext)any->raw);
    return any != NULL;
}

static struct kernel_facts facts_of(const struct object *kernel)
{
    return (struct kernel_facts){kernel->entry.handle, attribute_of(kernel, CU_FUNC_ATTRIBUTE_PTX_VERSION),
                                 attribute_of(kernel, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                                 attribute_of(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)};
}

const char *kernels_list(struct buffer *out)
{
    uint32_t cursor = 0;
    for (const struct object *object; (object = handle_next(&objects, &cursor));) {
        if (!is_kernel(object))
            continue;
        if (!enter_context_of(object))
            return "it has kernels but no context";
        driver_probing = true;
        const struct kernel_facts facts = facts_of(object);
        driver_probing = false;
        if (facts.architecture < 0 || facts.most_threads < 0 || facts.most_shared < 0)
            return "the driver does not describe one of its kernels";
        buffer_append(out, &facts, sizeof facts);
    }
    return NULL;
}

/* Returns null, or the rest of a sentence about the kernel. */
static const char *find_problem(const struct object *kernel, const struct kernel_facts *wanted)
{
    CUfunction function = (CUfunction)kernel->raw;
    if (!enter_context_of(kernel) ||
        (object_kind(kernel) == KIND_KERNEL && driver.cuKernelGetFunction(&function, (CUkernel)kernel->raw)) ||
        driver.cuFuncLoad(function))
        return "has instructions that the CPU device cannot run";
    const struct kernel_facts own = facts_of(kernel);
    /* Host code may have chosen its grids to suit the GPU's variant, as CUB does. */
    if (own.architecture != wanted->architecture)
        return "has PTX for another architecture than the code that the GPU runs";
    if (own.most_threads < wanted->most_threads || own.most_shared < wanted->most_shared)
        return "may have more threads or shared memory than the CPU device gives it";
    /* It could be waiting for a call that waits for the GPU, and then the process could never stand still. */
    if (!driver_kernel_polls || driver_kernel_polls(function))
        return "has a loop that may wait for other work";
    return NULL;
}

bool kernels_accept(const struct buffer *list, char *reason, size_t capacity)
{
    const struct kernel_facts *wanted = (const struct kernel_facts *)list->bytes;
    for (size_t i = 0; i < list->size / sizeof *wanted; i++) {
        const struct object *kernel = handle_find(&objects, wanted[i].handle);
        const char *problem = is_kernel(kernel) ? find_problem(kernel, &wanted[i]) : "is missing on the target";
        if (!problem)
            continue;
        const char *name = "?";
        if (object_kind(kernel) == KIND_KERNEL)
            driver.cuKernelGetName(&name, (CUkernel)kernel->raw);
        else if (object_kind(kernel) == KIND_FUNCTION)
            driver.cuFuncGetName(&name, (CUfunction)kernel->raw);
        snprintf(reason, capacity, "its kernel %.100s %s", name, problem);
        return false;
    }
    return true;
}

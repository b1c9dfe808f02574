#include "worker/core/parameters.h"

#include "worker/core/driver.h"

#include <stdlib.h>
#include <sys/param.h>

static void destroy_layout(struct attachment *layout)
{
    free(layout);
}

/* The driver does not tell how many parameters there are, but gives CUDA_ERROR_INVALID_VALUE for an index past the
 * last. */
static CUresult list_parameters(const struct object *function, struct buffer *list)
{
    for (size_t index = 0;; index++) {
        size_t offset, size;
        CUresult result = object_kind(function) == KIND_KERNEL
                              ? driver.cuKernelGetParamInfo((CUkernel)function->raw, index, &offset, &size)
                              : driver.cuFuncGetParamInfo((CUfunction)function->raw, index, &offset, &size);
        if (result)
            return result != CUDA_ERROR_INVALID_VALUE ? result : list->failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
        buffer_append(list, &(yd_parameter){offset, size}, sizeof(yd_parameter));
    }
}

static CUresult describe(struct object *function)
{
    struct buffer list = {0};
    driver_probing = true;
    CUresult result = list_parameters(function, &list);
    driver_probing = false;
    unsigned count = list.size / sizeof(yd_parameter);
    struct layout *layout = result ? NULL : malloc(sizeof *layout + list.size + (count + 1) * sizeof(void *));
    if (layout) {
        *layout = (struct layout){{destroy_layout}, 0, count, false, (void **)(layout->parameters + count), 0};
        for (unsigned i = 0; i < count; i++) {
            yd_parameter parameter = layout->parameters[i] = ((yd_parameter *)list.bytes)[i];
            layout->size = MAX(layout->size, (size_t)parameter.offset + parameter.size);
        }
        function->attachment = &layout->attachment;
    }
    buffer_reset(&list, 0);
    return result || layout ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult parameters_layout(struct object *function, struct layout **out)
{
    CUresult result = !function ? CUDA_ERROR_INVALID_HANDLE : function->attachment ? CUDA_SUCCESS : describe(function);
    if (!result)
        *out = (struct layout *)function->attachment;
    return result;
}

void **parameters_unpack(struct layout *layout, const void *packed, size_t size)
{
    if (size < layout->size || (!packed && layout->count))
        return NULL;
    for (unsigned i = 0; i < layout->count; i++)
        layout->pointers[i] = (char *)packed + layout->parameters[i].offset;
    return layout->pointers;
}

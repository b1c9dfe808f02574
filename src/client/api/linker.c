/* The linker. The options given to cuLinkCreate hold for its whole life, and every later call writes to their outputs,
 * such as the logs. */
#include "client/state/object.h"
#include "client/support/file.h"
#include "client/support/jit.h"
#include "generated/client.h"

#include <stdlib.h>

OBJECT_STATE(linker_options, struct jit_options)

CUresult client_cuLinkCreate_v2(unsigned int numOptions, CUjit_option *options, void **optionValues,
                                CUlinkState *stateOut)
{
    struct jit_options linker = {numOptions, options, optionValues};
    yd_jit *lasting;
    CUresult result = jit_create(&linker, &lasting);
    if (!result)
        result = remote_ydLinkCreate(stateOut, lasting);
    if (!result) {
        struct object *object = object_find(*stateOut, KIND_LINKER);
        linker.options = numOptions ? object_keep(object, options, numOptions * sizeof *options) : NULL;
        linker.count = linker.options ? numOptions : 0;
        *linker_options(object) = linker;
    }
    free(lasting);
    return result;
}

static CUresult find_options(CUlinkState state, struct jit_options *options, yd_jit **lasting)
{
    struct object *object = object_find(state, KIND_LINKER);
    *lasting = NULL;
    if (!object)
        return CUDA_ERROR_INVALID_HANDLE;
    *options = *linker_options(object);
    return jit_create(options, lasting);
}

CUresult client_cuLinkAddData_v2(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name,
                                 unsigned int numOptions, CUjit_option *options, void **optionValues)
{
    struct jit_options own = {numOptions, options, optionValues}, linker;
    yd_jit *jit = NULL, *lasting;
    CUresult result = find_options(state, &linker, &lasting);
    if (!result)
        result = jit_create(&own, &jit);
    if (!result) {
        result = remote_ydLinkAdd(state, type, data, size, name, jit, lasting);
        jit_report(lasting, &linker);
        jit_report(jit, &own);
    }
    free(jit);
    free(lasting);
    return result;
}

CUresult client_cuLinkAddFile_v2(CUlinkState state, CUjitInputType type, const char *path, unsigned int numOptions,
                                 CUjit_option *options, void **optionValues)
{
    struct buffer contents = {0};
    CUresult result = file_read(path, &contents);
    if (!result)
        result = client_cuLinkAddData_v2(state, type, contents.bytes, contents.size + (type == CU_JIT_INPUT_PTX), path,
                                         numOptions, options, optionValues);
    buffer_reset(&contents, 0);
    return result;
}

CUresult client_cuLinkComplete(CUlinkState state, void **cubinOut, size_t *sizeOut)
{
    struct jit_options linker;
    yd_jit *lasting;
    const void *image;
    size_t size;
    CUresult result = find_options(state, &linker, &lasting);
    if (!result) {
        result = remote_ydLinkComplete(state, &image, &size, lasting);
        jit_report(lasting, &linker);
    }
    if (!result && cubinOut)
        *cubinOut = (void *)image;
    if (!result && sizeOut)
        *sizeOut = size;
    free(lasting);
    return result;
}

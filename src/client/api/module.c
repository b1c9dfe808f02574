/* Modules and libraries. The client first names an image by its hash, and sends it only if the server lacks it. */
#include "base/log.h"
#include "client/api/memory.h"
#include "client/rpc/function.h"
#include "client/state/object.h"
#include "client/state/session.h"
#include "client/support/file.h"
#include "client/support/image.h"
#include "client/support/jit.h"
#include "client/support/shortcut.h"
#include "client/work/allocation.h"
#include "generated/client.h"
#include "link/bundle_hash.h"
#include "wire/frame.h"

#include <stdlib.h>

/* Below this size, asking whether the server has an image costs more than sending it. */
enum { SMALL_IMAGE = 64 << 10 };

struct module {
    CUlibrary library; /* null unless it came from cuLibraryGetModule */
};

OBJECT_STATE(module_state, struct module)

struct load {
    enum handle_kind kind;
    void *handle; /* points to the CUmodule or CUlibrary that receives the result */
    struct jit_options options;
    struct call_options call;
    bool quiet; /* do not write the options' outputs back: the next worker needs them unchanged */
};

static CUresult offer(const struct load *load, const uint8_t *hash, const struct buffer *bundle, yd_jit *jit,
                      int *missing)
{
    const void *bytes = bundle ? bundle->bytes : NULL;
    size_t size = bundle ? bundle->size : 0;
    *missing = false;
    return load->kind == KIND_MODULE
               ? remote_ydLoadModule_with(load->call, load->handle, hash, bytes, size, jit, missing)
               : remote_ydLoadLibrary_with(load->call, load->handle, hash, bytes, size, jit, missing);
}

/* `hash` is null for a small image. */
static CUresult load_bundle(const struct load *load, const uint8_t *hash, const struct image_pieces *pieces)
{
    yd_jit *jit = NULL;
    CUresult result = jit_create(&load->options, &jit);
    if (result)
        return result;
    int missing = true;
    if (hash)
        result = offer(load, hash, NULL, jit, &missing);
    struct buffer bundle = {0};
    if (missing && !(result = image_pieces_join(pieces, &bundle)))
        result = offer(load, hash, &bundle, jit, &missing);
    buffer_reset(&bundle, 0);
    if (result || !load->quiet)
        jit_report(jit, &load->options);
    free(jit);
    return result;
}

static CUresult unload_library(CUlibrary library, const struct remote *end)
{
    for (struct remote *remote = session.remotes->next; remote != end; remote = remote->next)
        (void)remote_cuLibraryUnload_with(OPTIONS(.server = remote, .keep_handle = true), library);
    return remote_cuLibraryUnload_with(OPTIONS(.server = session.remotes), library);
}

/* A library belongs to no context, so every worker has it, under one handle. */
static CUresult load_everywhere(struct load load, const uint8_t *hash, const struct image_pieces *pieces)
{
    FOR_EACH_REMOTE (remote) {
        load.call = OPTIONS(.server = remote, .handle_given = remote != session.remotes);
        load.quiet = remote->next != NULL;
        CUresult result = load_bundle(&load, hash, pieces);
        if (result && remote != session.remotes)
            (void)unload_library(*(CUlibrary *)load.handle, remote);
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

static CUresult load_image(const struct load *load, const void *image, size_t size)
{
    struct image_pieces pieces = {0};
    uint8_t hash[YD_HASH];
    CUresult result = load->handle && image ? image_pieces_init(&pieces, image, size) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_ERROR_INVALID_IMAGE)
        log_warn("a module's image is cut short, or is larger than the limit of %d GiB. Rebuild or split it.",
                 FRAME_LIMIT >> 30);
    const uint8_t *hashed = pieces.size > SMALL_IMAGE ? hash : NULL;
    if (!result && hashed && !bundle_hash(pieces.each, pieces.count, hash))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (!result)
        result =
            load->kind == KIND_MODULE ? load_bundle(load, hashed, &pieces) : load_everywhere(*load, hashed, &pieces);
    image_pieces_fini(&pieces);
    return result;
}

static CUresult load_file(const struct load *load, const char *path)
{
    struct buffer contents = {0};
    CUresult result = file_read(path, &contents);
    if (!result)
        result = contents.size ? load_image(load, contents.bytes, contents.size) : CUDA_ERROR_INVALID_IMAGE;
    buffer_reset(&contents, 0);
    return result;
}

CUresult client_cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions, CUjit_option *options,
                                   void **optionValues)
{
    return load_image(&(struct load){KIND_MODULE, module, .options = {numOptions, options, optionValues}}, image, 0);
}

CUresult client_cuModuleLoad(CUmodule *module, const char *fname)
{
    return load_file(&(struct load){KIND_MODULE, module, .options = {0}}, fname);
}

/* Library options are checked and not sent. One promises that the program keeps the image, but the worker has its own
 * copy. The other gives a table of host functions, which the server cannot call. */
static bool options_are_known(const CUlibraryOption *options, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (!options || options[i] >= CU_LIBRARY_NUM_OPTIONS)
            return false;
    return true;
}

CUresult client_cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jitOptions,
                                  void **jitOptionsValues, unsigned int numJitOptions, CUlibraryOption *libraryOptions,
                                  void **libraryOptionValues, unsigned int numLibraryOptions)
{
    (void)libraryOptionValues;
    if (!options_are_known(libraryOptions, numLibraryOptions))
        return CUDA_ERROR_INVALID_VALUE;
    return load_image(&(struct load){KIND_LIBRARY, library, .options = {numJitOptions, jitOptions, jitOptionsValues}},
                      code, 0);
}

CUresult client_cuLibraryLoadFromFile(CUlibrary *library, const char *fileName, CUjit_option *jitOptions,
                                      void **jitOptionsValues, unsigned int numJitOptions,
                                      CUlibraryOption *libraryOptions, void **libraryOptionValues,
                                      unsigned int numLibraryOptions)
{
    (void)libraryOptionValues;
    if (!options_are_known(libraryOptions, numLibraryOptions))
        return CUDA_ERROR_INVALID_VALUE;
    return load_file(&(struct load){KIND_LIBRARY, library, .options = {numJitOptions, jitOptions, jitOptionsValues}},
                     fileName);
}

/* Cached answers about the module need no flush: their keys hold its handles, which are stale from now on. */
CUresult client_cuModuleUnload(CUmodule hmod)
{
    const struct module *module = module_state(object_find(hmod, KIND_MODULE));
    if (module && !module->library)
        allocation_drop_owned(hmod);
    return remote_cuModuleUnload(hmod);
}

CUresult client_cuLibraryUnload(CUlibrary library)
{
    if (object_find(library, KIND_LIBRARY))
        allocation_drop_owned(library);
    return unload_library(library, NULL);
}

/* The first worker picks a kernel's handle, and the others are told to use the same one. */
static CUresult spread_kernel(CUkernel kernel, CUlibrary library, const char *name)
{
    struct function *function = function_state(object_find(kernel, KIND_KERNEL));
    if (!function || function->everywhere)
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    for (struct remote *remote = session.remotes->next; remote && !result; remote = remote->next) {
        result = name ? CUDA_SUCCESS : client_cuFuncGetName(&name, (CUfunction)kernel);
        result =
            result ? result
                   : remote_ydBindKernel_with(OPTIONS(.server = remote, .handle_given = true), &kernel, library, name);
    }
    function->everywhere = !result;
    return result;
}

/* Any use of a kernel needs its description, so that comes with the handle. */
static CUresult get_described_kernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    const char *known_as = NULL;
    const yd_parameter *layout;
    unsigned count;
    CUresult result =
        remote_ydGetKernel_with(OPTIONS(.server = session.remotes), kernel, library, name, &known_as, &layout, &count);
    struct object *object = result || !known_as ? NULL : object_find(*kernel, KIND_KERNEL);
    if (object)
        function_note(object, known_as, layout, count);
    return result;
}

CUresult client_cuLibraryGetKernel(CUkernel *pKernel, CUlibrary library, const char *name)
{
    CUresult result = pKernel && shortcut_enabled(SHORTCUT_CACHE)
                          ? get_described_kernel(pKernel, library, name)
                          : remote_cuLibraryGetKernel_with(OPTIONS(.server = session.remotes), pKernel, library, name);
    return result || !pKernel ? result : spread_kernel(*pKernel, library, name);
}

CUresult client_cuLibraryEnumerateKernels(CUkernel *kernels, unsigned int numKernels, CUlibrary lib)
{
    CUresult result =
        remote_cuLibraryEnumerateKernels_with(OPTIONS(.server = session.remotes), kernels, numKernels, lib);
    for (unsigned i = 0; kernels && !result && i < numKernels; i++)
        result = spread_kernel(kernels[i], lib, NULL);
    return result;
}

CUresult client_cuLibraryGetModule(CUmodule *pMod, CUlibrary library)
{
    CUresult result = remote_cuLibraryGetModule(pMod, library);
    struct module *module = result ? NULL : module_state(object_find(*pMod, KIND_MODULE));
    if (module)
        module->library = library;
    return result;
}

/* ---- Variables */

static CUresult report_variable(struct span span, const void *image, bool managed, CUdeviceptr *address, size_t *size)
{
    CUresult result = address || size ? memory_note_variable(span, image, managed) : CUDA_ERROR_INVALID_VALUE;
    if (!result && address)
        *address = span.start;
    if (!result && size)
        *size = span.size;
    return result;
}

CUresult client_cuModuleGetGlobal_v2(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name)
{
    CUdeviceptr address;
    size_t size;
    CUresult result = remote_cuModuleGetGlobal_v2(&address, &size, hmod, name);
    const struct module *module = module_state(object_find(hmod, KIND_MODULE));
    const void *image = module && module->library ? (void *)module->library : hmod;
    return result ? result : report_variable((struct span){address, size}, image, false, dptr, bytes);
}

CUresult client_cuLibraryGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    CUdeviceptr address;
    size_t size;
    CUresult result = remote_cuLibraryGetGlobal(&address, &size, library, name);
    return result ? result : report_variable((struct span){address, size}, library, false, dptr, bytes);
}

CUresult client_cuLibraryGetManaged(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    CUdeviceptr address;
    size_t size;
    CUresult result = remote_cuLibraryGetManaged(&address, &size, library, name);
    return result ? result : report_variable((struct span){address, size}, library, true, dptr, bytes);
}

CUresult client_cuModuleLoadData(CUmodule *module, const void *image)
{
    return client_cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

CUresult client_cuModuleLoadFatBinary(CUmodule *module, const void *fatCubin)
{
    return client_cuModuleLoadDataEx(module, fatCubin, 0, NULL, NULL);
}

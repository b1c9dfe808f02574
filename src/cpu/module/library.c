#include "cpu/module/library.h"

#include "cpu/stream/stream.h"

#include <stdlib.h>
#include <string.h>

struct CUlib_st {
    struct object object;
    void *image;
    struct code *first;
    void **initial_values; /* of each variable of `first`; null if it is all zeros or managed */
    bool first_in_use, first_was_used;
    struct pointers modules;
    size_t kernel_count;
    struct CUkern_st kernels[];
};

static bool all_zero(const char *bytes, size_t size)
{
    return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static CUresult save_initial_values(CUlibrary library)
{
    size_t count = ptx_program_variable_count(library->first->program);
    library->initial_values = calloc(count + 1, sizeof *library->initial_values);
    if (!library->initial_values)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const struct ptx_variable *variable = ptx_program_variable(library->first->program, i);
        if (variable->managed || all_zero(variable->address, variable->size))
            continue;
        library->initial_values[i] = malloc(variable->size);
        if (!library->initial_values[i])
            return CUDA_ERROR_OUT_OF_MEMORY;
        memcpy(library->initial_values[i], variable->address, variable->size);
    }
    return CUDA_SUCCESS;
}

/* Resets the variables before another context reuses the first copy. Managed ones keep their values: they belong to the
 * library, not to a context. */
static void restore_initial_values(CUlibrary library)
{
    for (size_t i = 0; i < ptx_program_variable_count(library->first->program); i++) {
        const struct ptx_variable *variable = ptx_program_variable(library->first->program, i);
        if (library->initial_values[i])
            memcpy(variable->address, library->initial_values[i], variable->size);
        else if (!variable->managed && !all_zero(variable->address, variable->size))
            memset(variable->address, 0, variable->size);
    }
}

static bool has_managed_variables(const struct code *code)
{
    for (size_t i = 0; i < ptx_program_variable_count(code->program); i++)
        if (ptx_program_variable(code->program, i)->managed)
            return true;
    return false;
}

static void destroy_module(void *self)
{
    CUmodule module = self;
    CUlibrary library = module->library;
    pointers_remove(&library->modules, module);
    if (module->code == library->first)
        library->first_in_use = false;
    module_destroy(module);
}

static CUresult instantiate(CUlibrary library, CUcontext context, CUmodule *module)
{
    if (!library->first_in_use) {
        if (library->first_was_used)
            restore_initial_values(library);
        TRY(module_create(context, library->first, destroy_module, module));
        library->first_in_use = library->first_was_used = true;
        return CUDA_SUCCESS;
    }
    if (has_managed_variables(library->first)) {
        driver_report(
            "the CPU device cannot share a library's __managed__ variables between contexts. Use one context.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    struct code *code;
    TRY(code_load(library->image, &(struct jit_options){0}, &code));
    CUresult result = module_create(context, code, destroy_module, module);
    code_release(code);
    return result;
}

CUresult library_module(CUlibrary library, CUcontext context, CUmodule *module)
{
    for (size_t i = 0; i < library->modules.count; i++) {
        *module = library->modules.items[i];
        if ((*module)->context == context)
            return CUDA_SUCCESS;
    }
    TRY(instantiate(library, context, module));
    (*module)->library = library;
    for (size_t i = 0; i < library->kernel_count; i++)
        (*module)->functions[i].origin = &library->kernels[i];
    CUresult result = pointers_append(&library->modules, *module);
    if (result != CUDA_SUCCESS)
        destroy_module(*module);
    return result;
}

static void library_destroy(CUlibrary library)
{
    for (size_t i = library->modules.count; i-- > 0;)
        destroy_module(library->modules.items[i]);
    pointers_clear(&library->modules);
    for (size_t i = 0; i < library->kernel_count; i++)
        object_unregister(&library->kernels[i].object);
    for (size_t i = 0; library->initial_values && i < ptx_program_variable_count(library->first->program); i++)
        free(library->initial_values[i]);
    free(library->initial_values);
    code_release(library->first);
    free(library->image);
    object_unregister(&library->object);
    free(library);
}

/* Takes ownership of `image` and `code`, even if it fails. */
static CUresult library_create(void *image, struct code *code, CUlibrary *out)
{
    size_t count = ptx_program_kernel_count(code->program);
    CUlibrary library = calloc(1, sizeof *library + count * sizeof *library->kernels);
    if (!library) {
        code_release(code);
        free(image);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    object_register(&library->object, OBJECT_LIBRARY);
    library->image = image;
    library->first = code;
    library->kernel_count = count;
    for (size_t i = 0; i < count; i++) {
        library->kernels[i] = (struct CUkern_st){
            .library = library, .index = i, .kernel = ptx_program_kernel(code->program, i), .settings = {-1, -1}};
        object_register(&library->kernels[i].object, OBJECT_KERNEL);
    }
    if (save_initial_values(library) != CUDA_SUCCESS || code_add_regions(code) != CUDA_SUCCESS) {
        library_destroy(library);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *out = library;
    return CUDA_SUCCESS;
}

/* Loads the image and keeps a copy for later contexts. Linking the image alone is the way to get a copy that does not
 * point into the caller's memory. Needs no lock. */
static CUresult copy_and_load(const void *image, const struct jit_options *options, void **copy, struct code **code)
{
    uint64_t start = driver_now_ns();
    struct ptx_error error;
    size_t size;
    CUresult result = ptx_link(&image, 1, &error, copy, &size);
    if (result != CUDA_SUCCESS) {
        jit_report(options, start, result, &error);
        return result;
    }
    result = code_load(*copy, options, code);
    if (result != CUDA_SUCCESS)
        free(*copy);
    return result;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *keys, void **values, unsigned count,
                           CUlibraryOption *library_keys, void **library_values, unsigned library_count)
{
    DRIVER_ENTER();
    REQUIRE(library && image && (!library_count || (library_keys && library_values)));
    for (unsigned i = 0; i < library_count; i++)
        REQUIRE(library_keys[i] < CU_LIBRARY_NUM_OPTIONS);
    struct jit_options options = {count, keys, values};
    TRY(jit_check(&options));
    void *copy = NULL;
    struct code *code = NULL;
    pthread_mutex_unlock(&driver_lock);
    CUresult result = copy_and_load(image, &options, &copy, &code);
    pthread_mutex_lock(&driver_lock);
    return result ? result : library_create(copy, code, library);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *keys, void **values, unsigned count,
                               CUlibraryOption *library_keys, void **library_values, unsigned library_count)
{
    char *image;
    size_t size;
    TRY(image_read(path, &image, &size));
    CUresult result =
        cuLibraryLoadData(library, image, keys, values, count, library_keys, library_values, library_count);
    free(image);
    return result;
}

static CUresult library_check(CUlibrary library)
{
    return object_is(library, OBJECT_LIBRARY) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    DRIVER_ENTER();
    REQUIRE(library);
    /* Wait for copies that may still use its variables. Each wait releases the lock, so the library is checked
     * again. */
    for (size_t i = 0; library_check(library) == CUDA_SUCCESS && i < library->modules.count; i++)
        streams_drain(((CUmodule)library->modules.items[i])->context);
    TRY(library_check(library));
    library_destroy(library);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name)
{
    DRIVER_ENTER();
    TRY(library_check(library));
    REQUIRE(out && name);
    const struct ptx_kernel *kernel = ptx_program_find_kernel(library->first->program, name);
    for (CUkernel next = library->kernels; next < library->kernels + library->kernel_count; next++) {
        if (next->kernel == kernel) {
            *out = next;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUlibrary library)
{
    DRIVER_ENTER();
    TRY(library_check(library));
    REQUIRE(count);
    *count = (unsigned)library->kernel_count;
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned capacity, CUlibrary library)
{
    DRIVER_ENTER();
    TRY(library_check(library));
    REQUIRE(kernels || !capacity);
    for (size_t i = 0; i < library->kernel_count && i < capacity; i++)
        kernels[i] = &library->kernels[i];
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library)
{
    CONTEXT_ENTER();
    TRY(library_check(library));
    REQUIRE(module);
    return library_module(library, context, module);
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *size, CUlibrary library, const char *name)
{
    CONTEXT_ENTER();
    TRY(library_check(library));
    CUmodule module;
    TRY(library_module(library, context, &module));
    return code_find_variable(module->code, name, false, address, size);
}

CUresult cuLibraryGetManaged(CUdeviceptr *address, size_t *size, CUlibrary library, const char *name)
{
    DRIVER_ENTER();
    TRY(library_check(library));
    return code_find_variable(library->first, name, true, address, size);
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel)
{
    DRIVER_ENTER();
    if (!object_is(kernel, OBJECT_KERNEL))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(library);
    *library = kernel->library;
    return CUDA_SUCCESS;
}

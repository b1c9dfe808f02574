#include "cpu/module/module.h"

#include "cpu/stream/stream.h"

#include <stdlib.h>

CUresult module_create(CUcontext context, struct code *code, void (*destroy)(void *self), CUmodule *out)
{
    TRY(code_add_regions(code));
    size_t count = ptx_program_kernel_count(code->program);
    CUmodule module = calloc(1, sizeof *module + count * sizeof *module->functions);
    if (!module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    module->context = context;
    module->code = code;
    module->function_count = count;
    code->references++;
    for (size_t i = 0; i < count; i++) {
        module->functions[i] =
            (struct CUfunc_st){.module = module, .kernel = ptx_program_kernel(code->program, i), .settings = {-1, -1}};
        object_register(&module->functions[i].object, OBJECT_FUNCTION);
    }
    context_adopt(context, &module->object, OBJECT_MODULE, destroy);
    *out = module;
    return CUDA_SUCCESS;
}

void module_destroy(void *self)
{
    CUmodule module = self;
    for (size_t i = 0; i < module->function_count; i++)
        object_unregister(&module->functions[i].object);
    code_release(module->code);
    object_unregister(&module->object);
    free(module);
}

static CUresult module_check(CUmodule module)
{
    return object_is(module, OBJECT_MODULE) ? module->context->error : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *keys, void **values)
{
    CONTEXT_ENTER();
    REQUIRE(module && image);
    struct jit_options options = {count, keys, values};
    TRY(jit_check(&options));
    struct code *code;
    pthread_mutex_unlock(&driver_lock);
    CUresult result = code_load(image, &options, &code);
    pthread_mutex_lock(&driver_lock);
    TRY(result);
    result = context->active ? module_create(context, code, module_destroy, module) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    code_release(code);
    return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image)
{
    return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    char *image;
    size_t size;
    TRY(image_read(path, &image, &size));
    CUresult result = cuModuleLoadData(module, image);
    free(image);
    return result;
}

CUresult cuModuleUnload(CUmodule module)
{
    DRIVER_ENTER();
    TRY(module_check(module));
    if (module->library)
        return CUDA_ERROR_NOT_PERMITTED;
    TRY(streams_drain(module->context)); /* queued copies may still use its variables */
    TRY(module_check(module));
    module_destroy(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode)
{
    DRIVER_ENTER();
    REQUIRE(mode);
    *mode = CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    DRIVER_ENTER();
    TRY(module_check(module));
    REQUIRE(function && name);
    const struct ptx_kernel *kernel = ptx_program_find_kernel(module->code->program, name);
    for (size_t i = 0; i < module->function_count; i++) {
        if (module->functions[i].kernel == kernel) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module)
{
    DRIVER_ENTER();
    TRY(module_check(module));
    REQUIRE(count);
    *count = (unsigned)module->function_count;
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned capacity, CUmodule module)
{
    DRIVER_ENTER();
    TRY(module_check(module));
    REQUIRE(functions || !capacity);
    for (size_t i = 0; i < module->function_count && i < capacity; i++)
        functions[i] = &module->functions[i];
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name)
{
    DRIVER_ENTER();
    TRY(module_check(module));
    return code_find_variable(module->code, name, false, address, size);
}

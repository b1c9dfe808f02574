#include "cpu/module/code.h"

#include "cpu/core/region.h"

#include <stdlib.h>

CUresult code_load(const void *image, const struct jit_options *options, struct code **out)
{
    uint64_t start = driver_now_ns();
    struct ptx_error error;
    struct ptx_program *program;
    TRY(jit_report(options, start, ptx_program_load(image, &error, &program), &error));
    *out = malloc(sizeof **out);
    if (!*out) {
        ptx_program_destroy(program);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    **out = (struct code){.references = 1, .program = program};
    return CUDA_SUCCESS;
}

CUresult code_add_regions(struct code *code)
{
    for (size_t i = 0; i < ptx_program_variable_count(code->program); i++) {
        const struct ptx_variable *variable = ptx_program_variable(code->program, i);
        if (!variable->size || region_find(address_of(variable->address)))
            continue;
        struct region *region;
        TRY(region_add(NULL, REGION_VARIABLE, address_of(variable->address), variable->size, &region));
        region->managed = variable->managed;
        region->owner = code;
    }
    return CUDA_SUCCESS;
}

void code_release(struct code *code)
{
    if (--code->references)
        return;
    for (size_t i = 0; i < ptx_program_variable_count(code->program); i++) {
        struct region *region = region_find(address_of(ptx_program_variable(code->program, i)->address));
        if (region && region->owner == code)
            region_destroy(region);
    }
    ptx_program_destroy(code->program);
    free(code);
}

CUresult code_find_variable(const struct code *code, const char *name, bool managed_only, CUdeviceptr *address,
                            size_t *size)
{
    REQUIRE(name && (address || size));
    const struct ptx_variable *variable = ptx_program_find_variable(code->program, name);
    if (!variable || (managed_only && !variable->managed))
        return CUDA_ERROR_NOT_FOUND;
    if (address)
        *address = address_of(variable->address);
    if (size)
        *size = variable->size;
    return CUDA_SUCCESS;
}

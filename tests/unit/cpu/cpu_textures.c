/* The CPU device's textures and surfaces. Expected values follow "Texture Fetching" in the CUDA Programming Guide. */
#include "cpu_fixture.h"

#include <string.h>

#define KERNEL(name, instruction)                                                                                      \
    ".visible .entry " name "(.param .u64 out, .param .u64 handle, .param .b32 x, .param .b32 y) {\n"                  \
    "  .reg .b64 %p, %h; .reg .b32 %x, %y, %v<4>;\n"                                                                   \
    "  ld.param.u64 %p, [out]; ld.param.u64 %h, [handle]; ld.param.b32 %x, [x]; ld.param.b32 %y, [y];\n"               \
    "  " instruction ";\n  st.global.v4.b32 [%p], {%v0, %v1, %v2, %v3}; ret;\n}\n"

static const char *const pieces[] = {
    ".version 8.0\n.target sm_75\n.address_size 64\n",
    KERNEL("sample", "tex.2d.v4.f32.f32 {%v0, %v1, %v2, %v3}, [%h, {%x, %y}]"),
    KERNEL("gather", "tld4.r.2d.v4.f32.f32 {%v0, %v1, %v2, %v3}, [%h, {%x, %y}]"),
    KERNEL("level", "tex.level.2d.v4.f32.f32 {%v0, %v1, %v2, %v3}, [%h, {%x, %x}], %y"),
    KERNEL("fetch", "tex.1d.v4.f32.s32 {%v0, %v1, %v2, %v3}, [%h, {%x}]"),
    KERNEL("load", "suld.b.2d.b32.clamp {%v0}, [%h, {%x, %y}]"),
    KERNEL("store", "sust.b.2d.b32.trap [%h, {%x, %y}], {%y}"),
};

static const float grid[2][4] = {{1, 2, 3, 4}, {10, 20, 30, 40}};

static CUresult launch(const char *name, uint64_t handle, void *x, void *y)
{
    char text[4096];
    char *end = text;
    for (size_t i = 0; i < sizeof pieces / sizeof *pieces; i++)
        end = stpcpy(end, pieces[i]);
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, text));
    OK(cuModuleGetFunction(&function, module, name));
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&(CUdeviceptr){word(0)}, &handle, x, y},
                          NULL);
}

static float result(size_t index)
{
    float value;
    OK(cuMemcpyDtoH(&value, word(index), sizeof value));
    return value;
}

static float sample(const char *name, CUtexObject texture, float x, float y)
{
    OK(launch(name, texture, &x, &y));
    return result(0);
}

static float fetch(const char *name, uint64_t handle, int x, int y)
{
    OK(launch(name, handle, &x, &y));
    return result(0);
}

static void fill(CUarray array, const void *values, size_t width, size_t height)
{
    OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                                   .srcHost = values,
                                   .srcPitch = width * sizeof(float),
                                   .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                                   .dstArray = array,
                                   .WidthInBytes = width * sizeof(float),
                                   .Height = height}));
}

static CUDA_RESOURCE_DESC new_grid(void)
{
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_ARRAY};
    CUDA_ARRAY3D_DESCRIPTOR shape = {4, 2, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST};
    OK(cuArray3DCreate(&resource.res.array.hArray, &shape));
    fill(resource.res.array.hArray, grid, 4, 2);
    return resource;
}

static CUtexObject new_texture(CUDA_RESOURCE_DESC resource, CUDA_TEXTURE_DESC sampler)
{
    CUtexObject texture;
    OK(cuTexObjectCreate(&texture, &resource, &sampler, NULL));
    return texture;
}

TEST(each_address_mode_finds_its_texel)
{
    static const float left[] = {[CU_TR_ADDRESS_MODE_WRAP] = 3,
                                 [CU_TR_ADDRESS_MODE_CLAMP] = 1,
                                 [CU_TR_ADDRESS_MODE_MIRROR] = 2,
                                 [CU_TR_ADDRESS_MODE_BORDER] = 7};
    for (CUaddress_mode mode = 0; mode <= CU_TR_ADDRESS_MODE_BORDER; mode++) {
        CUDA_TEXTURE_DESC sampler = {
            .addressMode = {mode}, .flags = CU_TRSF_NORMALIZED_COORDINATES, .borderColor = {7}};
        assert_true(sample("sample", new_texture(new_grid(), sampler), -0.375F, 0) == left[mode]);
    }
}

TEST(filters_mix_the_neighbours_and_gathers_return_them)
{
    CUtexObject texture = new_texture(new_grid(), (CUDA_TEXTURE_DESC){.filterMode = CU_TR_FILTER_MODE_LINEAR});
    assert_true(sample("sample", texture, 1.5F, 1.5F) == 20);
    assert_true(sample("sample", texture, 1.75F, 1) == (2.25F + 22.5F) / 2);
    assert_true(sample("gather", texture, 2, 1) == 20 && result(1) == 30 && result(2) == 3 && result(3) == 2);
}

TEST(linear_memory_is_normalised_and_zero_outside)
{
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_LINEAR,
                                   .res.linear = {0, CU_AD_FORMAT_UNSIGNED_INT8, 1, 16}};
    OK(cuMemAlloc(&resource.res.linear.devPtr, 32));
    OK(cuMemsetD8(resource.res.linear.devPtr, 51, 32));
    CUtexObject texture = new_texture(resource, (CUDA_TEXTURE_DESC){0});
    assert_true(fetch("fetch", texture, 15, 0) == 0.2F);
    assert_true(fetch("fetch", texture, 16, 0) == 0);
    resource.res.linear.sizeInBytes = 1 << 20;
    FAILS(INVALID_VALUE, cuTexObjectCreate(&texture, &resource, &(CUDA_TEXTURE_DESC){0}, NULL));
}

TEST(mipmap_levels_are_mixed)
{
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY};
    CUmipmappedArray *mipmap = &resource.res.mipmap.hMipmappedArray;
    CUarray level;
    OK(cuMipmappedArrayCreate(mipmap, &(CUDA_ARRAY3D_DESCRIPTOR){4, 2, 0, CU_AD_FORMAT_FLOAT, 1, 0}, 9));
    FAILS(INVALID_VALUE, cuMipmappedArrayGetLevel(&level, *mipmap, 3));
    OK(cuMipmappedArrayGetLevel(&level, *mipmap, 0));
    fill(level, grid, 4, 2);
    OK(cuMipmappedArrayGetLevel(&level, *mipmap, 1));
    fill(level, (float[]){5, 6}, 2, 1);
    CUDA_TEXTURE_DESC sampler = {.flags = CU_TRSF_NORMALIZED_COORDINATES,
                                 .mipmapFilterMode = CU_TR_FILTER_MODE_LINEAR,
                                 .maxMipmapLevelClamp = 2};
    assert_true(sample("level", new_texture(resource, sampler), 0, 0.25F) == 2);
    OK(cuMipmappedArrayDestroy(*mipmap));
}

TEST(a_texture_outlives_its_handle_for_earlier_launches_only)
{
    CUtexObject texture = new_texture(new_grid(), (CUDA_TEXTURE_DESC){0});
    float x = 3, y = 1;
    hold(NULL);
    OK(launch("sample", texture, &x, &y));
    OK(cuTexObjectDestroy(texture));
    open_gate();
    assert_true(result(0) == 40);
    FAILS(INVALID_VALUE, cuTexObjectDestroy(texture));
}

TEST(surfaces_count_x_in_bytes_and_keep_to_their_bounds)
{
    CUDA_RESOURCE_DESC resource = new_grid();
    CUsurfObject surface;
    OK(cuSurfObjectCreate(&surface, &resource));
    assert_true(fetch("load", surface, 8, 5) == 30);
    fetch("store", surface, 8, 1);
    fetch("load", surface, 8, 1);
    assert_int_equal(t.words[0], 1);
    OK(launch("store", surface, &(int){16}, &(int){0}));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(each_address_mode_finds_its_texel),
        IN_CONTEXT(filters_mix_the_neighbours_and_gathers_return_them),
        IN_CONTEXT(linear_memory_is_normalised_and_zero_outside),
        IN_CONTEXT(mipmap_levels_are_mixed),
        IN_CONTEXT(a_texture_outlives_its_handle_for_earlier_launches_only),
        IN_CONTEXT(surfaces_count_x_in_bytes_and_keep_to_their_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

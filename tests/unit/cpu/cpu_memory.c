/* The CPU device's kinds of memory, and copies between them. */
#include "cpu_fixture.h"

#include <pthread.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static CUdeviceptr allocate(size_t size)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, size));
    return address;
}

static uint32_t peek(CUdeviceptr address)
{
    uint32_t value;
    OK(cuMemcpyDtoH(&value, address, sizeof value));
    return value;
}

static size_t free_bytes(void)
{
    size_t bytes, total;
    OK(cuMemGetInfo(&bytes, &total));
    return bytes;
}

TEST(bytes_make_a_round_trip)
{
    static unsigned char sent[MIB + 3], received[sizeof sent];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)(i % 251);
    for (size_t size = 1; size <= MIB; size *= 32) {
        CUdeviceptr a = allocate(size + 3), b = allocate(size + 3);
        assert_int_equal(a % 256, 0);
        OK(cuMemcpyHtoD(a + 1, sent, size + 2));
        OK(cuMemcpy(b, a + 1, size + 2));
        OK(cuMemcpyDtoH(received, b, size + 2));
        assert_memory_equal(sent, received, size + 2);
    }
}

TEST(pageable_sources_are_read_at_the_call_and_pinned_ones_in_order)
{
    CUdeviceptr device = allocate(8);
    uint32_t pageable = t.words[0] = 1;
    hold(NULL);
    OK(cuMemcpyHtoDAsync(device, &pageable, 4, NULL));
    OK(cuMemcpyAsync(device + 4, word(0), 4, NULL));
    pageable = t.words[0] = 2;
    open_gate();
    assert_int_equal(peek(device), 1);
    assert_int_equal(peek(device + 4), pageable);
}

TEST(pitched_fills_and_copies_touch_only_their_rectangle)
{
    CUdeviceptr device;
    size_t pitch;
    uint16_t rows[3][4] = {0};
    OK(cuMemAllocPitch(&device, &pitch, sizeof *rows, 3, 4));
    OK(cuMemsetD2D8(device, pitch, 1, sizeof *rows, 3));
    OK(cuMemsetD2D16Async(device + pitch + 2, pitch, 0x203, 2, 2, NULL));
    OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .srcDevice = device,
                                   .srcPitch = pitch,
                                   .srcXInBytes = 2,
                                   .dstMemoryType = CU_MEMORYTYPE_HOST,
                                   .dstHost = rows,
                                   .dstPitch = sizeof *rows,
                                   .WidthInBytes = 6,
                                   .Height = 3}));
    static const uint16_t expected[3][4] = {{0x101, 0x101, 0x101}, {0x203, 0x203, 0x101}, {0x203, 0x203, 0x101}};
    assert_memory_equal(rows, expected, sizeof rows);
}

TEST(arrays_take_boxes)
{
    CUarray array;
    OK(cuArray3DCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR){2, 2, 2, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0}));
    CUDA_MEMCPY3D in = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                        .srcHost = "abcdefgh",
                        .srcPitch = 2,
                        .srcHeight = 2,
                        .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                        .dstArray = array,
                        .WidthInBytes = 2,
                        .Height = 2,
                        .Depth = 2};
    OK(cuMemcpy3D(&in));
    char text[5] = "";
    OK(cuMemcpy3D(&(CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_ARRAY,
                                   .srcArray = array,
                                   .srcXInBytes = 1,
                                   .dstMemoryType = CU_MEMORYTYPE_HOST,
                                   .dstHost = text,
                                   .dstPitch = 1,
                                   .dstHeight = 2,
                                   .WidthInBytes = 1,
                                   .Height = 2,
                                   .Depth = 2}));
    assert_string_equal(text, "bdfh");
    in.dstZ = 1;
    FAILS(INVALID_VALUE, cuMemcpy3D(&in));
    OK(cuArrayDestroy(array));
    FAILS(INVALID_HANDLE, cuArrayDestroy(array));
}

TEST(ranges_outside_an_allocation_are_refused_at_once)
{
    CUdeviceptr device = allocate(100), none;
    char bytes[101] = "";
    FAILS(INVALID_VALUE, cuMemcpyHtoD(device, bytes, 101));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(bytes, device + 100, 1));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(bytes, device + 1, SIZE_MAX));
    FAILS(INVALID_VALUE, cuMemcpyDtoH(NULL, device, 1));
    FAILS(INVALID_VALUE, cuMemcpyDtoD(device, (uintptr_t)bytes, 1));
    FAILS(INVALID_VALUE, cuMemsetD32(device, 0, 26));
    FAILS(INVALID_VALUE, cuMemsetD32(device + 2, 0, 1));
    FAILS(INVALID_VALUE, cuMemAlloc(&none, 0));
    FAILS(INVALID_VALUE, cuMemFree(device + 4));
    FAILS(INVALID_VALUE, cuMemFree(word(0)));
    OK(cuMemcpyHtoD(0, NULL, 0));
    OK(cuMemFree(0));
    OK(cuMemFree(device));
    FAILS(INVALID_VALUE, cuMemFree(device));
    FAILS(INVALID_VALUE, cuMemcpyHtoD(device, bytes, 1));
    OK(cuCtxSynchronize());
}

TEST(memory_is_counted_and_running_out_is_not_sticky)
{
    size_t before = free_bytes();
    CUdeviceptr device = allocate(4 * MIB), none;
    assert_int_equal(free_bytes(), before - 4 * MIB);
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&none, before));
    FAILS(OUT_OF_MEMORY, cuMemAlloc(&none, SIZE_MAX));
    FAILS(OUT_OF_MEMORY, cuMemAllocAsync(&none, SIZE_MAX, NULL));
    OK(cuMemFree(device));
    CUcontext other;
    OK(cuCtxCreate(&other, NULL, 0, 0));
    allocate(MIB);
    OK(cuCtxDestroy(other));
    assert_int_equal(free_bytes(), before);
}

static unsigned attribute(CUpointer_attribute name, CUdeviceptr address)
{
    unsigned value = ~0U;
    OK(cuPointerGetAttributes(1, &name, (void *[]){&value}, address));
    return value;
}

TEST(pointers_know_their_kind)
{
    CUdeviceptr device = allocate(100), managed, base;
    size_t size;
    OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, device + 99), CU_MEMORYTYPE_DEVICE);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, word(1)), CU_MEMORYTYPE_HOST);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)&size), 0);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, managed), 1);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, device), 0);
    FAILS(INVALID_VALUE, cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, (uintptr_t)&size));
    OK(cuMemGetAddressRange(&base, &size, device + 50));
    assert_true(base == device && size == 100);
}

TEST(kernels_reach_registered_memory)
{
    static uint32_t numbers[2048] = {4};
    CUdeviceptr address;
    FAILS(INVALID_VALUE, cuMemHostGetDevicePointer(&address, numbers, 0));
    OK(cuMemHostRegister(numbers, sizeof numbers, 0));
    FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(numbers + 1, 4, 0));
    OK(cuMemHostGetDevicePointer(&address, numbers, 0));
    OK(append_at(NULL, address, 2));
    OK(cuMemHostUnregister(numbers));
    assert_int_equal(numbers[0], 42);
    FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(numbers));
}

TEST(advice_on_managed_memory_is_remembered_by_the_page)
{
    CUdeviceptr managed;
    int answer;
    OK(cuMemAllocManaged(&managed, 2 * MIB, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAdvise(managed, MIB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
                   (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST, .id = 0}));
    OK(cuMemRangeGetAttribute(&answer, sizeof answer, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, managed, MIB));
    assert_int_equal(answer, CU_DEVICE_CPU);
    OK(cuMemRangeGetAttribute(&answer, sizeof answer, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, managed, MIB + 1));
    assert_int_equal(answer, CU_DEVICE_INVALID);
    FAILS(INVALID_DEVICE,
          cuMemPrefetchAsync(managed, 1, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1}, 0, NULL));
    FAILS(INVALID_VALUE,
          cuMemPrefetchAsync(allocate(1), 1, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}, 0, NULL));
}

TEST(a_pool_reuses_a_block_only_in_stream_order)
{
    CUstream held = new_stream(0), other = new_stream(0);
    CUdeviceptr first, elsewhere, again;
    size_t before = free_bytes();
    hold(held);
    OK(cuMemAllocAsync(&first, MIB, held));
    OK(cuMemsetD32Async(first, 7, 1, held));
    OK(cuMemcpyAsync(word(0), first, 4, held));
    OK(cuMemFreeAsync(first, held));
    FAILS(INVALID_VALUE, cuMemFreeAsync(first, held));
    OK(cuMemAllocAsync(&elsewhere, MIB, other));
    OK(cuMemAllocAsync(&again, MIB, held));
    assert_true(elsewhere != first && again == first);
    OK(cuMemFreeAsync(elsewhere, other));
    OK(cuMemFreeAsync(again, held));
    open_gate();
    OK(cuCtxSynchronize());
    assert_int_equal(t.words[0], 7);
    assert_int_equal(free_bytes(), before);
}

TEST(two_mappings_of_one_allocation_alias)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
    size_t size, before = free_bytes();
    CUdeviceptr base;
    CUmemGenericAllocationHandle handle;
    OK(cuMemGetAllocationGranularity(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    FAILS(INVALID_VALUE, cuMemCreate(&handle, size + 1, &properties, 0));
    OK(cuMemCreate(&handle, size, &properties, 0));
    OK(cuMemAddressReserve(&base, 2 * size, 0, 0, 0));
    OK(cuMemMap(base, size, 0, handle, 0));
    FAILS(INVALID_VALUE, cuMemMap(base, size, 0, handle, 0));
    OK(cuMemMap(base + size, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    FAILS(INVALID_VALUE, cuMemsetD32(base, 4, 1));
    OK(cuMemSetAccess(base, 2 * size, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    OK(cuMemsetD32(base + size - 4, 4, 2)); /* across both */
    OK(append_at(NULL, base, 2));
    assert_int_equal(peek(base + size), 42);
    FAILS(INVALID_VALUE, cuMemAddressFree(base, 2 * size));
    OK(cuMemUnmap(base, 2 * size));
    OK(cuMemAddressFree(base, 2 * size));
    assert_int_equal(free_bytes(), before);
}

/* Gives the process's state when a call has returned. */
static void *call_and_note_state(void *found)
{
    cuDeviceGetCount(&(int){0});
    cuCheckpointProcessGetState(getpid(), found);
    return NULL;
}

TEST(a_checkpoint_holds_calls_until_it_is_restored_and_unlocked)
{
    CUprocessState found = CU_PROCESS_STATE_FAILED;
    pthread_t thread;
    FAILS(ILLEGAL_STATE, cuCheckpointProcessCheckpoint(getpid(), NULL));
    OK(cuCheckpointProcessLock(getpid(), NULL));
    OK(cuCheckpointProcessCheckpoint(getpid(), NULL));
    assert_int_equal(pthread_create(&thread, NULL, call_and_note_state, &found), 0);
    usleep(20000); /* a call that did not block would return meanwhile */
    FAILS(ILLEGAL_STATE, cuCheckpointProcessUnlock(getpid(), NULL));
    OK(cuCheckpointProcessRestore(getpid(), NULL));
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
    pthread_join(thread, NULL);
    assert_int_equal(found, CU_PROCESS_STATE_RUNNING);
}

TEST(managed_memory_is_not_checkpointed)
{
    CUdeviceptr address;
    OK(cuMemAllocManaged(&address, MIB, CU_MEM_ATTACH_GLOBAL));
    OK(cuCheckpointProcessLock(getpid(), NULL));
    FAILS(NOT_SUPPORTED, cuCheckpointProcessCheckpoint(getpid(), NULL));
    FAILS(ILLEGAL_STATE, cuCheckpointProcessRestore(getpid(), NULL));
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
    OK(cuMemFree(address));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(bytes_make_a_round_trip),
        IN_CONTEXT(pageable_sources_are_read_at_the_call_and_pinned_ones_in_order),
        IN_CONTEXT(pitched_fills_and_copies_touch_only_their_rectangle),
        IN_CONTEXT(arrays_take_boxes),
        IN_CONTEXT(ranges_outside_an_allocation_are_refused_at_once),
        IN_CONTEXT(memory_is_counted_and_running_out_is_not_sticky),
        IN_CONTEXT(pointers_know_their_kind),
        IN_CONTEXT(kernels_reach_registered_memory),
        IN_CONTEXT(advice_on_managed_memory_is_remembered_by_the_page),
        IN_CONTEXT(a_pool_reuses_a_block_only_in_stream_order),
        IN_CONTEXT(two_mappings_of_one_allocation_alias),
        IN_CONTEXT(a_checkpoint_holds_calls_until_it_is_restored_and_unlocked),
        IN_CONTEXT(managed_memory_is_not_checkpointed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

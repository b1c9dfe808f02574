#include "cpu/memory/virtual.h"

#include "base/mapping_hint.h"
#include "cpu/core/context.h"
#include "cpu/core/device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    GRANULARITY = 2 << 20,
    HOST_MARK = 1, /* by which a file is longer if its memory lies on the host, so that an importer can tell */
    RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL, /* so no importer can truncate the file under a mapping */
};

struct reservation {
    CUdeviceptr base;
    size_t size;
    LIST_ENTRY(reservation) in_list;
};

struct physical {
    struct object object;
    unsigned handles, mappings;
    int fd;
    size_t size;
    CUmemAllocationProp properties;
};

static LIST_HEAD(, reservation) reservations;

static struct reservation *find_reservation(CUdeviceptr address, size_t size)
{
    for (struct reservation *range = LIST_FIRST(&reservations); range; range = LIST_NEXT(range, in_list))
        if (address - range->base < range->size && size <= range->base + range->size - address)
            return range;
    return NULL;
}

void virtual_reservation(CUdeviceptr address, CUdeviceptr *base, size_t *size)
{
    const struct reservation *range = find_reservation(address, 1);
    if (range) {
        *base = range->base;
        *size = range->size;
    }
}

bool virtual_is_on_host(const struct region *mapping)
{
    return device_is_host_location(&((const struct physical *)mapping->owner)->properties.location);
}

CUmemAllocationHandleType virtual_handle_types(const struct region *mapping)
{
    return ((const struct physical *)mapping->owner)->properties.requestedHandleTypes;
}

/* Returns 0 on failure. */
static CUdeviceptr reserve(size_t size, size_t alignment, CUdeviceptr wanted)
{
    if (wanted && wanted % alignment == 0) {
        void *exact = mmap(pointer_of(wanted), size, PROT_NONE, RESERVED | MAP_FIXED_NOREPLACE, -1, 0);
        if (exact != MAP_FAILED)
            return address_of(exact);
    }
    char *start = size + alignment > size ? mapping_hint_map(size + alignment, PROT_NONE, RESERVED) : MAP_FAILED;
    if (start == MAP_FAILED)
        return 0;
    size_t lead = round_up(address_of(start), alignment) - address_of(start);
    if (lead)
        munmap(start, lead);
    munmap(start + lead + size, alignment - lead);
    return address_of(start + lead);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags)
{
    DRIVER_ENTER();
    REQUIRE(address && size && size % GRANULARITY == 0 && wanted % region_page_size() == 0);
    REQUIRE(!(alignment & (alignment - 1)) && flags == 0);
    struct reservation *range = malloc(sizeof *range);
    CUdeviceptr base = range ? reserve(size, alignment > GRANULARITY ? alignment : GRANULARITY, wanted) : 0;
    if (!base) {
        free(range);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *range = (struct reservation){.base = base, .size = size};
    LIST_INSERT_HEAD(&reservations, range, in_list);
    *address = base;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    DRIVER_ENTER();
    struct reservation *range = find_reservation(address, size);
    REQUIRE(range && range->size == size && !region_overlaps(address, size));
    munmap(pointer_of(address), size);
    LIST_REMOVE(range, in_list);
    free(range);
    return CUDA_SUCCESS;
}

static size_t budgeted_bytes(size_t size, const CUmemAllocationProp *properties)
{
    return device_is_host_location(&properties->location) ? 0 : size;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    if (!device_is_host_location(&properties->location))
        TRY(device_check_location(&properties->location));
    REQUIRE(properties->location.type != CU_MEM_LOCATION_TYPE_HOST || !properties->requestedHandleTypes);
    bool supported = !(properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

/* Takes ownership of `fd`. A negative one stands for a failure to open it, and gives CUDA_ERROR_OUT_OF_MEMORY. */
static CUresult physical_create(int fd, size_t size, const CUmemAllocationProp *properties,
                                CUmemGenericAllocationHandle *handle)
{
    struct physical *physical = fd >= 0 ? malloc(sizeof *physical) : NULL;
    if (!physical || budget_take(budgeted_bytes(size, properties)) != CUDA_SUCCESS) {
        free(physical);
        if (fd >= 0)
            close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (struct physical){.handles = 1, .fd = fd, .size = size, .properties = *properties};
    /* Compression is only a request, and the properties must tell the program that it was not granted. */
    physical->properties.allocFlags.compressionType = CU_MEM_ALLOCATION_COMP_NONE;
    object_register(&physical->object, OBJECT_PHYSICAL);
    *handle = address_of(physical);
    return CUDA_SUCCESS;
}

static void physical_destroy_if_unused(struct physical *physical)
{
    if (physical->handles || physical->mappings)
        return;
    object_unregister(&physical->object);
    close(physical->fd);
    budget_return(budgeted_bytes(physical->size, &physical->properties));
    free(physical);
}

static CUresult physical_get(CUmemGenericAllocationHandle handle, struct physical **physical)
{
    *physical = pointer_of(handle);
    REQUIRE(object_is(*physical, OBJECT_PHYSICAL) && (*physical)->handles);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    DRIVER_ENTER();
    REQUIRE(granularity && properties && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    DRIVER_ENTER();
    REQUIRE(handle && size && size % GRANULARITY == 0 && flags == 0);
    TRY(check_properties(properties));
    int fd = memfd_create("yonder-device-memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    size_t file_size = size + (device_is_host_location(&properties->location) ? HOST_MARK : 0);
    if (fd >= 0 && (ftruncate(fd, (off_t)file_size) != 0 || fcntl(fd, F_ADD_SEALS, SEALS) != 0)) {
        close(fd);
        fd = -1;
    }
    return physical_create(fd, size, properties, handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    DRIVER_ENTER();
    struct physical *physical;
    TRY(physical_get(handle, &physical));
    physical->handles--;
    physical_destroy_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    DRIVER_ENTER();
    struct physical *physical;
    TRY(physical_get(handle, &physical));
    REQUIRE(size && size % GRANULARITY == 0 && address % GRANULARITY == 0 && flags == 0 && size <= physical->size);
    if (offset)
        return CUDA_ERROR_NOT_SUPPORTED;
    /* A mapping may span several reservations if they adjoin. */
    for (size_t done = 0; done < size; done += GRANULARITY)
        REQUIRE(find_reservation(address + done, GRANULARITY));
    REQUIRE(!region_overlaps(address, size));
    struct region *region;
    TRY(region_add(NULL, REGION_MAPPED, address, size, &region));
    if (mmap(pointer_of(address), size, PROT_NONE, MAP_SHARED | MAP_FIXED, physical->fd, 0) == MAP_FAILED) {
        region_destroy(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    region->owner = physical;
    physical->mappings++;
    return CUDA_SUCCESS;
}

static CUresult check_whole_mappings(CUdeviceptr address, size_t size)
{
    REQUIRE(size);
    while (size) {
        const struct region *region = region_find(address);
        REQUIRE(region && region->kind == REGION_MAPPED && region->base == address && region->size <= size);
        address += region->size;
        size -= region->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    DRIVER_ENTER();
    TRY(check_whole_mappings(address, size));
    if (mmap(pointer_of(address), size, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (CUdeviceptr end = address + size; address < end;) {
        struct region *region = region_find(address);
        struct physical *physical = region->owner;
        address += region->size;
        region_destroy(region);
        physical->mappings--;
        physical_destroy_if_unused(physical);
    }
    return CUDA_SUCCESS;
}

/* For access, the number of a NUMA node is ignored. */
static bool means_the_cpu(const CUmemLocation *location)
{
    return location->type == CU_MEM_LOCATION_TYPE_HOST || location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

static CUresult check_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *access)
{
    if (!means_the_cpu(&access->location))
        TRY(device_check_location(&access->location));
    for (CUdeviceptr end = address + size; address < end; address += region_find(address)->size)
        REQUIRE(!means_the_cpu(&access->location) || virtual_is_on_host(region_find(address)));
    REQUIRE(access->flags <= CU_MEM_ACCESS_FLAGS_PROT_READ || access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return CUDA_SUCCESS;
}

/* The CPU and the device share one mapping, which allows what either may do. */
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    DRIVER_ENTER();
    REQUIRE(access && count);
    TRY(check_whole_mappings(address, size));
    for (size_t i = 0; i < count; i++)
        TRY(check_access(address, size, &access[i]));
    for (CUdeviceptr end = address + size; address < end;) {
        struct region *region = region_find(address);
        for (size_t i = 0; i < count; i++)
            *(means_the_cpu(&access[i].location) ? &region->cpu_access : &region->access) = access[i].flags;
        unsigned flags = region->access | region->cpu_access;
        int protection = (flags ? PROT_READ : 0) | (flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_WRITE : 0);
        if (mprotect(pointer_of(address), region->size, protection) != 0)
            return CUDA_ERROR_OUT_OF_MEMORY;
        address += region->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr address)
{
    DRIVER_ENTER();
    const struct region *region = region_find(address);
    REQUIRE(flags && region && location);
    if (!means_the_cpu(location))
        TRY(device_check_location(location));
    *flags = region->kind != REGION_MAPPED ? CU_MEM_ACCESS_FLAGS_PROT_NONE
             : means_the_cpu(location)     ? region->cpu_access
                                           : region->access;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle)
{
    DRIVER_ENTER();
    REQUIRE(properties);
    struct physical *physical;
    TRY(physical_get(handle, &physical));
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *pointer)
{
    DRIVER_ENTER();
    const struct region *region = region_find(address_of(pointer));
    REQUIRE(handle && region && region->kind == REGION_MAPPED);
    struct physical *physical = region->owner;
    physical->handles++;
    *handle = address_of(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    DRIVER_ENTER();
    struct physical *physical;
    TRY(physical_get(handle, &physical));
    REQUIRE(shareable && flags == 0 && type && type == physical->properties.requestedHandleTypes);
    int fd = fcntl(physical->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *(int *)shareable = fd;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    DRIVER_ENTER();
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = type,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0}};
    TRY(check_properties(&properties));
    int fd = (int)(intptr_t)shareable;
    struct stat status;
    REQUIRE(handle && type && fcntl(fd, F_GET_SEALS) == SEALS && fstat(fd, &status) == 0);
    if (status.st_size % GRANULARITY == HOST_MARK)
        properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    return physical_create(fcntl(fd, F_DUPFD_CLOEXEC, 0), (size_t)status.st_size / GRANULARITY * GRANULARITY,
                           &properties, handle);
}

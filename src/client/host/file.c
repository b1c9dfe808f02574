#include "client/host/file.h"

#include "wire/address.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* So no process can take away pages that another has mapped. */
enum { SEALS = F_SEAL_SHRINK | F_SEAL_SEAL };

static const char MAGIC[8] = "ydhost1";

bool host_is_location(const CUmemLocation *location)
{
    return location && location->type >= CU_MEM_LOCATION_TYPE_HOST &&
           location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
}

int host_file_create(struct host_header *header)
{
    memcpy(header->magic, MAGIC, sizeof MAGIC);
    int fd = memfd_create("yonder-host-memory", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || (getrandom(&header->id, sizeof header->id, 0) == sizeof header->id &&
                   write(fd, header, sizeof *header) == sizeof *header && host_file_grow(fd, header->size) &&
                   fcntl(fd, F_ADD_SEALS, SEALS) == 0))
        return fd;
    close(fd);
    return -1;
}

bool host_file_read(int fd, enum host_use use, struct host_header *header)
{
    return fcntl(fd, F_GET_SEALS) == SEALS && pread(fd, header, sizeof *header, 0) == sizeof *header &&
           memcmp(header->magic, MAGIC, sizeof MAGIC) == 0 && header->use == use;
}

bool host_file_grow(int fd, uint64_t size)
{
    return ftruncate(fd, (off_t)(ADDRESS_PAGE + size)) == 0;
}

bool host_file_map(int fd, uint64_t offset, struct span span)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size < ADDRESS_PAGE)
        return false;
    uint64_t size = (uint64_t)status.st_size - ADDRESS_PAGE;
    return offset <= size && span.size <= size - offset &&
           mmap((void *)span.start, span.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd,
                (off_t)(ADDRESS_PAGE + offset)) != MAP_FAILED;
}

CUresult host_file_export(int fd, int *out)
{
    int copy = dup(fd);
    if (copy >= 0)
        *out = copy;
    return copy < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

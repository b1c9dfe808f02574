/* The CPU device, which this is linked with, as a card whose checkpoints go wrong as a real one's can. A test
 * chooses how by making files in the folder $FAULTS, at any time:
 *
 *   full       other programs have all the memory. As with NVIDIA's driver, a restore then ruins its process.
 *   blind      NVML does not answer
 *   refusing   checkpoints are refused
 *   one-way    restores are refused
 *   slow       restores last until the file is removed
 *   large      a checkpoint takes 1.25 GiB of host memory */
#include <cuda.h>
#include <dlfcn.h>
#include <limits.h>
#include <nvml.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { PIECE = 16 << 20, PIECES = 80 };

static void *pieces[PIECES];

static bool is(const char *fault)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), fault);
    return access(path, F_OK) == 0;
}

/* Each mapping of the same pages counts in the process's resident size. */
static void grow(void)
{
    int fd = memfd_create("checkpoint", MFD_CLOEXEC);
    for (int i = 0; i < PIECES && ftruncate(fd, PIECE) == 0; i++)
        pieces[i] = mmap(NULL, PIECE, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    close(fd);
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs *args)
{
    if (is("refusing"))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (is("large"))
        grow();
    return NEXT(cuCheckpointProcessCheckpoint)(pid, args);
}

CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs *args)
{
    static bool is_ruined;
    while (is("slow"))
        usleep(1000);
    if (is_ruined || is("one-way"))
        return CUDA_ERROR_OPERATING_SYSTEM;
    is_ruined = is("full");
    for (int i = 0; i < PIECES && pieces[i]; i++) {
        munmap(pieces[i], PIECE);
        pieces[i] = NULL;
    }
    return is_ruined ? CUDA_ERROR_OUT_OF_MEMORY : NEXT(cuCheckpointProcessRestore)(pid, args);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = is("blind") ? NVML_ERROR_UNKNOWN : NEXT(nvmlDeviceGetMemoryInfo)(device, memory);
    memory->free = is("full") ? 0 : 64ULL << 30;
    return result;
}

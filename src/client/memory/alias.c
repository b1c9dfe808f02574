#include "client/memory/alias.h"

#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A part of a file that is registered. Anonymous shared memory and System V's are files to Linux too. */
struct backing {
    uint64_t registration; /* where that starts */
    unsigned major, minor;
    uint64_t inode;
    struct span bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer backings;

static struct backing *backing_at(size_t index)
{
    return index < backings.size / sizeof(struct backing) ? (struct backing *)backings.bytes + index : NULL;
}

static CUresult claim_locked(const struct backing *new)
{
    const struct backing *old;
    for (size_t i = 0; (old = backing_at(i)); i++) {
        if (old->major != new->major || old->minor != new->minor || old->inode != new->inode ||
            old->bytes.start >= span_end(&new->bytes) || new->bytes.start >= span_end(&old->bytes))
            continue;
        log_warn("the memory at %#lx cannot be registered: the same bytes are registered at %#lx. Use one address.",
                 new->registration, old->registration);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    buffer_append(&backings, new, sizeof *new);
    return backings.failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static void release_locked(uint64_t address)
{
    size_t kept = 0;
    const struct backing *backing;
    for (size_t i = 0; (backing = backing_at(i)); i++)
        if (backing->registration != address)
            *backing_at(kept++) = *backing;
    backings.size = kept * sizeof *backing;
}

CUresult alias_claim(struct span span)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        log_warn("cannot register the memory at %#lx: /proc/self/maps: %s.", span.start, strerror(errno));
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    pthread_mutex_lock(&lock);
    size_t before = backings.size;
    CUresult result = CUDA_SUCCESS;
    struct backing backing = {.registration = span.start};
    uint64_t start, end, offset;
    char sharing;
    /* NOLINTNEXTLINE(cert-err34-c): Linux writes these numbers, and they fit. */
    while (!result &&
           fscanf(maps, "%lx-%lx %*3c%c %lx %x:%x %lu%*[^\n]", &start, &end, &sharing, &offset, &backing.major,
                  &backing.minor, &backing.inode) == 7 &&
           start < span_end(&span)) {
        uint64_t first = MAX(start, span.start), last = MIN(end, span_end(&span));
        backing.bytes = (struct span){offset + first - start, last - first};
        if (sharing == 's' && first < last)
            result = claim_locked(&backing);
    }
    if (result)
        backings.size = before;
    pthread_mutex_unlock(&lock);
    (void)fclose(maps);
    return result;
}

void alias_release(uint64_t address)
{
    pthread_mutex_lock(&lock);
    release_locked(address);
    pthread_mutex_unlock(&lock);
}

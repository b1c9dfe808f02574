#include "worker/memory/stash_host.h"

#include "account/swap.h"
#include "base/pace.h"
#include "worker/core/driver.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { PIECE = 256 << 20, SLICE = 16 << 20, MOST_THREADS = 8, ADVICE_POPULATE_WRITE = 23 };

static uint8_t *host;
static uint64_t host_size;
static uint64_t prepared; /* the pieces before this offset are pinned, unless the driver has refused */

static _Atomic uint64_t next_slice; /* the offset of the first that no thread has taken */
static atomic_int populating;       /* threads */

/* It changes no byte, so a copy may overtake it. Before Linux 5.14 it does nothing, and pinning does its work. */
static void populate_until(uint64_t end)
{
    for (uint64_t at; next_slice < end && (at = atomic_fetch_add(&next_slice, SLICE)) < host_size;)
        madvise(host + at, MIN(SLICE, host_size - at), ADVICE_POPULATE_WRITE);
}

static void *populate_main(void *unused)
{
    populate_until(host_size);
    populating--;
    return unused;
}

static void start_populating(void)
{
    cpu_set_t allowed;
    int threads = sched_getaffinity(0, sizeof allowed, &allowed) ? 0 : MIN(CPU_COUNT(&allowed) - 1, MOST_THREADS);
    next_slice = 0;
    while (host_size > PIECE && threads--) {
        populating++;
        if (pace_start_thread("populate", populate_main, NULL))
            populating--;
    }
}

bool stash_host_obtain(uint64_t size)
{
    if (size == host_size)
        return true;
    stash_host_free();
    if (!size)
        return true;
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return false;
    madvise(bytes, size, MADV_HUGEPAGE);
    madvise(bytes, size, MADV_DONTDUMP);
    host = bytes;
    account_swap_slot()->host = host_size = size;
    start_populating();
    return true;
}

/* Memory that the driver will not pin serves as well, only more slowly. */
uint8_t *stash_host_at(uint64_t offset, size_t *size)
{
    for (; prepared <= offset; prepared += PIECE) {
        populate_until(prepared + PIECE);
        driver_probing = true;
        driver.cuMemHostRegister_v2(host + prepared, MIN(PIECE, host_size - prepared), CU_MEMHOSTREGISTER_PORTABLE);
        driver_probing = false;
    }
    *size = MIN(*size, PIECE - offset % PIECE);
    return host + offset;
}

void stash_host_unpin(void)
{
    driver_probing = true;
    for (uint64_t at = 0; at < prepared; at += PIECE)
        driver.cuMemHostUnregister(host + at);
    driver_probing = false;
    prepared = 0;
}

void stash_host_free(void)
{
    next_slice = host_size;
    while (populating)
        pace_sleep(100);
    stash_host_unpin();
    if (host)
        munmap(host, host_size);
    host = NULL;
    account_swap_slot()->host = host_size = 0;
}

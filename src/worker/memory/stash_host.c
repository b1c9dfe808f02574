#include "worker/memory/stash_host.h"

#include "account/swap.h"
#include "base/buffer.h"
#include "base/pace.h"
#include "worker/core/driver.h"

#include <sys/mman.h>
#include <sys/param.h>

/* A thread clears one slice at a time. Any change to the process's mappings waits for that, so slices are short. */
enum { SLICE = 4 << 20, BYTES_FOR_A_THREAD = 32 << 20, MOST_THREADS = 8, ADVICE_POPULATE_WRITE = 23 };

struct piece {
    uint8_t *bytes;
    uint64_t offset, size;
};

static uint64_t host_size;
static size_t pinned; /* this many of the first pieces are, unless the driver has refused */

/* Addresses for further pieces, which have no pages yet. With one mapping for many pieces, growing does not wait for
 * the threads. */
static uint8_t *spare;
static uint64_t spare_size;

/* Guards what follows against the `populate` threads. They change only the last two. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer pieces;
static bool is_halted;
static uint64_t next_slice; /* the offset of the first that no thread has taken */
static atomic_int populating;

static size_t piece_count(void)
{
    return pieces.size / sizeof(struct piece);
}

static const struct piece *piece_at(size_t index)
{
    return (const struct piece *)pieces.bytes + index;
}

/* Returns null beyond the last. */
static const struct piece *piece_around(uint64_t offset)
{
    size_t low = 0;
    for (size_t high = piece_count(); low < high;) {
        size_t middle = (low + high) / 2;
        if (piece_at(middle)->offset + piece_at(middle)->size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < piece_count() ? piece_at(low) : NULL;
}

/* ---- Clearing pages */

/* Takes the next slice, if it begins before `end`, and returns whether it has. It changes no byte, so a copy may
 * overtake it. Before Linux 5.14 it does nothing, and pinning does its work. */
static bool populate_slice(uint64_t end)
{
    pthread_mutex_lock(&lock);
    const struct piece *piece = !is_halted && next_slice < end ? piece_around(next_slice) : NULL;
    uint8_t *start = piece ? piece->bytes + (next_slice - piece->offset) : NULL;
    size_t size = piece ? MIN(SLICE, piece->offset + piece->size - next_slice) : 0;
    next_slice += size;
    pthread_mutex_unlock(&lock);
    if (size)
        madvise(start, size, ADVICE_POPULATE_WRITE);
    return size;
}

static void *populate_main(void *unused)
{
    while (populate_slice(UINT64_MAX))
        continue;
    populating--;
    return unused;
}

static void start_populating(void)
{
    pthread_mutex_lock(&lock);
    is_halted = false;
    uint64_t wanted = (host_size - next_slice) / BYTES_FOR_A_THREAD, most = MIN(pace_processors() - 1, MOST_THREADS);
    pthread_mutex_unlock(&lock);
    for (int more = (int)MIN(wanted, most) - populating; more > 0; more--) {
        populating++;
        if (pace_start_thread("populate", populate_main, NULL))
            populating--;
    }
}

static void halt_populating(void)
{
    pthread_mutex_lock(&lock);
    is_halted = true;
    pthread_mutex_unlock(&lock);
    while (populating)
        pace_sleep(100);
}

/* ---- Growing */

static void drop_spare(void)
{
    if (spare_size)
        munmap(spare, spare_size);
    spare_size = 0;
}

static void map_spare(uint64_t size)
{
    drop_spare();
    spare = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (spare == MAP_FAILED)
        return;
    madvise(spare, size, MADV_HUGEPAGE);
    madvise(spare, size, MADV_DONTDUMP);
    spare_size = size;
}

/* The caller has counted `size` in the account. */
static bool extend(uint64_t size, uint64_t final_size)
{
    if (spare_size < size - host_size)
        map_spare(final_size - host_size);
    pthread_mutex_lock(&lock);
    for (struct piece *piece; host_size < size && spare_size && (piece = buffer_extend(&pieces, sizeof *piece));) {
        *piece = (struct piece){spare, host_size, MIN(size - host_size, STASH_HOST_PIECE)};
        spare += piece->size;
        spare_size -= piece->size;
        host_size += piece->size;
    }
    pthread_mutex_unlock(&lock);
    account_swap_slot()->host = host_size;
    start_populating();
    return host_size == size;
}

bool stash_host_obtain(uint64_t size)
{
    while (host_size > size)
        stash_host_free_last();
    account_swap_slot()->host = size;
    return extend(size, size);
}

/* Huge pages need whole granules, and every size that a swap asks for is made of those. */
void stash_host_grow(uint64_t size, uint64_t final_size)
{
    size = round_down(size, YD_GRANULE);
    if (size > host_size && account_charge_host(size - host_size))
        extend(size, round_down(final_size, YD_GRANULE));
}

/* ---- Pinning */

bool stash_host_is_pinned(void)
{
    return pinned == piece_count();
}

/* Memory that the driver will not pin serves as well, only more slowly. */
void stash_host_pin_some(void)
{
    const struct piece *piece = piece_at(pinned);
    if (is_halted)
        start_populating();
    if (populate_slice(piece->offset + piece->size))
        return;
    driver_probing = true;
    driver.cuMemHostRegister_v2(piece->bytes, piece->size, CU_MEMHOSTREGISTER_PORTABLE);
    driver_probing = false;
    pinned++;
}

uint8_t *stash_host_at(uint64_t offset, size_t *size)
{
    const struct piece *piece = piece_around(offset);
    while (piece_at(pinned) <= piece)
        stash_host_pin_some();
    *size = MIN(*size, piece->offset + piece->size - offset);
    return piece->bytes + (offset - piece->offset);
}

static void unpin_last(void)
{
    driver_probing = true;
    driver.cuMemHostUnregister(piece_at(--pinned)->bytes);
    driver_probing = false;
}

void stash_host_unpin(void)
{
    while (pinned)
        unpin_last();
}

/* ---- Freeing */

bool stash_host_free_last(void)
{
    if (!piece_count())
        return false;
    halt_populating();
    if (stash_host_is_pinned())
        unpin_last();
    const struct piece last = *piece_at(piece_count() - 1);
    munmap(last.bytes, last.size);
    drop_spare();
    pieces.size -= sizeof last;
    next_slice = MIN(next_slice, last.offset);
    account_swap_slot()->host = host_size = last.offset;
    return true;
}

void stash_host_free(void)
{
    while (stash_host_free_last())
        continue;
}

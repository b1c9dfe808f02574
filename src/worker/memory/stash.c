#include "worker/memory/stash.h"

#include "account/swap.h"
#include "base/log.h"
#include "base/saturate.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/memory/arena.h"
#include "worker/memory/heat.h"
#include "worker/memory/stash_host.h"

#include <errno.h>
#include <pthread.h>
#include <sys/param.h>

/* Memory leaves and is prefetched in about this many batches. A chunk is one allocation of the driver's, and is never
 * cut. */
enum { BATCHES = 32 };

/* The swappable chunks between two indices of the arena's, and their place in the host memory. */
struct batch {
    size_t first, end;
    uint64_t offset, size;
};

static bool is_out;
static uint64_t chunks_out;     /* their size */
static struct batch prefetched; /* from the first chunk on */
static CUstream copying;        /* the stream of the last batch, until that has been waited for */
static uint64_t reserve_out;    /* the size that the reserve had. It holds no data, so it is only made again. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the contexts and the host memory */
static struct buffer contexts;

static CUcontext first_context_locked(void)
{
    return contexts.size ? *(CUcontext *)contexts.bytes : NULL;
}

/* The context that was current is not restored, since it may have ended. Each call enters its own. */
static bool enter_locked(void)
{
    context_prepare_thread();
    context_enter(first_context_locked());
    return first_context_locked();
}

bool stash_enter_context(void)
{
    pthread_mutex_lock(&lock);
    bool entered = enter_locked();
    pthread_mutex_unlock(&lock);
    return entered;
}

static bool can_swap(const struct charge *charge)
{
    return charge && charge->is_swappable && charge->bytes;
}

/* Returns the next chunk before the index `end` that can be swapped, or null. */
static struct chunk *next_chunk(size_t *index, size_t end)
{
    for (struct chunk *chunk; *index < end && (chunk = arena_chunk_at(*index));) {
        ++*index;
        if (can_swap(chunk->physical.charge))
            return chunk;
    }
    return NULL;
}

/* Takes chunks until they add up to `size`. The batch is empty if none is left. */
static struct batch batch_after(struct batch last, uint64_t size)
{
    struct batch batch = {last.end, last.end, last.offset + last.size, 0};
    for (const struct chunk *chunk; batch.size < size && (chunk = next_chunk(&batch.end, SIZE_MAX));)
        batch.size += chunk->physical.charge->bytes;
    return batch;
}

static struct batch next_batch(struct batch last)
{
    return batch_after(last, chunks_out / BATCHES);
}

bool stash_has_any(void)
{
    return !is_out && (physical_reserve_size() || next_chunk(&(size_t){0}, SIZE_MAX));
}

bool stash_is_out(void)
{
    return is_out;
}

/* The host memory is pinned in the first of the contexts. */
static void free_host_locked(void)
{
    CUcontext before = context_enter(first_context_locked());
    stash_host_free();
    context_enter(before);
}

/* ---- Moving. The host memory holds the swappable chunks' bytes in the order of their addresses. */

static CUresult copy_part_locked(struct span part, uint64_t offset, bool to_host, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0, size; !result && (size = part.size - done); done += size) {
        uint8_t *place = stash_host_at(offset + done, &size);
        result = to_host ? driver.cuMemcpyDtoHAsync_v2(place, part.start + done, size, stream)
                         : driver.cuMemcpyHtoDAsync_v2(part.start + done, place, size, stream);
    }
    return result;
}

static CUresult await_copy_locked(void)
{
    if (!copying)
        return CUDA_SUCCESS;
    CUresult result = driver.cuStreamSynchronize(copying);
    driver.cuStreamDestroy_v2(copying);
    copying = NULL;
    return result;
}

/* Starts the batch's copy, and waits for the one before. So the bus stays busy while other batches are pinned, mapped
 * and unmapped. The stream does not synchronise with the legacy stream, so a capture that the client has begun stays
 * valid. */
static CUresult start_copy_locked(struct batch batch, bool to_host)
{
    CUstream stream;
    CUresult result = driver.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
    if (result)
        return result;
    uint64_t offset = batch.offset;
    bool listened = heat_listens;
    heat_listens = false;
    for (const struct chunk *chunk; !result && (chunk = next_chunk(&batch.first, batch.end));) {
        struct span part;
        for (size_t next = 0; !result && arena_next_unspilled(chunk, &next, &part); offset += part.size)
            result = copy_part_locked(part, offset, to_host, stream);
    }
    heat_listens = listened;
    CUresult waited = await_copy_locked();
    copying = stream;
    return result ? result : waited;
}

static void vacate(size_t first, size_t end)
{
    for (struct chunk *chunk; (chunk = next_chunk(&first, end));)
        outbox_exit_on_failure(arena_vacate(chunk), "unmap its swapped memory");
}

/* The first copy shows whether the context works. After it there is no way back, since other leases take the room. */
static uint64_t save_locked(void)
{
    chunks_out = batch_after((struct batch){0}, UINT64_MAX).size;
    struct batch batch = next_batch((struct batch){0});
    if (!stash_host_obtain(chunks_out) || start_copy_locked(batch, true) || await_copy_locked()) {
        await_copy_locked();
        free_host_locked();
        return 0;
    }
    for (struct batch next; batch.size; batch = next) {
        next = next_batch(batch);
        outbox_exit_on_failure(next.size ? start_copy_locked(next, true) : await_copy_locked(), "swap out its memory");
        vacate(batch.first, batch.end);
        account_note_swapped(next.offset);
    }
    reserve_out = physical_vacate_reserve();
    return chunks_out + reserve_out;
}

uint64_t stash_save(void)
{
    arena_await_unmapped();
    pthread_mutex_lock(&lock);
    uint64_t size = enter_locked() ? save_locked() : 0;
    pthread_mutex_unlock(&lock);
    is_out = size != 0;
    return size;
}

/* Returns false if the device lacks the memory. */
static bool had_memory(CUresult result)
{
    outbox_exit_on_failure(result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result, "restore its swapped memory");
    return !result;
}

static void drop_locked(size_t end)
{
    await_copy_locked();
    vacate(0, end);
    prefetched = (struct batch){0};
}

/* Adds the next batch to what has been prefetched. If the device lacks the memory, it drops all and returns false. */
static bool fetch_locked(void)
{
    const struct batch batch = next_batch(prefetched);
    CUresult result = CUDA_SUCCESS;
    size_t index = batch.first, filled = index;
    for (struct chunk *chunk; (chunk = next_chunk(&index, batch.end)) && !(result = arena_refill(chunk));)
        filled = index;
    if (!had_memory(result ? result : start_copy_locked(batch, false))) {
        drop_locked(filled);
        return false;
    }
    prefetched = (struct batch){.end = batch.end, .size = batch.offset + batch.size};
    return true;
}

static bool restore_locked(void)
{
    while (next_batch(prefetched).size)
        if (!fetch_locked())
            return false;
    if (!had_memory(physical_refill_reserve(reserve_out)) || !had_memory(await_copy_locked())) {
        physical_vacate_reserve();
        drop_locked(prefetched.end);
        return false;
    }
    prefetched = (struct batch){0};
    return true;
}

uint64_t stash_prefetched(void)
{
    return prefetched.size;
}

uint64_t stash_next_batch_size(void)
{
    return next_batch(prefetched).size;
}

bool stash_prefetch(void)
{
    pthread_mutex_lock(&lock);
    enter_locked();
    bool has_fetched = fetch_locked();
    pthread_mutex_unlock(&lock);
    return has_fetched;
}

void stash_drop_prefetched(void)
{
    pthread_mutex_lock(&lock);
    enter_locked();
    drop_locked(prefetched.end);
    pthread_mutex_unlock(&lock);
}

bool stash_restore(void)
{
    pthread_mutex_lock(&lock);
    enter_locked();
    is_out = !restore_locked();
    pthread_mutex_unlock(&lock);
    return !is_out;
}

void stash_unpin(void)
{
    pthread_mutex_lock(&lock);
    enter_locked();
    stash_host_unpin();
    pthread_mutex_unlock(&lock);
}

/* ---- The host memory between swaps */

/* The reserve holds no data. Small steps are left out, so that a growing program does not get many tiny pieces. */
void stash_grow(uint64_t share)
{
    uint64_t swappable = account_own_swappable(), reserve = physical_reserve_size();
    uint64_t whole = saturating_sub(swappable, reserve), size = MIN(whole, share);
    if (size < account_swap_slot()->host + MIN(whole / 16 + 1, STASH_HOST_PIECE))
        return;
    pthread_mutex_lock(&lock);
    stash_host_grow(size, whole);
    pthread_mutex_unlock(&lock);
}

bool stash_pin_some(void)
{
    pthread_mutex_lock(&lock);
    bool has_worked = !stash_host_is_pinned() && enter_locked();
    if (has_worked)
        stash_host_pin_some();
    pthread_mutex_unlock(&lock);
    return has_worked;
}

bool stash_free_some(bool is_quiet)
{
    pthread_mutex_lock(&lock);
    bool may_free = is_quiet || !stash_host_is_pinned();
    if (is_quiet)
        enter_locked();
    bool has_freed = may_free && stash_host_free_last();
    pthread_mutex_unlock(&lock);
    return has_freed;
}

/* ---- Contexts. One ends only within a call, and so while nothing is out. */

void stash_add_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    CUcontext *last = buffer_extend(&contexts, sizeof context);
    if (!last)
        outbox_exit(-ENOMEM);
    *last = context;
    pthread_mutex_unlock(&lock);
}

void stash_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    if (context == first_context_locked())
        free_host_locked();
    CUcontext *all = (CUcontext *)contexts.bytes;
    for (size_t i = contexts.size / sizeof context; i-- > 0;) {
        if (all[i] != context)
            continue;
        contexts.size -= sizeof context;
        all[i] = all[contexts.size / sizeof context];
    }
    pthread_mutex_unlock(&lock);
}

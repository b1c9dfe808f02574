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

static bool is_out;
static uint64_t reserve_out; /* the size that the reserve had. It holds no data, so it is only made again. */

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

/* Returns the next chunk that can be swapped, or null. `index` starts at 0. */
static struct chunk *next_chunk(size_t *index)
{
    struct chunk *chunk;
    while ((chunk = arena_chunk_at((*index)++)) && !can_swap(chunk->physical.charge))
        continue;
    return chunk;
}

bool stash_has_any(void)
{
    return !is_out && (physical_reserve_size() || next_chunk(&(size_t){0}));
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

/* The stream does not synchronise with the legacy stream, so a capture that the client has begun stays valid. */
static CUresult copy_all_locked(bool to_host)
{
    CUstream stream;
    CUresult result = driver.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
    if (result)
        return result;
    uint64_t offset = 0;
    size_t index = 0;
    bool listened = heat_listens;
    heat_listens = false;
    for (const struct chunk *chunk; !result && (chunk = next_chunk(&index));) {
        struct span part;
        for (size_t next = 0; !result && arena_next_unspilled(chunk, &next, &part); offset += part.size)
            result = copy_part_locked(part, offset, to_host, stream);
    }
    heat_listens = listened;
    CUresult waited = driver.cuStreamSynchronize(stream);
    driver.cuStreamDestroy_v2(stream);
    return result ? result : waited;
}

/* Takes the memory from under the swappable chunks that lie before `end`, or all if that is null. */
static void vacate_until(const struct chunk *end)
{
    size_t index = 0;
    for (struct chunk *chunk; (chunk = next_chunk(&index)) != end;)
        outbox_exit_on_failure(arena_vacate(chunk), "unmap its swapped memory");
}

static uint64_t save_locked(void)
{
    uint64_t size = 0;
    size_t index = 0;
    for (const struct chunk *chunk; (chunk = next_chunk(&index));)
        size += chunk->physical.charge->bytes;
    if (!stash_host_obtain(size) || copy_all_locked(true)) {
        free_host_locked();
        return 0;
    }
    vacate_until(NULL);
    reserve_out = physical_vacate_reserve();
    return size + reserve_out;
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

static CUresult restore_locked(void)
{
    CUresult result = CUDA_SUCCESS;
    struct chunk *chunk;
    for (size_t index = 0; (chunk = next_chunk(&index)) && !(result = arena_refill(chunk));)
        continue;
    if (!result)
        result = physical_refill_reserve(reserve_out);
    if (!result)
        result = copy_all_locked(false);
    if (result) {
        physical_vacate_reserve();
        vacate_until(chunk);
    }
    return result;
}

bool stash_restore(void)
{
    pthread_mutex_lock(&lock);
    enter_locked();
    CUresult result = restore_locked();
    pthread_mutex_unlock(&lock);
    is_out = result == CUDA_ERROR_OUT_OF_MEMORY;
    outbox_exit_on_failure(is_out ? CUDA_SUCCESS : result, "restore its swapped memory");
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

#include "client/state/object.h"

#include "base/log.h"
#include "client/state/settings.h"

#include <pthread.h>
#include <stdlib.h>

enum { RESTING_INDICES = 4096 };

struct kept {
    struct kept *next;
    size_t size;
    uint8_t bytes[];
};

struct handle_table objects = {.entry_size = sizeof(struct object), .index_count = HANDLE_WORKER_FIRST};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A queue of indices that are not yet used again; see recycle_locked. */
static uint32_t resting[RESTING_INDICES];
static uint64_t resting_first, resting_end;

static void recycle_oldest_locked(void)
{
    handle_recycle(&objects, resting[resting_first++ % RESTING_INDICES]);
}

struct object *object_create(enum handle_kind kind, struct remote *remote)
{
    pthread_mutex_lock(&lock);
    struct object *object = handle_pick(&objects, kind);
    if (!object && resting_first < resting_end) {
        recycle_oldest_locked();
        object = handle_pick(&objects, kind);
    }
    if (object)
        object->remote = remote;
    static bool told;
    if (!object && !told && objects.picked == objects.index_count) {
        log_warn("this process has reached the limit of %u live handles. Destroy the events, streams and graphs that "
                 "it no longer needs.",
                 objects.index_count);
        told = true;
    }
    pthread_mutex_unlock(&lock);
    return object;
}

/* The destruction of these objects is posted, and may wait in the worker's backlog, behind a full stream. A new object
 * at the same index would have to wait with it, so their indices are not used again at once, unless no other is left.
 */
static void recycle_locked(enum handle_kind kind, uint32_t index)
{
    if (kind != KIND_EVENT && kind != KIND_STREAM && kind != KIND_GRAPH && kind != KIND_EXEC) {
        handle_recycle(&objects, index);
        return;
    }
    if (resting_end - resting_first == RESTING_INDICES)
        recycle_oldest_locked();
    resting[resting_end++ % RESTING_INDICES] = index;
}

static void release_locked(struct object *object)
{
    enum handle_kind kind = handle_kind(object->entry.handle);
    recycle_locked(kind, handle_vacate(object));
    if (kind != KIND_FUNCTION && kind != KIND_KERNEL)
        settings_destroy(object->settings);
    for (struct kept *kept = object->kept, *next; kept; kept = next) {
        next = kept->next;
        free(kept);
    }
}

void object_adopt(uint64_t handle, struct remote *remote)
{
    if (handle_find(&objects, handle))
        return;
    pthread_mutex_lock(&lock);
    /* A worker may have ended a handle before the client read the reply that announced it. The record made for it then
     * still occupies the index, which the worker has now used again. */
    struct object *stale = handle_occupant(&objects, handle);
    if (stale && stale->entry.handle != handle && handle_index(handle) >= HANDLE_WORKER_FIRST)
        release_locked(stale);
    struct object *object = handle_claim(&objects, handle);
    if (object)
        object->remote = remote;
    pthread_mutex_unlock(&lock);
}

void object_destroy(const void *handle)
{
    pthread_mutex_lock(&lock);
    struct object *object = handle_find(&objects, (uint64_t)handle);
    if (object)
        release_locked(object);
    pthread_mutex_unlock(&lock);
}

void *object_keep(struct object *object, const void *bytes, size_t size)
{
    static struct kept *permanent;
    struct kept **list = object ? &object->kept : &permanent;
    pthread_mutex_lock(&lock);
    struct kept *kept = *list;
    while (kept && (kept->size != size || memcmp(kept->bytes, bytes, size) != 0))
        kept = kept->next;
    if (!kept && (kept = malloc(sizeof *kept + size))) {
        *kept = (struct kept){*list, size};
        memcpy(kept->bytes, bytes, size);
        *list = kept;
    }
    pthread_mutex_unlock(&lock);
    return kept ? kept->bytes : NULL;
}

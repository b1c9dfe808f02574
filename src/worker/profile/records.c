#include "worker/profile/records.h"

#include "base/buffer.h"
#include "base/map.h"

#include <pthread.h>
#include <stdatomic.h>

enum { LIMIT = 16 << 20, MOST_NAMES = 1 << 16 };

static _Atomic uint64_t dropped;
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static struct buffer waiting;
static struct map names; /* that have been added */

static void *room_locked(size_t size)
{
    return waiting.size + size <= LIMIT ? buffer_extend(&waiting, size) : NULL;
}

uint64_t records_name(const char *text)
{
    size_t length;
    uint64_t name = record_name_of(text, &length);
    pthread_mutex_lock(&lock);
    void *room = map_get(&names, name) ? NULL : room_locked(record_name_size(length));
    if (room) {
        record_write_name(room, name, text, length);
        if (names.count == MOST_NAMES)
            map_fini(&names);
        map_put(&names, name, 1);
    }
    pthread_mutex_unlock(&lock);
    return name;
}

void records_add(const struct work_record *work)
{
    pthread_mutex_lock(&lock);
    struct work_record *room = room_locked(sizeof *work);
    if (room) {
        *room = *work;
        room->head.size = sizeof *work;
    }
    pthread_mutex_unlock(&lock);
    if (!room)
        dropped++;
}

void records_drop(uint64_t count)
{
    dropped += count;
}

void records_survey(uint64_t *size, uint64_t *dropped_since)
{
    pthread_mutex_lock(&lock);
    *size = waiting.size;
    pthread_mutex_unlock(&lock);
    *dropped_since = atomic_exchange(&dropped, 0);
}

bool records_take(void *out, size_t size)
{
    pthread_mutex_lock(&lock);
    bool enough = size <= waiting.size;
    if (enough && size) {
        memcpy(out, waiting.bytes, size);
        waiting.size -= size;
        memmove(waiting.bytes, waiting.bytes + size, waiting.size);
    }
    pthread_mutex_unlock(&lock);
    return enough;
}

void records_clear(void)
{
    pthread_mutex_lock(&lock);
    buffer_reset(&waiting, 0);
    map_fini(&names);
    pthread_mutex_unlock(&lock);
    dropped = 0;
}

#include "client/state/cache.h"

#include "base/map.h"
#include "client/support/shortcut.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_ANSWERS = 1 << 16 };

struct answer {
    size_t size;
    uint8_t bytes[];
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct map answers;

bool cache_find(uint64_t key, struct buffer *out)
{
    pthread_mutex_lock(&lock);
    const struct answer *answer = (void *)map_get(&answers, key | 1);
    if (answer && out)
        buffer_append(out, answer->bytes, answer->size);
    pthread_mutex_unlock(&lock);
    return answer && !(out && out->failed);
}

static void flush_locked(void)
{
    for (size_t i = 0; i < answers.capacity; i++)
        free((void *)answers.slots[i].value);
    map_fini(&answers);
}

void cache_flush(void)
{
    pthread_mutex_lock(&lock);
    flush_locked();
    pthread_mutex_unlock(&lock);
}

void cache_store(uint64_t key, const void *bytes, size_t size)
{
    struct answer *answer = shortcut_enabled(SHORTCUT_CACHE) ? malloc(sizeof *answer + size) : NULL;
    if (!answer)
        return;
    answer->size = size;
    if (size)
        memcpy(answer->bytes, bytes, size);
    pthread_mutex_lock(&lock);
    if (answers.count >= MOST_ANSWERS)
        flush_locked();
    if (map_get(&answers, key | 1) || !map_put(&answers, key | 1, (uint64_t)answer))
        free(answer);
    pthread_mutex_unlock(&lock);
}

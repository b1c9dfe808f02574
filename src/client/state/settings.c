#include "client/state/settings.h"

#include "client/state/cache.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards all settings; taken before the cache's */
static struct map named_settings;

static _Atomic uint64_t changes_begun, changes_ended;

static uint64_t entry_of(uint64_t name, uint64_t value)
{
    return hash_mix(hash_mix(0, name), value) | 1;
}

bool settings_has(struct object *object, uint64_t name, uint64_t value)
{
    pthread_mutex_lock(&lock);
    bool has = object->settings && map_get(&object->settings->values, name | 1) == entry_of(name, value);
    pthread_mutex_unlock(&lock);
    return has;
}

void settings_set(struct object *object, uint64_t name, uint64_t value)
{
    pthread_mutex_lock(&lock);
    if (!object->settings)
        object->settings = calloc(1, sizeof(struct settings));
    struct settings *settings = object->settings;
    uint64_t before = settings ? map_get(&settings->values, name | 1) : 0;
    if (settings && map_put(&settings->values, name | 1, entry_of(name, value)))
        settings->state ^= before ^ entry_of(name, value);
    else
        cache_flush();
    pthread_mutex_unlock(&lock);
}

void settings_touch(struct object *object)
{
    static _Atomic uint64_t touches;
    if (object)
        settings_set(object, 0, ++touches);
}

void settings_clear(struct object *object)
{
    pthread_mutex_lock(&lock);
    if (object->settings) {
        map_fini(&object->settings->values);
        object->settings->state = 0;
    }
    pthread_mutex_unlock(&lock);
}

void settings_begin_change(void)
{
    changes_begun++;
}

void settings_end_change(void)
{
    changes_ended++;
}

uint64_t settings_changes(void)
{
    return changes_ended;
}

bool settings_unchanged_since(uint64_t changes)
{
    return changes_begun == changes;
}

struct settings *settings_of_name(const char *name)
{
    uint64_t key = hash_bytes(0, name, strlen(name));
    pthread_mutex_lock(&lock);
    struct settings *settings = (void *)map_get(&named_settings, key);
    if (!settings && (settings = calloc(1, sizeof *settings)) && !map_put(&named_settings, key, (uint64_t)settings)) {
        free(settings);
        settings = NULL;
    }
    pthread_mutex_unlock(&lock);
    return settings;
}

void settings_destroy(struct settings *settings)
{
    if (settings)
        map_fini(&settings->values);
    free(settings);
}

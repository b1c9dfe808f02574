/* The settings that the program has made on an object, such as a function's attributes. Their hash is part of the key
 * of every cached answer about that object. */
#pragma once

#include "base/map.h"
#include "client/state/object.h"

struct settings {
    _Atomic uint64_t state; /* a hash of the values */
    struct map values;
};

static inline uint64_t settings_state(const struct object *object)
{
    const struct settings *settings = object ? object->settings : NULL;
    return settings ? settings->state : 0;
}

void settings_set(struct object *object, uint64_t name, uint64_t value);
bool settings_has(struct object *object, uint64_t name, uint64_t value);

/* Makes every answer that depends on the object stale. */
void settings_touch(struct object *object);

/* Forgets the settings of a context that has been reset. */
void settings_clear(struct object *object);

/* These enclose the call that makes a setting, and settings_set. */
void settings_begin_change(void);
void settings_end_change(void);

/* Whether no setting has been under way at any time since settings_changes returned `changes`. */
uint64_t settings_changes(void);
bool settings_unchanged_since(uint64_t changes);

/* The settings that all functions and kernels of a name share, since setting one can change another. */
struct settings *settings_of_name(const char *name);

void settings_destroy(struct settings *settings);

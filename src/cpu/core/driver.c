#include "cpu/core/driver.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TABLE_BITS = 14 };

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool initialised;
static bool forked;
static _Thread_local bool forbidden;
static LIST_HEAD(bucket, object) table[1 << TABLE_BITS];

/* The child has none of the threads that run work, and may have inherited a held lock. */
static void on_fork_child(void)
{
    forked = true;
    initialised = false;
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0);
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!atomic_exchange(&initialised, true))
        pthread_atfork(NULL, NULL, on_fork_child);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult driver_enter(void)
{
    if (!initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (forbidden)
        return CUDA_ERROR_NOT_PERMITTED;
    pthread_mutex_lock(&driver_lock);
    return CUDA_SUCCESS;
}

void driver_forbid_calls(void)
{
    forbidden = true;
}

void driver_leave(const CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
        pthread_mutex_unlock(&driver_lock);
}

uint64_t driver_new_id(void)
{
    static uint64_t last;
    return ++last;
}

uint64_t driver_thread_id(void)
{
    static _Thread_local uint64_t id;
    if (!id)
        id = driver_new_id();
    return id;
}

uint64_t driver_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void driver_tell(const char *line)
{
    (void)fprintf(stderr, "yonder: %s\n", line);
}

static struct bucket *bucket_of(const void *handle)
{
    return &table[(uint64_t)(uintptr_t)handle * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS)];
}

void object_register(struct object *object, enum object_kind kind)
{
    object->kind = kind;
    LIST_INSERT_HEAD(bucket_of(object), object, in_table);
}

void object_unregister(struct object *object)
{
    if (object->kind)
        LIST_REMOVE(object, in_table);
    if (object->destroy)
        LIST_REMOVE(object, in_context);
    *object = (struct object){0};
}

bool object_is(const void *handle, enum object_kind kind)
{
    for (struct object *object = LIST_FIRST(bucket_of(handle)); object; object = LIST_NEXT(object, in_table))
        if (object == handle)
            return object->kind == kind;
    return false;
}

CUresult pointers_insert(struct pointers *list, size_t index, void *item)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 4;
        void **items = reallocarray(list->items, capacity, sizeof *items);
        if (!items)
            return CUDA_ERROR_OUT_OF_MEMORY;
        list->items = items;
        list->capacity = capacity;
    }
    memmove(list->items + index + 1, list->items + index, (list->count - index) * sizeof *list->items);
    list->items[index] = item;
    list->count++;
    return CUDA_SUCCESS;
}

CUresult pointers_append(struct pointers *list, void *item)
{
    return pointers_insert(list, list->count, item);
}

void pointers_remove_at(struct pointers *list, size_t index)
{
    list->count--;
    memmove(list->items + index, list->items + index + 1, (list->count - index) * sizeof *list->items);
}

void pointers_remove(struct pointers *list, const void *item)
{
    for (size_t i = list->count; i-- > 0;) {
        if (list->items[i] == item) {
            pointers_remove_at(list, i);
            return;
        }
    }
}

bool pointers_contain(const struct pointers *list, const void *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

void pointers_clear(struct pointers *list)
{
    free(list->items);
    *list = (struct pointers){0};
}

/* What every file of the CPU device's driver shares: the one lock, and the table of live handles.
 *
 * Unless its comment says otherwise, each function in the driver's headers needs the lock. Kernels, large copies and
 * host functions run without it, and waiting releases it. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

extern pthread_mutex_t driver_lock;

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult try_result = (call);                                                                                  \
        if (try_result != CUDA_SUCCESS)                                                                                \
            return try_result;                                                                                         \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Opens an API function: holds the lock until it returns, and fails before cuInit. */
#define DRIVER_ENTER()                                                                                                 \
    __attribute__((cleanup(driver_leave))) const CUresult driver_entered = driver_enter();                             \
    TRY(driver_entered)

CUresult driver_enter(void);
void driver_leave(const CUresult *entered);

/* From now on the calling thread's API calls fail with CUDA_ERROR_NOT_PERMITTED. */
void driver_forbid_calls(void);

/* A number that nothing else in this process has had. */
uint64_t driver_new_id(void);

/* Names the calling thread. Unlike a pthread_t, it is never used again. */
uint64_t driver_thread_id(void);

/* Needs no lock. */
uint64_t driver_now_ns(void);

/* Says what is wrong with the program's code. It goes where kernels' assertions do, so that it reaches the program's
 * user and not a server's log. Needs no lock. */
void driver_tell(const char *line);

enum object_kind {
    OBJECT_CONTEXT = 1,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_ARRAY,
    OBJECT_MIPMAP,
    OBJECT_TEXTURE,
    OBJECT_POOL,
    OBJECT_PHYSICAL,
    OBJECT_MODULE,
    OBJECT_FUNCTION,
    OBJECT_LIBRARY,
    OBJECT_KERNEL,
    OBJECT_LINKER,
    OBJECT_GRAPH,
    OBJECT_NODE,
    OBJECT_EXEC,
    OBJECT_USER,
};

/* The first member of everything that has a handle. The handle is its address. */
struct object {
    enum object_kind kind;
    LIST_ENTRY(object) in_table;
    LIST_ENTRY(object) in_context;
    void (*destroy)(void *self); /* set while a context owns it */
};

void object_register(struct object *object, enum object_kind kind);

/* Makes the handle stale, and takes the object from the context that owns it. */
void object_unregister(struct object *object);

/* Never reads through a handle that is not live. */
bool object_is(const void *handle, enum object_kind kind);

/* A growing array of pointers; all zeros is the empty one. */
struct pointers {
    void **items;
    size_t count, capacity;
};

CUresult pointers_insert(struct pointers *list, size_t index, void *item);
CUresult pointers_append(struct pointers *list, void *item);
void pointers_remove_at(struct pointers *list, size_t index);
void pointers_remove(struct pointers *list, const void *item);
bool pointers_contain(const struct pointers *list, const void *item);
void pointers_clear(struct pointers *list);

static inline void *pointer_of(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): device memory is this process's */
}

static inline CUdeviceptr address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

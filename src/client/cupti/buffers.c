#include "client/cupti/buffers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* Each is well above the size in CUPTI 13.5: 240 bytes for a kernel, and 112 for a copy or a memset. */
enum { KERNEL_SIZE = 320, TRANSFER_SIZE = 160 };

static _Atomic uint64_t dropped;
static _Thread_local bool locked;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows */
static struct callbacks {
    cupti_buffer_request *request;
    cupti_buffer_return *give_back;
    cupti_buffer_request_v2 *request_v2;
    cupti_buffer_return_v2 *give_back_v2;
} callbacks;
static struct filling {
    uint8_t *bytes;
    size_t size, used, records_left;
} filling;
static uint32_t buffer_count;

void buffers_lock(void)
{
    pthread_mutex_lock(&lock);
    locked = true;
}

void buffers_unlock(void)
{
    locked = false;
    pthread_mutex_unlock(&lock);
}

bool buffers_are_locked(void)
{
    return locked;
}

/* ---- The profiler's side */

static void give_back_locked(void)
{
    size_t about[8] = {sizeof *about}; /* says that it has no field but its size */
    if (filling.bytes && callbacks.give_back)
        callbacks.give_back(NULL, 0, filling.bytes, filling.size, filling.used);
    else if (filling.bytes)
        callbacks.give_back_v2(filling.bytes, filling.size, filling.used, about);
    filling = (struct filling){0};
}

static void request_locked(void)
{
    size_t about[8] = {sizeof *about};
    if (callbacks.request)
        callbacks.request(&filling.bytes, &filling.size, &filling.records_left);
    else if (callbacks.request_v2)
        callbacks.request_v2(&filling.bytes, &filling.size, &filling.records_left, about);
    filling.records_left = filling.records_left ? filling.records_left : SIZE_MAX;
    buffer_count++;
}

static void leave_to_parent(void)
{
    lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    filling = (struct filling){0};
}

static int set_callbacks(struct callbacks wanted)
{
    static atomic_flag hooked;
    if (!atomic_flag_test_and_set(&hooked))
        pthread_atfork(NULL, NULL, leave_to_parent);
    buffers_lock();
    if (memcmp(&callbacks, &wanted, sizeof wanted) != 0)
        give_back_locked();
    callbacks = wanted;
    buffers_unlock();
    return CUPTI_OK;
}

int buffers_register(cupti_buffer_request *request, cupti_buffer_return *give_back)
{
    return request && give_back ? set_callbacks((struct callbacks){request, give_back, NULL, NULL})
                                : CUPTI_BAD_PARAMETER;
}

int buffers_register_v2(void *subscriber, cupti_buffer_request_v2 *request, cupti_buffer_return_v2 *give_back)
{
    return subscriber && request && give_back ? set_callbacks((struct callbacks){NULL, NULL, request, give_back})
                                              : CUPTI_BAD_PARAMETER;
}

void buffers_flush(void)
{
    buffers_lock();
    give_back_locked();
    buffers_unlock();
}

uint64_t buffers_take_dropped(void)
{
    return atomic_exchange(&dropped, 0);
}

/* ---- Records */

/* 0 for a kind that the client never writes. */
static size_t size_of(const void *record)
{
    switch (*(const uint32_t *)record) {
    case CUPTI_KERNEL:
    case CUPTI_SERIAL_KERNEL:
        return KERNEL_SIZE;
    case CUPTI_COPY:
    case CUPTI_MEMSET:
        return TRANSFER_SIZE;
    case CUPTI_DRIVER_CALL:
    case CUPTI_RUNTIME_CALL:
        return sizeof(struct cupti_call);
    case CUPTI_EXTERNAL_ID:
        return sizeof(struct cupti_external_id);
    default:
        return 0;
    }
}

static bool has_room(size_t size, size_t count)
{
    return filling.bytes && size <= filling.size - filling.used && count <= filling.records_left;
}

static bool make_room(size_t size, size_t count)
{
    if (!has_room(size, count)) {
        give_back_locked();
        request_locked();
    }
    return has_room(size, count);
}

uint32_t buffers_keep_together(unsigned count)
{
    make_room(KERNEL_SIZE + (count - 1) * sizeof(struct cupti_external_id), count);
    return buffer_count;
}

void buffers_add(const void *record, size_t size)
{
    size_t whole = size_of(record);
    if (!make_room(whole, 1)) {
        dropped++;
        return;
    }
    memcpy(memset(filling.bytes + filling.used, 0, whole), record, size);
    filling.used += whole;
    filling.records_left--;
}

int buffers_next_record(uint8_t *buffer, size_t used, void **record)
{
    if (!buffer || !record)
        return CUPTI_BAD_PARAMETER;
    size_t offset = *record ? (size_t)((uint8_t *)*record - buffer) + size_of(*record) : 0;
    if (offset >= used || used - offset < sizeof(struct cupti_external_id))
        return CUPTI_NO_MORE;
    size_t size = size_of(buffer + offset);
    if (!size || size > used - offset)
        return size ? CUPTI_NO_MORE : CUPTI_BAD_KIND;
    *record = buffer + offset;
    return CUPTI_OK;
}

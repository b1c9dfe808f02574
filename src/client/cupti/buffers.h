/* The profiler's buffers, which the client fills with CUPTI's records and hands back. */
#pragma once

#include "profile/cupti.h"

#include <stdbool.h>

/* The forms that CUPTI 13 has for several subscribers. The last argument points to a struct that begins with its
 * own size. */
typedef void cupti_buffer_request_v2(uint8_t **buffer, size_t *size, size_t *most_records, void *about);
typedef void cupti_buffer_return_v2(uint8_t *buffer, size_t size, size_t used, void *about);

int buffers_register(cupti_buffer_request *request, cupti_buffer_return *give_back);
int buffers_register_v2(void *subscriber, cupti_buffer_request_v2 *request, cupti_buffer_return_v2 *give_back);

/* The lock for buffers_add. The profiler's callbacks run under it. */
void buffers_lock(void);
void buffers_unlock(void);

/* Whether this thread holds it. */
bool buffers_are_locked(void);

/* Adds a record, with zeros for the fields that later versions have added. Without room, it is counted as dropped. */
void buffers_add(const void *record, size_t size);

/* Makes sure that the next `count` records go into one buffer, and returns a number that differs for each buffer. */
uint32_t buffers_keep_together(unsigned count);

/* Hands back the buffer that is being filled. */
void buffers_flush(void);

uint64_t buffers_take_dropped(void);

int buffers_next_record(uint8_t *buffer, size_t used, void **record);

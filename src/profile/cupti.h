/* The part of CUPTI's binary interface that Yonder needs: a worker calls it, and a client answers it.
 *
 * Each release of CUPTI has its own version of a record, but from 11.8 to 13.5 they differ only by fields added at the
 * end. The records here are the beginnings that all of them share. The tests read them with NVIDIA's own headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum cupti_result {
    CUPTI_OK = 0,
    CUPTI_BAD_PARAMETER = 1,
    CUPTI_BAD_CONTEXT = 3,
    CUPTI_BAD_OPERATION = 7,
    CUPTI_NO_MEMORY = 8,
    CUPTI_NO_MORE = 12,
    CUPTI_EMPTY = 18,
    CUPTI_BAD_STREAM = 20,
    CUPTI_BAD_KIND = 21,
    CUPTI_UNSUPPORTED = 27,
    CUPTI_HAS_SUBSCRIBER = 39,
};

enum cupti_kind {
    CUPTI_COPY = 1,
    CUPTI_MEMSET = 2,
    CUPTI_SERIAL_KERNEL = 3,
    CUPTI_DRIVER_CALL = 4,
    CUPTI_RUNTIME_CALL = 5,
    CUPTI_KERNEL = 10,
    CUPTI_MARKER = 12,
    CUPTI_MARKER_DATA = 13,
    CUPTI_OVERHEAD = 17,
    CUPTI_PEER_COPY = 22,
    CUPTI_EXTERNAL_ID = 39,
};

enum cupti_domain { CUPTI_DRIVER = 1, CUPTI_RUNTIME = 2, CUPTI_RESOURCE = 3 };

enum { CUPTI_FORCE_FLUSH = 1 };

struct cupti_kernel {
    uint32_t kind;
    uint8_t cache_config, shared_config;
    uint16_t registers;
    uint32_t global_cache[2];
    uint64_t start, end, completed;
    uint32_t device, context, stream;
    uint32_t grid[3], block[3];
    uint32_t static_shared, dynamic_shared;
    uint32_t local_per_thread, local_total;
    uint32_t correlation;
    int64_t grid_id;
    const char *name;
};

/* A copy or a memset. */
struct cupti_transfer {
    uint32_t kind;
    union {
        struct {
            uint8_t direction, from, to, flags; /* the ends are numbered as enum memory_kind */
        };
        uint32_t value;
    };
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation;
    uint16_t memset_flags, memset_memory;
};

/* A copy between two devices. It begins as a cupti_transfer does. */
struct cupti_peer_copy {
    uint32_t kind, ends;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, from[2], to[2], correlation;
};

struct cupti_call {
    uint32_t kind, callback_id;
    uint64_t start, end;
    uint32_t process, thread, correlation, result;
};

struct cupti_external_id {
    uint32_t kind, external_kind;
    uint64_t id;
    uint32_t correlation, reserved;
};

/* What a subscriber is told of a call. */
struct cupti_callback {
    uint32_t is_exit;
    const char *function;
    const void *parameters; /* a struct of them, in their order */
    void *result;
    const char *kernel;
    void *context;
    uint32_t context_id;
    uint64_t *own_data;
    uint32_t correlation;
};

typedef void cupti_subscriber(void *user, uint32_t domain, uint32_t callback_id, const void *data);
typedef void cupti_buffer_request(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void cupti_buffer_return(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

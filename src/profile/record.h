/* The records that a profile is made of. A worker sends them to its client, and each process of a run appends them to
 * its spool. The values here cross the link, so they are frozen. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum record_type {
    RECORD_NAME,   /* the text that `name` stands for follows, with its final zero */
    RECORD_KERNEL, /* these five are a work_record */
    RECORD_COPY,
    RECORD_MEMSET,
    RECORD_GRAPH,
    RECORD_HELD,   /* the work waited for its lease's turn on the device */
    RECORD_CALL,   /* a call_record */
    RECORD_TRIP,   /* a round trip within a call */
    RECORD_BYTES,  /* a bytes_record */
    RECORD_RANGE,  /* of NVTX, pushed and popped by one thread. `end` is 0 while it is open */
    RECORD_SPAN,   /* the same for a range that any thread may end */
    RECORD_MARK,   /* of NVTX */
    RECORD_THREAD, /* names the thread */
    RECORD_DEVICE, /* names the device whose ordinal is in `thread` */
    RECORD_TYPES,
};

enum { RECORD_ALIGNMENT = 8, RECORD_LONGEST_NAME = 16000 };

/* Times are nanoseconds of the monotonic clock: a worker's on the link, and the client's in a spool. */
struct record {
    uint16_t type;
    uint16_t size; /* with this header and the padding */
    uint32_t thread;
    uint64_t name; /* a hash of the text, which an earlier RECORD_NAME has; or 0 */
    int64_t start, end;
};

enum memory_kind { MEMORY_UNKNOWN, MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_DEVICE, MEMORY_ARRAY, MEMORY_MANAGED };

/* What the client knows of a call that gives a stream work. The worker returns it in each record of that work. */
struct work_tag {
    uint32_t call; /* the `id` of the call_record */
    uint32_t context;
    uint32_t stream; /* equal to `context` for the legacy stream */
    uint8_t device;
    uint8_t from, to; /* the memory_kind of a copy's ends */
    uint8_t reserved;
};

/* The `value` of a RECORD_HELD for the time in which the process was swapped out. */
enum { RECORD_HELD_BY_SWAP = 1 };

struct work_record {
    struct record head;
    struct work_tag tag;
    uint64_t bytes; /* of a copy or memset */
    uint32_t value; /* of a memset */
    uint32_t grid[3], block[3];
    uint32_t static_shared, dynamic_shared, registers;
};

struct call_record {
    struct record head;
    uint32_t id;
    uint32_t result;
};

/* The process's totals on its links so far. */
struct bytes_record {
    struct record head;
    uint64_t sent, received;
};

static inline bool record_is_work(const struct record *record)
{
    return record->type >= RECORD_KERNEL && record->type <= RECORD_HELD;
}

static inline const char *record_text(const struct record *name)
{
    return (const char *)(name + 1);
}

/* The hash that stands for a text. Only its first `*length` bytes count, which is at most RECORD_LONGEST_NAME. */
uint64_t record_name_of(const char *text, size_t *length);

/* The size of a RECORD_NAME with a text of that length, and that record. */
size_t record_name_size(size_t length);
void record_write_name(void *out, uint64_t name, const char *text, size_t length);

struct record_reader {
    const uint8_t *at, *end; /* `at` is aligned */
};

/* Returns the next record, which is as large as its type needs, and whose times can be added and subtracted without
 * overflow. Returns null at the end, and at a malformed record, where `at` then stays. */
const struct record *record_next(struct record_reader *reader);

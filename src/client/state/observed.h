/* What a profile needs from deep within a call: the tags of its work, and its round trips. */
#pragma once

#include "client/state/stream.h"
#include "profile/record.h"

/* An exported call in progress. See client/profile/calls.h. */
struct observed_call {
    const char *name;       /* a literal */
    const void *parameters; /* a struct of them, in their order */
    const void *caller;
    bool is_query; /* the client usually answers it at once */
    uint32_t id;
    int64_t start;
    uint8_t from, to;            /* the memory_kind of the ends of the copy that it is making */
    struct observed_call *outer; /* a callback may make calls */

    /* For client/cupti: its numbers for the call, and what it has begun to report. */
    uint32_t callback_number, record_number, record_kind;
    bool subscriber_told;
    uint64_t record_start, subscriber_data;
};

/* Calls are observed: for --profile, or for a profiler in the program. While it is false, profiling costs each call
 * only the test of this flag. */
extern atomic_bool observed_any;

/* The process runs under --profile. */
extern bool observed_for_spool;

/* The workers are timing work. */
extern atomic_bool observed_work;

extern _Thread_local struct observed_call *observed_now;

static inline bool observing(void)
{
    return __builtin_expect(atomic_load_explicit(&observed_any, memory_order_relaxed), 0);
}

/* The numbers by which profiles know a stream and a context. */
uint32_t observed_stream_id(const struct stream *stream);
uint32_t observed_id(const void *handle);

/* Tags the frame of a call that gives the stream work, if that work is to be timed. */
void observed_tag(struct buffer *frame, const struct stream *stream);

/* The thread has made a round trip, from `since` until now. */
void observed_round_trip(int64_t since);

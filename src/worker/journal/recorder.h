/* Keeps the journal: the calls from which another worker can rebuild this one's state. A call whose effect is on memory
 * alone, such as a launch outside a capture, costs one look at its rule. */
#pragma once

#include "worker/code/image.h"
#include "worker/core/job.h"
#include "worker/journal/journal.h"

/* What a replay of a call needs, and must give again. The handles, the token and then the frame follow it. */
struct replay_record {
    uint32_t result;
    uint32_t picked_count; /* of the handles that the worker picked */
    uint64_t answer;       /* see struct rule */
    uint64_t handles_hash; /* of all the handles in its reply */
    uint64_t mapping;      /* see struct mapping_hint */
    uint64_t token_size;   /* see struct rule */
};

static inline const uint8_t *replay_token(const struct replay_record *record)
{
    return (const uint8_t *)(record + 1) + record->picked_count * sizeof(uint64_t);
}

struct recorded_call {
    struct entry entry;
    const char *obstacle;
    struct image *image; /* of the module or library that it loads, which its frame lacks */
    struct replay_record *record;
    size_t record_size;
    uint64_t once_key;
};

/* A call that is being replayed. */
struct replay {
    const struct replay_record *record;
    struct image *image;
    struct replay_record outcome; /* filled in when the job is finished */
};

/* Stands for job_read. `replay` is null for a client's call, which only the dispatcher may read. */
void recorder_read(struct job *job, struct frame *frame, struct replay *replay);

/* For a job with a trace: the first comes before its reply is written, and the second after, but before it is sent. */
void recorder_answer(struct job *job, CUresult result);
void recorder_finish(struct job *job, CUresult result);

/* ---- For a move */

/* Appends to `calls` a pointer to each call that has not been taken yet. They last until recorder_unpin.
 * Returns why the process cannot be moved, or null. */
const char *recorder_take(struct buffer *calls);
void recorder_unpin(void);

/* As resources_list_memory. */
void recorder_list_memory(struct buffer *out);

/* What a worker goes on from when it has taken over a process. */
struct recorder_counts {
    uint64_t moves, next_mapping;
};

struct recorder_counts recorder_counts(void);
void recorder_take_over(struct recorder_counts counts);

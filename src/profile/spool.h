/* A process's records, in a file of the run's folder. The file is mapped, so what has been added stays however the
 * process ends. Each library that links this has a spool of its own, and so has the child of a fork. Any thread may
 * call these, with any lock held. */
#pragma once

#include "profile/record.h"

#include <stdatomic.h>

#define SPOOL_FOLDER_VARIABLE "YONDER_PROFILE_DIR"
#define SPOOL_LIMIT_VARIABLE "YONDER_PROFILE_BYTES"
#define SPOOL_SUFFIX ".spool"
#define SPOOL_MAGIC "yonder1"

enum spool_counter {
    SPOOL_DROPPED, /* records for which the spool had no room */
    SPOOL_UNTIMED, /* work that a worker could not time, or whose records it had no room for */
    SPOOL_QUERIES, /* quick calls that are counted and not recorded */
    SPOOL_COUNTERS,
};

/* The records follow. */
struct spool_header {
    char magic[8];
    uint64_t pid;
    char program[32];
    _Atomic uint64_t used; /* bytes of whole records */
    _Atomic uint64_t counters[SPOOL_COUNTERS];
};

/* Whether the process runs under --profile. Call it before the others. */
bool spool_init(void);

/* Returns the value for a record's `name`. */
uint64_t spool_name(const char *text);

/* Returns the record's place, or 0 if it was dropped. */
uint64_t spool_add(const struct record *record);

/* Sets the end of an open range. Any other place is ignored. */
void spool_end_range(uint64_t place, int64_t end);

void spool_count(enum spool_counter counter, uint64_t amount);

/* Returns the calling thread's id, and records its name the first time. */
uint32_t spool_thread(void);

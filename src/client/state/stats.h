/* What `yonder run --stats` reports. Nothing is counted unless it was asked for. A program that calls cuProfilerStart
 * gets the figures from its last such call until cuProfilerStop. */
#pragma once

#include "client/support/shortcut.h"
#include "wire/call.h"

enum stat_counter {
    STAT_CALLS,
    STAT_ROUND_TRIPS,
    STAT_BYTES_SENT,
    STAT_BYTES_RECEIVED,
    STAT_CALLBACKS,
    STAT_UNTRACKED_BYTES, /* of large mirrored regions that every scan compares in full */
    STAT_SCAN_US,         /* spent finding and sending the host's writes before work is submitted */
    STAT_PAUSES,          /* of the program's threads */
    STAT_SHORTCUTS,
    STAT_COUNT = STAT_SHORTCUTS + SHORTCUT_COUNT,
};

/* Statistics or a trace are wanted. */
extern bool stats_observing;

/* The counters are kept: for those, or for a profile. */
extern bool stats_counting;
extern _Atomic uint64_t stats_counters[STAT_COUNT];

static inline void stats_add(enum stat_counter counter, uint64_t amount)
{
    if (stats_counting)
        stats_counters[counter] += amount;
}

static inline void stats_shortcut(enum shortcut shortcut)
{
    stats_add(STAT_SHORTCUTS + shortcut, 1);
}

/* Charges a round trip, begun at `since_us`, to the call that this thread is in. */
void stats_round_trip(int64_t since_us);

/* The round trips that this thread makes for a profile are not the program's. */
void stats_ignore_trips(bool ignore);

/* The start of a host function. */
void stats_callback(void);

/* The end of an exported call. `name` is a literal. */
void stats_call(const char *name, CUresult result);

/* Clears the figures in the child of a fork, since the parent reports them. */
void stats_forget(void);

/* Bound the part of the run that is reported. */
void stats_begin_region(void);
void stats_end_region(void);

/* Has the workers time the program's work, fetches their records five times a second, and puts those on this machine's
 * clock. They go to the spool, and to a profiler in the program. */
#pragma once

#include "profile/record.h"

/* `name` is a kernel's, and lasts for ever. It is called with the collector's lock held. */
typedef void work_consumer(const struct work_record *work, const char *name);

void collector_want_for_spool(void);

/* Sets the one consumer. With null, the present one first gets all the work that has finished. */
void collector_set_consumer(work_consumer *consumer);

/* Timing can only start once the session has, so each observed call asks. */
void collector_start_if_due(void);

/* Fetches the records now. */
void collector_fetch(void);

/* How much work has gone without a record for the consumer since the last call. */
uint64_t collector_take_dropped(void);

/* Adds the totals of the bytes on the links to the spool, if they have changed. */
void collector_spool_bytes(void);

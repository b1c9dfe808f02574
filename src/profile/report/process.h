/* One spool, read back. */
#pragma once

#include "base/map.h"
#include "profile/spool.h"

struct process {
    const struct spool_header *header;
    struct record_reader records; /* the well-formed ones */
    int64_t first, last;          /* the earliest and latest times in them; first > last if there are none */
    struct map texts, shown;      /* by name: as recorded, and as process_text has returned them */
};

/* Returns false if the bytes are no spool, or memory is short. They are aligned, and must outlast the process. */
bool process_read(struct process *process, const void *bytes, size_t size);
void process_fini(struct process *process);

/* What to call the record: valid UTF-8 that cannot steer a terminal. A kernel's name is demangled, if this machine has
 * a C++ library. It lasts as long as the process. */
const char *process_text(struct process *process, const struct record *record);

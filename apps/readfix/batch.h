/* The unit that passes from the parser through the GPUs to the writer. */
#pragma once

#include "kernels.h"
#include "options.h"

enum { BATCH_BYTES = 4 << 20, BATCH_READS = 128 << 10, BATCH_NAME_BYTES = 8 << 20, MAX_NAME_BYTES = 4096 };

/* What a GPU needs, in one piece. Qualities are Phred+33 when it gets them. Read i starts at `starts[i]` in both texts,
 * and a newline ends its bases. */
struct reads {
    char bases[BATCH_BYTES], qualities[BATCH_BYTES];
    uint32_t starts[BATCH_READS + 1];
    struct verdict verdicts[BATCH_READS];
};

/* What the writer needs to know of a read, besides its text. */
struct read_note {
    uint8_t file;          /* the index of its input */
    uint8_t quality_shift; /* what was taken from each of its qualities to make them Phred+33 */
    bool mate_follows;     /* as the next read of the same batch */
};

struct batch {
    uint32_t count;
    struct reads *host, *device;
    cudaStream_t stream;

    /* For rank 0 alone. A name is the whole first line of a record, with its @ or > and a newline. */
    char *names;
    uint32_t *name_starts;
    struct read_note *notes;
    double fraction; /* of the input, up to here */
};

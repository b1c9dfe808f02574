/* Parses FASTA and FASTQ into batches. A bad record ends the run, named by file and line. */
#pragma once

#include "batch.h"

struct reader;

/* What only the whole input shows. The first pass finds it, and the second reads by it. */
struct survey {
    bool done;
    bool interleaved;                  /* the input is one file, and each of its reads has a mate beside it */
    uint8_t quality_shifts[MAX_FILES]; /* 31 for a file in Phred+64, or else 0 */
};

struct reader *reader_open(const struct options *options, struct survey *survey);

/* Fills in the survey, unless it was done. */
void reader_close(struct reader *reader);

/* Returns false if no read was left. */
bool reader_fill(struct reader *reader, struct batch *batch);

/* The command line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_FILES = 2 };

struct options {
    unsigned file_count;
    const char *inputs[MAX_FILES], *outputs[MAX_FILES];
    const char *asides[MAX_FILES]; /* or NULL */
    unsigned k, threshold, phred;  /* or 0, to choose them from the reads */
    uint64_t filter_bytes;
    bool trim, progress, quiet;
};

/* Every rank calls it, and ends there if the line is wrong or asks for help. */
struct options options_parse(int argc, char **argv);

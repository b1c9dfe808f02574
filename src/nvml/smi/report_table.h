/* What nvidia-smi -q says of each GPU, as text and as XML: a tree, with each row followed by the rows under it. */
#pragma once

#include "nvml/smi/field.h"

enum row_kind {
    ROW_PLAIN, /* a field, or else a heading */
    ROW_PROCESSES,
    ROW_SUPPORTED_CLOCKS,
    ROW_SAMPLES,
};

struct row {
    int depth;         /* from 1 */
    const char *label; /* null if the row is not in the text */
    const char *tag;   /* null if it is not in the XML */
    const char *field;
    const char *suffix;   /* for the value of a field that has no unit in CSV */
    const char *section;  /* of -d, at depth 1 */
    bool only_in_section; /* the text has it only when -d asks for it */
    /* GPUs from Ada on give thresholds as margins below a limit, and older ones as temperatures. */
    enum { ON_ANY_GPU, WITH_MARGINS, WITHOUT_MARGINS } when;
    enum row_kind kind;
    nvmlSamplingType_t samples;
};

/* Ends with a row of depth 0. */
extern const struct row report_table[];

/* What a plan says, in the words and figures that its table, its JSON and its page share. */
#pragma once

#include "base/text.h"
#include "plan/model/sweep.h"

#include <jansson.h>

#define SUMMARY_CAVEAT "This is a model, not a measurement."

enum { SUMMARY_COLUMNS = 11, SUMMARY_SWAP_COLUMNS = 2, SUMMARY_MOST_INPUTS = 28 };

struct summary {
    const struct trace *trace;
    const struct sweep *sweep;
    const struct sweep *without_swap; /* the same pools to compare with, or null if they do not swap */
    size_t columns;                   /* those for swapping come last, and only then */
    char subject[200], verdict[400];
    struct input {
        const char *name, *source; /* the source is measured, sampled, given, derived, assumed or ignored */
        char value[240];
    } inputs[SUMMARY_MOST_INPUTS];
    size_t input_count;
};

/* The options say which parts of the model were given. */
void summary_init(struct summary *summary, const struct trace *trace, const struct model *model,
                  const struct sweep *sweep, const struct sweep *without_swap);

extern const char *const summary_headings[SUMMARY_COLUMNS];

void summary_row(const struct summary *summary, const struct outcome *outcome,
                 struct short_text cells[SUMMARY_COLUMNS]);

/* What to say beside a row, or "". */
const char *summary_remark(const struct summary *summary, const struct outcome *outcome);

json_t *summary_to_json(const struct summary *summary);

struct short_text summary_duration(double seconds);
struct short_text summary_energy(double joules);
